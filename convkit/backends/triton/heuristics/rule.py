"""Pick a config from the problem alone: no search, and the same on every run.

The layer decides on a short menu of tiles, and the sizes only choose from it. That bounds the
kernels that one layer compiles, however many lengths and batch sizes go through it.
"""

from functools import partial
from math import isfinite

from ..config import Config, Gpu
from ..planning.builder import scratch_limit
from ..planning.geometry import Geometry, ceil_div, power_of_two, products, round_up
from ..planning.plan import pixel_alignment
from . import gradient_rule, tiles
from .estimate import microseconds, with_splits

_MAX_TILES = 6  # with one kernel that packs and one that reduces, a layer compiles eight at most


def choose(g: Geometry, gpu: Gpu) -> Config:
    layer = g.layer
    if g.gradient:
        return gradient_rule.choose(g, gpu)
    if tiles.is_depthwise(layer):
        return _depthwise(g, gpu)
    if layer.transposed and layer.filters <= 8 and layer.channels >= 16 and _has_room_for_products(g):
        return tiles.overlap_tile(g, gpu, 64, 64)
    if layer.groups > 1 and layer.channels <= 16:
        return _small_groups(g, gpu)
    if layer.groups == 1 and layer.channels <= 16 and not layer.pointwise:
        return _few_channels(g, gpu)
    if layer.pointwise and not layer.x_last:
        return _contiguous_pointwise(g, gpu)
    if layer.pointwise and layer.channels <= 32:  # a single step: all load and store, which many small blocks overlap
        return tiles.gemm_tile(g, gpu, 64, 64)
    if layer.pointwise and layer.y_last and layer.filters % 8 and _fills_gpu(g, gpu, 128, 128):
        return tiles.gemm_tile(g, gpu, 128, 128)  # storing rows that are not aligned is most of the work
    if tiles.hopper_takes(g, gpu):
        return _fastest(g, gpu, _dense_menu(g, gpu))
    return _fastest(g, gpu, [tiles.gemm_tile(g, gpu, 64, 64), tiles.gemm_tile(g, gpu, 128, 128)])


def without_scratch(g: Geometry, gpu: Gpu) -> Config:
    """A config that packs nothing, for the rare call whose packed copies would be too large."""
    return gradient_rule.without_scratch(g, gpu) if g.gradient else tiles.gemm_tile(g, gpu, 128, 64, 64, pack=False)


def _has_room_for_products(g: Geometry) -> bool:
    pointwise = products(g)[0]
    return pointwise.all_filters * (4 * pointwise.pixels + g.layer.channels * g.item_bytes) < 0.9 * scratch_limit(g)


def _fastest(g: Geometry, gpu: Gpu, menu: list[Config]) -> Config:
    return min((split for c in menu for split in with_splits(g, c, gpu)), key=lambda c: microseconds(g, c, gpu))


def _fills_gpu(g: Geometry, gpu: Gpu, pixels: int, filters: int) -> bool:
    return ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters) >= gpu.multiprocessors * 3 // 4


def _dense_menu(g: Geometry, gpu: Gpu) -> list[Config]:
    """The tiles that a dense layer chooses from. hopper is quicker on small calls, and halo on large."""
    layer, sizes, hopper = g.layer, _hopper_menu(g.layer.filters), partial(tiles.hopper_tile, g, gpu)
    if not tiles.halo_takes(g, gpu):
        return [hopper(*size) for size in sizes]
    halo = [tiles.halo_tile(g, *size) for size in _halo_menu(g)]
    if layer.filters <= 96:
        return [hopper(*size) for size in sizes[: _MAX_TILES - len(halo)]] + halo
    small = [(64, 32), (64, 64)]
    if layer.taps == 1:
        small.append((64, 128))
    elif not layer.y_last:
        small.append((128, 128))
    widest = sizes[3] if sizes[3][0] == 128 else (128, 128)
    packs = not (layer.x_last and layer.w_last) or layer.w_swapped or layer.channels % g.vector
    return [*(hopper(*size) for size in small), *halo, hopper(*widest)][: _MAX_TILES if packs else _MAX_TILES + 1]


def _halo_menu(g: Geometry) -> list[tuple[int, int, bool]]:
    """The layer's halo tiles, as pixels, filters and whether they are swapped. 224 pixels fit widths of 14 to 56."""
    layer = g.layer
    filters, pointwise = layer.filters, layer.taps == 1
    if filters <= 32:
        width = power_of_two(filters, 8)
        return [(pixels, width, False) for pixels in (128, 256, 512)[: 2 if width == 8 or pointwise else 3]]
    if filters <= 64:
        other = (256, 48, False) if filters <= 48 else (192, 64, True) if layer.y_last else (256, 64, False)
        return [(128, 64, True), *[(224, 64, True), (256, 64, True), other] * (not pointwise)]
    if filters <= 96:
        return [(128, 96, False), *[(256, 96, False), (128, 64, True)] * (not pointwise)]
    first, second = sorted((128, 192, 160, 96), key=lambda width: round_up(filters, width))[:2]
    last = (128, second, False) if round_up(filters, second) <= 1.1 * filters else (256, 64, True)
    if pointwise and first == 128 and tiles.has_registers_to_spare(g):
        last = (192, 128, False)
    small = (64, 128, False) if pointwise or layer.y_last else (128, 64, True)
    return [(128, first, False), small, *[(224, 64, True)] * (not pointwise), last]


def _hopper_menu(filters: int) -> list[tuple[int, int]]:
    """At most five tiles, as pixels × filters."""
    if filters <= 16:
        return [(64, 16), (256, 16)]
    if filters <= 32:
        return [(64, 16), (64, 32), (128, 32)]
    if filters <= 64:
        return [(64, 32), (64, 64), (128, 64), (256, 64)]
    if filters <= 96:
        return [(64, 32), (64, 64), (128, 96)]
    least = min(round_up(filters, width) for width in (128, 160, 192, 256))
    wide = [(128, width) for width in (256, 160, 192) if round_up(filters, width) <= least * 1.1]
    return [(64, 64), (64, 128), (128, 128), *wide, (64, 32)][:5]


def strips_pay(g: Geometry) -> bool:
    """Whether to use the strips kernel.

    A small call of few taps is over sooner than the launch that transposes its weight.
    """
    return tiles.strips_take(g) and (g.layer.taps > 9 or g.pixels * g.all_filters >= 1e6)


def _depthwise(g: Geometry, gpu: Gpu) -> Config:
    layer = g.layer
    if tiles.toeplitz_takes(g) and layer.kernel[2] >= 5:
        if layer.kernel[2] >= 64:  # a run loads a filter's length more than it stores, so it should be as long
            return tiles.toeplitz_tile(g, 128, 64)
        return tiles.toeplitz_tile(g, 64, 32 if layer.rank == 1 else 16)
    if strips_pay(g):
        length = min((8, 7), key=lambda length: round_up(g.out[2], length))
        if layer.groups <= 16:
            return tiles.strips_tile(g, 32, 16, length)
        # Two channels a thread where memory is the limit or registers are short, and otherwise four.
        narrow = layer.taps <= 9 or layer.kernel[2] > 7 or g.item_bytes == 4
        return tiles.strips_tile(g, 8 if narrow else 16, 32, length)
    if layer.x_last:
        return tiles.depthwise_tile(g, 64, 32)
    # With few taps the index arithmetic is most of the work, and a thread with four filters does it once.
    shares_indices = layer.taps <= 9 and _fills_gpu(g, gpu, 1024, 4)
    return tiles.depthwise_tile(g, 128, 4) if shares_indices else tiles.depthwise_tile(g, 256, 1)


def _small_groups(g: Geometry, gpu: Gpu) -> Config:
    layer = g.layer
    if not layer.x_last and layer.phase_reduction <= tiles.MAX_UNROLLED:
        return tiles.gemm_tile(g, gpu, 128, 64, 64, pack=False)
    merge = tiles.mergeable_groups(layer, 32 if layer.filters <= layer.channels <= 8 else 16)
    return tiles.gemm_tile(g, gpu, 128 if _fills_gpu(g, gpu, 128, 32) else 64, 64, merge=merge)


def _few_channels(g: Geometry, gpu: Gpu) -> Config:
    """The config for 16 channels or fewer.

    A short reduction gathers straight from the input. A long one, as in patch embedding, pays for packing.
    """
    layer = g.layer
    short = layer.phase_reduction <= tiles.MAX_UNROLLED
    fills_rows = layer.channels > 8 and (not short or (layer.x_last and layer.channels == 16))
    if fills_rows and tiles.halo_takes(g, gpu) and _fills_gpu(g, gpu, 512, 64):
        halo = _fastest(g, gpu, [tiles.halo_tile(g, *size) for size in _halo_menu(g)[:3]])
        if isfinite(microseconds(g, halo, gpu)):
            return halo
    if short:
        gathers = not layer.x_last or layer.channels % 4
        step_bytes = (
            128 if g.item_bytes == 4 or (gathers and layer.phase_reduction > 96 and layer.filters <= 32) else 64
        )
        return tiles.gemm_tile(g, gpu, 128 if _fills_gpu(g, gpu, 128, 64) else 64, 64, step_bytes, pack=False)
    side = 128 if _fills_gpu(g, gpu, 128, 128) else 64
    return tiles.gemm_tile(g, gpu, side, side)


def _contiguous_pointwise(g: Geometry, gpu: Gpu) -> Config:
    """A plain GEMM that needs no packing, if the rows of the input are aligned."""
    side = 128 if _fills_gpu(g, gpu, 128, 128) else 64
    if pixel_alignment(g) == 1 and tiles.hopper_takes(g, gpu):
        return _fastest(g, gpu, [tiles.hopper_tile(g, gpu, side, power_of_two(g.layer.filters, 16, side))])
    return tiles.gemm_tile(g, gpu, side, side, 128 if side == 128 else 256, pack=False)
