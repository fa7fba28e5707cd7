"""The launch of the Hopper kernel: its boxes, tensor maps and persistent grid."""

from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple

from ....steps import Chain
from ....steps.normalization import Moments
from ..families.hopper import Hopper
from ..kernels.hopper import hopper
from .boxes import choose_box
from .builder import Builder, intermediate
from .geometry import ceil_div
from .launch import Launch, Pointer, TensorMap


@dataclass(frozen=True)
class Tile:
    """The kernel's compile-time constants. They hold no size of the layer."""

    pixels: int
    filters: int
    tail: int  # more filters in a second accumulator, since Gluon's shapes are powers of two
    depth: int
    warps: int
    stages: int
    swap: bool
    y_last: bool
    align: int  # divides the number of filters
    item_bytes: int
    transposed: bool
    two_pitches: bool

    @property
    def loader_registers(self) -> int:
        return 56 if self.transposed else 40

    @property
    def stage_bytes(self) -> int:
        return (self.pixels + self.filters + self.tail) * self.depth * self.item_bytes


class Work(NamedTuple):
    items: int
    splits: int
    filter_tiles: int  # in a group, as are the channels and filters
    groups: int
    channels: int
    filters: int


class Boxes(NamedTuple):
    """The boxes along one axis of the result."""

    number: int
    log_side: int


class Result(NamedTuple):
    batch: int
    depth: int
    height: int
    width: int
    pitch: int
    operand_pitch: int


class Axis(NamedTuple):
    size: int  # of the input
    kernel: int
    stride: int
    padding: int
    dilation: int


class TransposedAxis(NamedTuple):
    """An `Axis`, with its padding and its kernel divided by its stride."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    padding_quotient: int
    padding_remainder: int
    kernel_quotient: int
    kernel_remainder: int


def hopper_launch(b: Builder, c: Hopper, partial: Pointer) -> Launch:
    g, gpu, layer, x, w = b.g, b.gpu, b.g.layer, b.x, b.w
    filters = 1 << (c.filters.bit_length() - 1)
    align = 1 if layer.filters % 8 else 8
    sides = (c.pixels, filters, c.filters - filters, c.depth)
    tile = Tile(
        *sides, c.warps, c.stages, c.swap, layer.y_last, align, g.item_bytes, layer.transposed, g.has_two_pitches
    )

    box = choose_box(g, c.pixels)
    counts = [ceil_div(size, side) for size, side in zip((g.batch, *g.phase_out), box, strict=True)]
    filter_tiles = ceil_div(layer.filters, c.filters)
    items = prod(counts) * layer.groups * filter_tiles * c.splits * layer.phases
    axes = tuple(map(Axis, g.size, layer.kernel, layer.stride, layer.padding, layer.dilation))

    def weights(rows: int) -> TensorMap:
        return TensorMap(w, (g.all_filters, layer.taps, layer.channels), (rows, 1, c.depth), (1, 1, 1), layer.tf32)

    x_shape = (g.batch, *g.size, layer.groups * layer.channels)
    tensors: dict[str, Any] = b.result | {"bias": b.bias, "partial": partial, "moments": None}
    if c.splits > 1:
        tensors |= intermediate(b.y)
    elif c.takes_statistics(g):
        # The kernel takes the same moments for every norm.
        tensors |= {
            "moments": b.reserve_moments(prod(counts[1:]) * layer.phases),
            "E": Chain(g.epilogue.steps, Moments()),
        }
    args = tensors | {
        "work": Work(items, c.splits, filter_tiles, layer.groups, layer.channels, layer.filters),
        "boxes": tuple(Boxes(n, side.bit_length() - 1) for n, side in zip(counts[1:], box[1:], strict=True)),
        "out": Result(g.batch, g.out[0], g.out[1], g.out[2], layer.y_pitch, layer.operand_pitch),
        "axes": tuple(map(_transposed, axes)) if layer.transposed else axes,
        "x_map": TensorMap(x, x_shape, (*box, c.depth), (1, *layer.input_stride, 1), layer.tf32, g.x_strides),
        "w_map": weights(filters),
        "tail_map": weights(tile.tail) if tile.tail else None,
        "T": tile,
    }
    # The loading warp takes a whole warpgroup's share of registers at launch, and then gives most away.
    registers = min(256, 65536 // (c.resident * (c.warps + 4) * 32) // 8 * 8)
    blocks = min(items, gpu.multiprocessors * c.resident)
    while blocks < items and gcd(blocks, layer.phases) > 1:  # or a block would get only the longest phases
        blocks -= 1
    return Launch(
        hopper, (blocks, 1), args | b.prefetching(blocks), c.warps, max_registers=registers if c.resident > 1 else None
    )


def _transposed(axis: Axis) -> TransposedAxis:
    return TransposedAxis(*axis, *divmod(axis.padding, axis.stride), *divmod(axis.kernel, axis.stride))
