"""What a fused convolution computes, apart from its tensors. It travels through the compiler as text."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache

import torch

from ..backends.call import Call
from ..backends.triton.config import PLAIN, Epilogue
from ..describe import rounds_to_tf32
from ..problem import CHANNELS_LAST, Problem, Shape, UnevenProblem


@dataclass(frozen=True)
class Spec:
    stride: Shape
    padding: Shape
    padding_end: Shape
    dilation: Shape
    output_padding: Shape
    groups: int
    transposed: bool
    epilogue: Epilogue = PLAIN

    @property
    def rank(self) -> int:
        return len(self.stride)

    @property
    def uneven(self) -> bool:
        return self.padding != self.padding_end

    @property
    def unpadded(self) -> "Spec":
        return replace(self, padding=(0,) * self.rank, padding_end=(0,) * self.rank)

    @property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def call(self, x: Sequence[int], w: Sequence[int], bias: bool, dtype: torch.dtype, device: torch.device) -> Call:
        """On channels-last tensors of these shapes."""
        options = (self.stride, self.padding, self.dilation, self.groups, str(dtype).removeprefix("torch."))
        fields = (tuple(x), tuple(w), *options, bias, CHANNELS_LAST, self.transposed, self.output_padding)
        problem = UnevenProblem(*fields, self.padding_end) if self.uneven else Problem(*fields)
        return Call(problem, device, CHANNELS_LAST, CHANNELS_LAST, rounds_to_tf32(device, dtype))


@cache
def parse(text: str) -> Spec:
    *sizes, groups, transposed, (activation, parameters, *rest) = json.loads(text)
    stride, padding, padding_end, dilation, output_padding = map(tuple, sizes)
    epilogue = Epilogue(activation, tuple(parameters), *rest)
    return Spec(stride, padding, padding_end, dilation, output_padding, groups, transposed, epilogue)
