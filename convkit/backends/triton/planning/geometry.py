"""A call of any rank as a 3D convolution, so that 1D, 2D and 3D share their kernels."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

from ....problem import CHANNELS_LAST, CONTIGUOUS, ITEM_BYTES, Shape, UnevenProblem
from ....steps import PLAIN, Chain
from ...access import Border
from ...call import Call
from ..config import Gpu, Layer

MAX_INDEX = 2**31 - 2**16  # leaves room for the overhang of the last tile
_WIDE = MAX_INDEX // 4  # leaves room for offsets into the padding


@dataclass(frozen=True)
class Geometry:
    layer: Layer
    batch: int
    size: Shape
    out: Shape
    dtype: str
    bias: bool
    gradient: bool = False  # of the weight
    epilogue: Chain = PLAIN
    prologue: Chain = PLAIN
    # As in `Access`.
    history: int = 0
    border: Border = Border.CONSTANT
    keeps: bool = True
    frozen: bool = False  # the weight is packed once, by a plan of its own, and not in each call

    @property
    def needs_halo(self) -> bool:
        """Whether it reads its input, or finishes its result, in a way that only the halo kernel can."""
        return self.history > 0 or self.border is not Border.CONSTANT or self.epilogue.spans_channels

    @property
    def has_two_pitches(self) -> bool:
        """Whether the epilogue reads tensors with another pitch than the result's. Their offsets take registers."""
        return self.epilogue.tensors > 0 and self.layer.operand_pitch != self.layer.y_pitch

    @property
    def x_strides(self) -> Shape:
        """The strides of a channels-last input along samples, planes, lines, columns and channels."""
        return (*(prod(self.size[axis:]) * self.layer.x_pitch for axis in range(4)), 1)

    @property
    def pixels(self) -> int:
        """Output pixels in the whole batch."""
        return self.batch * prod(self.out)

    @property
    def phase_out(self) -> Shape:
        """The size of the largest phase of the result."""
        return tuple(map(ceil_div, self.out, self.layer.output_stride))

    @property
    def all_filters(self) -> int:
        return self.layer.groups * self.layer.filters

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def input_bytes(self) -> int:
        return self.batch * prod(self.size) * self.layer.groups * self.layer.channels * self.item_bytes

    @property
    def weight_bytes(self) -> int:
        return self.all_filters * self.layer.reduction * self.item_bytes

    @property
    def result_bytes(self) -> int:
        return self.pixels * self.all_filters * self.item_bytes

    @property
    def vector(self) -> int:
        """Elements in the widest load, 16 bytes."""
        return 16 // self.item_bytes

    @property
    def on_tensor_cores(self) -> bool:
        return self.dtype != "float32" or self.layer.tf32

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that describe it to the portable kernels."""
        return {"batch": self.batch, "size": self.size, "out": self.out, "L": self.layer}


def geometry(call: Call, epilogue: Chain = PLAIN, prologue: Chain = PLAIN, frozen: bool = False) -> Geometry:
    """The call as the kernels see it.

    Arguments that are dense in neither layout count as channels-last: the runner copies them so.
    """
    p, access = call.problem, call.access
    ones, zeros = (1,) * (3 - p.rank), (0,) * (3 - p.rank)
    layer = Layer(
        rank=p.rank,
        groups=p.groups,
        channels=p.x[1] // p.groups,
        filters=p.y[1] // p.groups,
        kernel=ones + p.w[2:],
        stride=ones + p.stride,
        padding=zeros + p.padding,
        dilation=ones + p.dilation,
        x_last=call.x_layout != CONTIGUOUS,
        w_last=(call.w_layout or (p.layout if call.weight_gradient else None)) != CONTIGUOUS,
        y_last=p.layout == CHANNELS_LAST or prod(p.y[2:]) == 1,  # the two layouts are then one
        tf32=call.tf32,
        wide=prod(p.x[2:]) * (access.x_pitch or p.x[1]) >= _WIDE,
        w_swapped=p.transposed,
        overhang=isinstance(p, UnevenProblem) and any(map(int.__gt__, p.padding_end, p.padding)),
        pitches=access.pitches,
    )
    if p.transposed and (not layer.pointwise or p.output_padding):
        layer = replace(layer, transposed=True)
    sizes = (p.x[0], ones + p.x[2:], ones + p.y[2:])
    g = Geometry(layer, *sizes, p.dtype, p.bias, call.weight_gradient, epilogue, prologue)
    return _flattened(replace(g, history=access.history, border=access.border, keeps=access.keeps, frozen=frozen))


def _flattened(g: Geometry) -> Geometry:
    """The geometry of a pointwise layer with its pixels as one line."""
    if not g.layer.pointwise or g.history:
        return g
    layer, batch, size = replace(g.layer, rank=1, dilation=(1, 1, 1)), g.batch, prod(g.size)
    if layer.x_last and layer.y_last and not (g.epilogue.by_sample or g.prologue.by_sample):
        batch, size = 1, batch * size  # the whole batch is now one sample
        layer = replace(layer, wide=size * layer.x_pitch >= _WIDE)
    return replace(g, layer=layer, batch=batch, size=(1, 1, size), out=(1, 1, size))


def products(g: Geometry) -> tuple[Geometry, Layer]:
    """Splits a transposed layer in two: a pointwise layer with a filter for every tap, and the sum of those."""
    layer, ones = g.layer, (1, 1, 1)
    columns = layer.filters * layer.taps
    last = layer.stride[2] >= 8  # neighbouring outputs then read neighbouring taps of one pixel
    each_tap = replace(
        layer, filters=columns, kernel=ones, stride=ones, padding=(0, 0, 0), y_last=last, transposed=False
    )
    adding = replace(layer, channels=columns, x_last=last, wide=prod(g.size) * layer.groups * columns >= _WIDE)
    return _flattened(replace(g, layer=each_tap, out=g.size, bias=False, epilogue=PLAIN, prologue=PLAIN)), adding


def as_plain(g: Geometry) -> Geometry:
    """A transposed depthwise layer of stride 1 as the plain one with its taps in reverse. Others stay as they are."""
    layer = g.layer
    padding = tuple((k - 1) * d - p for k, d, p in zip(layer.kernel, layer.dilation, layer.padding, strict=True))
    if not (layer.transposed and layer.phases == layer.channels == layer.filters == 1 and min(padding) >= 0):
        return g
    overhang = any(out > size + a - b for out, size, a, b in zip(g.out, g.size, padding, layer.padding, strict=True))
    return replace(g, layer=replace(layer, padding=padding, transposed=False, w_swapped=False, overhang=overhang))


def one_phase(g: Geometry) -> Geometry:
    """The largest phase of a transposed layer whose strides in a plane divide its kernel, as a layer of stride 1.

    The padding in a plane is left out, since it moves each phase by another amount. Other layers stay as they are.
    """
    layer = g.layer
    if layer.phases == 1:
        return g
    phase = replace(layer, kernel=layer.phase_kernel, stride=(1, 1, 1), padding=(layer.padding[0], 0, 0))
    return replace(g, layer=phase, out=g.phase_out)


def fills_gpu(g: Geometry, gpu: Gpu, pixels: int, filters: int) -> bool:
    """Whether tiles of this size keep most multiprocessors busy."""
    return ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters) >= gpu.multiprocessors * 3 // 4


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def power_of_two(n: int, least: int = 1, most: int = 2**30) -> int:
    """The smallest power of two that holds `n`, within bounds."""
    return max(least, min(most, 1 << (n - 1).bit_length()))
