"""The launches of a weight's gradient on the halo gradient kernel."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from ....problem import CONTIGUOUS, Shape, dense_strides
from ...call import UnsupportedError
from ..config import Gpu
from ..families.halo_gradient import HaloGradient
from ..kernels.halo_gradient import halo_gradient
from ..kernels.ring import BARRIER_BYTES
from .builder import Builder, Operands
from .geometry import Geometry, ceil_div, round_up
from .gradient import add_sum, split_size
from .gradient_boxes import CHANNELS, COLUMNS, FILTERS, LINES, Box, Division, choose_gradient_box, division, line_step
from .halo import WGMMA_TYPES
from .launch import Launch, Pointer, RawTensorMap


@dataclass(frozen=True)
class Tile:
    """The kernel's compile-time constants. Each tuple has an entry for every axis of the weight."""

    chunk: int
    atoms: int
    groups: int
    atom_step: Shape
    group_step: Shape
    extent: Shape
    split: bool
    w_last: bool
    kind: str

    @property
    def reserved_bytes(self) -> int:
        """The shared memory left to Triton, which passes arguments to warps, changes layouts and sums through it."""
        return 1024 + self.groups * (1024 + (self.w_last and not self.split) * 128 * self.chunk)


class Work(NamedTuple):
    items: int
    tiles: Shape  # along each axis of the weight
    boxes_each: int  # in a share
    boxes_over: int  # shares that have one more
    samples: int  # in a box


class Axis(NamedTuple):
    boxes: int
    side: int
    overhang: int  # of the last box
    stride: int
    dilation: int
    padding: int


class Stage(NamedTuple):
    """A buffer of the ring: a box for each 64 filters, then the patches of each chunk."""

    buffers: int
    bytes: int
    loaded_bytes: int
    dy_bytes: int
    x_bytes: int
    phases: int
    x_offsets: Shape  # of each warpgroup's first atom
    atom_bytes: int  # from one atom to the next
    group_bytes: int  # from one group of eight pixels to the next
    steps: int  # wgmmas


class Weight(NamedTuple):
    filters: int
    channels: int
    kernel: Shape
    split_size: int
    bias_start: int


def arrange(g: Geometry, c: HaloGradient, gpu: Gpu) -> tuple[Division, Tile, Box] | None:
    """How a config runs a problem, or None if no box fits both the result and shared memory."""
    d, split = division(g.layer, c.filters, c.chunk, c.chunks), c.splits > 1
    steps = (d.step(d.atom_axis), d.step(d.group_axis))
    tile = Tile(d.chunk, d.atoms, d.groups, *steps, d.extent, split, g.layer.w_last or split, WGMMA_TYPES[g.dtype])
    box = choose_gradient_box(g, d, c.pixels, _room(tile, gpu) // c.stages)
    return None if box is None else (d, tile, box)


def _room(tile: Tile, gpu: Gpu) -> int:
    return gpu.shared_bytes - tile.reserved_bytes - BARRIER_BYTES.value


def add_halo_gradient(b: Builder, c: HaloGradient) -> None:
    if (found := arrange(b.g, c, b.gpu)) is None:
        raise UnsupportedError("no box fits its result")
    b.pack(Operands())
    row_length = b.pack_result_gradient()
    g, layer, (d, tile, box), split = b.g, b.g.layer, found, c.splits > 1

    tiles, sides = d.tiles(layer), (1, box.lines, box.columns)
    work = Work(prod(tiles) * c.splits, tiles, *divmod(box.count(g), c.splits), box.samples)
    axes = tuple(
        Axis(ceil_div(size, side), side, -size % side, *rest)
        for size, side, *rest in zip(g.out, sides, layer.stride, layer.dilation, layer.padding, strict=True)
    )
    partial = b.partial_sums(c.splits * split_size(layer) if split else 0)
    patch = (1, box.patch_lines, box.patch_columns, box.samples, d.chunk)
    x_steps = (1, line_step(layer, d), layer.stride[2], 1, 1)
    x_shape = (g.batch, *g.size, layer.channels)
    args: dict[str, Any] = {
        "x_map": RawTensorMap(b.x, _samples_inner(x_shape), patch, x_steps, False, _strides(x_shape)),
        "dy_map": _dy_map(g, b.w, row_length, box, False, False),
        "dy_right_map": _dy_map(g, b.w, row_length, box, False, True),
        "dy_bottom_map": _dy_map(g, b.w, row_length, box, True, False),
        "dy_corner_map": _dy_map(g, b.w, row_length, box, True, True),
        "dw": partial if split else b.y,
        "db": partial if split and b.bias else b.bias,
        "work": work,
        "axes": axes,
        "stage": _stage(g, d, box, _room(tile, b.gpu)),
        "weight": Weight(
            layer.filters, layer.channels, layer.kernel, split_size(layer), split * layer.filters * layer.reduction
        ),
        "T": tile,
    }
    grid = (min(work.items, b.gpu.multiprocessors), 1)
    b.add(Launch(halo_gradient, grid, args, 4, min_shared_bytes=b.gpu.shared_bytes, reserved_bytes=tile.reserved_bytes))
    if split:
        add_sum(b, partial, c.splits, layer)


def _samples_inner(axes: Shape) -> Shape:
    return (*axes[1:4], axes[0], axes[4])


def _strides(shape: Shape) -> Shape:
    return _samples_inner(dense_strides(shape, CONTIGUOUS))


def _dy_map(g: Geometry, dy: Pointer, row_length: int, box: Box, bottom: bool, right: bool) -> RawTensorMap:
    """A tensor map of the result's gradient.

    The map for the last box of an axis starts where the box before it ends.
    """
    depth, height, width = g.out
    top, left = bottom * (height - 1) // box.lines * box.lines, right * (width - 1) // box.columns * box.columns
    base = replace(dy, offset=dy.offset + (top * width + left) * row_length * g.item_bytes)
    shape, sides = (
        (depth, height - top, width - left, g.batch, row_length),
        (1, box.lines, box.columns, box.samples, 64),
    )
    return RawTensorMap(base, shape, sides, (1,) * 5, False, _strides((g.batch, *g.out, row_length)))


def _stage(g: Geometry, d: Division, box: Box, room: int) -> Stage:
    layer, row_bytes = g.layer, 2 * d.chunk
    dy_bytes, x_bytes = 128 * box.pixels, round_up(box.patch_rows * row_bytes, 1024)
    line_bytes = box.patch_columns * box.samples * row_bytes
    first_patch = dy_bytes * d.extent[FILTERS] // 64

    def offset(axis: int, n: int) -> int:
        column, phase = divmod(n * layer.dilation[2], layer.stride[2])
        return {
            FILTERS: 0,
            CHANNELS: n * box.phases * x_bytes,
            LINES: n * layer.dilation[1] * line_bytes,
            COLUMNS: phase * x_bytes + column * box.samples * row_bytes,
        }[axis]

    return Stage(
        buffers=min(16, room // box.stage_bytes(d)),
        bytes=box.stage_bytes(d),
        loaded_bytes=first_patch + box.patch_rows * box.phases * 2 * d.extent[CHANNELS],
        dy_bytes=dy_bytes,
        x_bytes=x_bytes,
        phases=box.phases,
        x_offsets=tuple(first_patch + offset(d.group_axis, group) for group in range(d.groups)),
        atom_bytes=offset(d.atom_axis, 1),
        group_bytes=line_bytes * layer.stride[1] // line_step(layer, d) if box.lines > 1 else 8 * row_bytes,
        steps=box.pixels // 16,
    )
