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
    packed_for: Shape = ()  # the input's shape, if the weight also comes packed for its kernel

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
    def lifted(self) -> "Spec":
        """1D as 2D of height 1."""
        if self.rank > 1:
            return self
        padding, end, extra = ((0, *sizes) for sizes in (self.padding, self.padding_end, self.output_padding))
        return Spec((1, *self.stride), padding, end, (1, *self.dilation), extra, self.groups, self.transposed)

    @property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def call(self, x: Sequence[int], w: Sequence[int], bias: bool, dtype: torch.dtype, device: torch.device) -> Call:
        """The call on these shapes, channels-last.

        It is never tuned, which would take far longer than compiling.
        """
        options = (self.stride, self.padding, self.dilation, self.groups, str(dtype).removeprefix("torch."))
        fields = (tuple(x), tuple(w), *options, bias, CHANNELS_LAST, self.transposed, self.output_padding)
        problem = UnevenProblem(*fields, self.padding_end) if self.uneven else Problem(*fields)
        tf32 = rounds_to_tf32(device, dtype)
        return Call(problem, device, CHANNELS_LAST, CHANNELS_LAST, tf32, deterministic=True)


@cache
def parse(text: str) -> Spec:
    *sizes, groups, transposed, (activation, parameters, *rest), packed_for = json.loads(text)
    stride, padding, padding_end, dilation, output_padding = map(tuple, sizes)
    epilogue = Epilogue(activation, tuple(parameters), *rest)
    return Spec(stride, padding, padding_end, dilation, output_padding, groups, transposed, epilogue, tuple(packed_for))
