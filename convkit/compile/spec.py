"""What a fused convolution computes, apart from its tensors, and who computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import torch

from ..backends.access import DENSE, Access
from ..backends.call import FusedCall
from ..describe import rounds_to_tf32
from ..problem import CHANNELS_LAST, Problem, Shape, UnevenProblem
from ..steps import PLAIN, Chain
from ..torch_internals import cudnn_deterministic, deterministic_algorithms, size_hint
from .text import as_text


@as_text
class Runner(Enum):
    OURS = 1  # our kernels
    TORCH = 2  # torch's operators, which Inductor compiles


@as_text
@dataclass(frozen=True)
class Spec:
    """The options and steps of a fused convolution.

    Its operands are the prologue's, then the epilogue's, then any earlier frames. `x` is the input without those
    frames.
    """

    stride: Shape
    padding: Shape
    padding_end: Shape
    dilation: Shape
    output_padding: Shape
    groups: int
    transposed: bool
    epilogue: Chain = PLAIN
    prologue: Chain = PLAIN
    packed_for: Shape = ()  # the input's shape, if the weight also comes packed for its kernel
    packed_with: Chain = PLAIN  # the epilogue that was expected when the weight was packed
    access: Access = DENSE
    tuned: bool = False  # its kernels are chosen by timing them

    @property
    def rank(self) -> int:
        return len(self.stride)

    @property
    def uneven(self) -> bool:
        return self.padding != self.padding_end

    @property
    def bare(self) -> "Spec":
        """The convolution without its steps."""
        return replace(self, epilogue=PLAIN, prologue=PLAIN, packed_for=(), packed_with=PLAIN, access=DENSE)

    @property
    def unpadded(self) -> "Spec":
        return replace(self, padding=(0,) * self.rank, padding_end=(0,) * self.rank)

    @property
    def lifted(self) -> "Spec":
        """The spec without its steps, and with a 1D convolution written as a 2D one of height 1."""
        if self.rank > 1:
            return self.bare
        padding, end, extra = ((0, *sizes) for sizes in (self.padding, self.padding_end, self.output_padding))
        return Spec((1, *self.stride), padding, end, (1, *self.dilation), extra, self.groups, self.transposed)

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """Splits the operands into the prologue's, the epilogue's, and the earlier frames if there are any."""
        first, second = self.prologue.operands, self.prologue.operands + self.epilogue.operands
        return operands[:first], operands[first:second], operands[second:]

    def with_history(self, x: Sequence[Any]) -> Sequence[Any]:
        return (x[0], x[1], x[2] + self.access.history, *x[3:]) if self.access.history else x

    def result_shape(self, x: Sequence[Any], w: Sequence[int]) -> tuple[Any, ...]:
        """Returns the result's shape. The sizes of `x` may be dynamic."""
        sizes = []
        for axis, (size, taps) in enumerate(zip(self.with_history(x)[2:], w[2:], strict=True)):
            padding, span = self.padding[axis] + self.padding_end[axis], self.dilation[axis] * (taps - 1) + 1
            if self.transposed:
                sizes.append((size - 1) * self.stride[axis] - padding + span + self.output_padding[axis])
            else:
                sizes.append((size + padding - span) // self.stride[axis] + 1)
        return (x[0], w[1] * self.groups if self.transposed else w[0], *sizes)

    def call(
        self, x: Sequence[Any], w: Sequence[int], bias: bool, dtype: torch.dtype, device: torch.device
    ) -> FusedCall:
        """The call on these shapes, channels-last. Dynamic sizes count as they were in the first call.

        A deterministic call is never tuned, and takes no stored tuning.
        """
        options = (self.stride, self.padding, self.dilation, self.groups, str(dtype).removeprefix("torch."))
        shapes = tuple(map(size_hint, self.with_history(x))), tuple(map(size_hint, w))
        fields = (*shapes, *options, bias, CHANNELS_LAST, self.transposed, self.output_padding)
        problem = UnevenProblem(*fields, self.padding_end) if self.uneven else Problem(*fields)
        tf32 = rounds_to_tf32(device, dtype)
        untuned = not self.tuned or cudnn_deterministic() or deterministic_algorithms()
        return FusedCall(problem, device, CHANNELS_LAST, CHANNELS_LAST, tf32, deterministic=untuned, access=self.access)
