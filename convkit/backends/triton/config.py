"""What a kernel is compiled for: the GPU and the layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import gcd, prod

from torch import Tensor

from ...calibration.gpu import GpuModel, shipped
from ...problem import Shape


@dataclass(frozen=True)
class Gpu:
    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    calibration: GpuModel | None = field(default=None, compare=False, repr=False)  # no kernel depends on it

    @property
    def model(self) -> GpuModel | None:
        """The fitted model of its speed: the user's own if there is one, or else the shipped one."""
        if self.calibration and self.calibration.capability == self.capability:
            return self.calibration
        return shipped(self.capability)

    @property
    def is_hopper(self) -> bool:
        """Whether it is of the one generation that has wgmma."""
        return self.capability == 90

    @property
    def overlaps_launches(self) -> bool:
        """Whether it has programmatic dependent launch."""
        return self.capability >= 90


H100 = Gpu(90, 132, 232_448)
A100 = Gpu(80, 108, 166_912)


# A function of input, weight, bias and the steps' operands. It returns the result, and then those of the following that
# exist: the table of the epilogue's statistics, the tensor that they rebuild, and the prologue's result.
FusedRunner = Callable[[Tensor, Tensor, Tensor | None, Sequence[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Layer:
    """What stays the same from call to call of one layer. Every axis tuple is (depth, height, width).

    In a transposed layer the outputs that lie a stride apart form a phase. They all use the same taps, so
    each phase is a dense convolution of stride 1.
    """

    rank: int
    groups: int
    channels: int  # in each group
    filters: int  # in each group
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    x_last: bool
    w_last: bool
    y_last: bool
    tf32: bool
    wide: bool  # an offset within one sample needs 64 bits
    transposed: bool = False
    w_swapped: bool = False  # the weight is stored as channels × filters
    overhang: bool = False  # there is more padding at the end of an axis than `padding` at its start
    pitches: tuple[int, int, int] = (0, 0, 0)  # those of `Access`

    @property
    def x_pitch(self) -> int:
        """The distance from one pixel of a channels-last input to the next."""
        return self.pitches[0] or self.groups * self.channels

    @property
    def y_pitch(self) -> int:
        return self.pitches[1] or self.groups * self.filters

    @property
    def operand_pitch(self) -> int:
        return self.pitches[2] or self.groups * self.filters

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def reduction(self) -> int:
        return self.taps * self.channels

    @property
    def is_depthwise(self) -> bool:
        return self.channels == 1 and self.groups > 1

    @property
    def pointwise(self) -> bool:
        """Whether each output pixel reads the input pixel at the same place and no other."""
        return self.taps == 1 and max(self.stride) == 1 and not any(self.padded)

    @property
    def padded(self) -> tuple[bool, ...]:
        """Whether a tap can fall outside the input."""
        anywhere = self.transposed or self.overhang
        return tuple(n > 0 or (anywhere and axis >= 3 - self.rank) for axis, n in enumerate(self.padding))

    @property
    def input_stride(self) -> Shape:
        """How far the window moves from one output of a phase to the next."""
        return (1, 1, 1) if self.transposed else self.stride

    @property
    def output_stride(self) -> Shape:
        return self.stride if self.transposed else (1, 1, 1)

    @property
    def phases(self) -> int:
        return prod(self.output_stride)

    @property
    def common(self) -> Shape:
        return tuple(map(gcd, self.output_stride, self.dilation))

    @property
    def tap_step(self) -> Shape:
        """The distance between the taps of a phase, in the kernel."""
        return tuple(map(int.__floordiv__, self.output_stride, self.common))

    @property
    def reach(self) -> Shape:
        """The distance between the taps of a phase, in the input."""
        return tuple(map(int.__floordiv__, self.dilation, self.common))

    @property
    def inverse(self) -> Shape:
        """The inverse of `reach` modulo `tap_step`, which gives the first tap of a phase."""
        return tuple(pow(reach, -1, step) for reach, step in zip(self.reach, self.tap_step, strict=True))

    @property
    def phase_kernel(self) -> Shape:
        """The most taps that a phase has."""
        return tuple(-(-taps // step) for taps, step in zip(self.kernel, self.tap_step, strict=True))

    @property
    def phase_taps(self) -> int:
        return prod(self.phase_kernel)

    @property
    def phase_reduction(self) -> int:
        return self.phase_taps * self.channels
