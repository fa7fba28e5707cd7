"""Pick a config from the problem alone: no search, and the same on every run.

The layer decides on a short menu of tiles, and the sizes only choose from it. That bounds the
kernels that one layer compiles, however many lengths and batch sizes go through it.
"""

from ..config import Config, Gpu
from ..planning.builder import scratch_limit
from ..planning.geometry import Geometry, ceil_div, products, round_up
from ..planning.plan import pixel_alignment
from . import gradient_rule, tiles
from .estimate import microseconds, with_splits

# On an H100, for each microsecond: half-precision multiply-adds, and bytes of result that get their bias.
_CUDNN_RATE = 3.2e8
_BIAS_RATE = 7.5e5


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
        return _fastest(g, gpu, [tiles.hopper_tile(g, gpu, *size) for size in _hopper_menu(layer.filters)])
    return _fastest(g, gpu, [tiles.gemm_tile(g, gpu, 64, 64), tiles.gemm_tile(g, gpu, 128, 128)])


def without_scratch(g: Geometry, gpu: Gpu) -> Config:
    """For the rare call whose packed copies would be too large."""
    return gradient_rule.without_scratch(g, gpu) if g.gradient else tiles.gemm_tile(g, gpu, 128, 64, 64, pack=False)


def beats_torch(g: Geometry, gpu: Gpu) -> bool:
    """Whether the untuned choice is expected to be faster than torch. Only Hopper has been measured."""
    layer = g.layer
    if not gpu.is_hopper:
        return False
    if g.gradient:
        return gradient_rule.beats_torch(g, gpu)
    if tiles.is_depthwise(layer):
        vectors = layer.rank == 1 or g.size[2] % 8 == 0
        return layer.taps <= (27 if layer.x_last else 9) or (tiles.toeplitz_takes(g) and vectors) or _strips_pay(g)
    if not tiles.on_tensor_cores(g):
        return False
    results, bare = g.pixels * g.all_filters, layer.x_last and not g.bias  # torch then runs cuDNN and nothing else
    if bare and layer.w_swapped and layer.groups == 1 and min(layer.channels, layer.filters) > 16:
        return False  # we would have to transpose the weight
    if bare and not layer.w_swapped and layer.groups > 1 and layer.channels <= 16 and g.item_bytes == 2:
        return results < 1e6
    if layer.pointwise and layer.filters % 8:
        return True  # cuDNN is slow to store rows that are not aligned
    multiplies = results * layer.reduction // layer.phases * g.item_bytes // 2
    if (layer.rank == 1 and not layer.pointwise) or not layer.x_last or layer.channels < 256 or multiplies < 3e9:
        return True
    # A long GEMM in its own layout is where cuDNN is at its best. It adds the bias in a second pass.
    cudnn = multiplies / _CUDNN_RATE + g.bias * results * g.item_bytes / _BIAS_RATE
    return microseconds(g, choose(g, gpu), gpu) < cudnn


def _has_room_for_products(g: Geometry) -> bool:
    pointwise = products(g)[0]
    return pointwise.all_filters * (4 * pointwise.pixels + g.layer.channels * g.item_bytes) < 0.9 * scratch_limit(g)


def _fastest(g: Geometry, gpu: Gpu, menu: list[Config]) -> Config:
    return min((split for c in menu for split in with_splits(g, c, gpu)), key=lambda c: microseconds(g, c, gpu))


def _fills_gpu(g: Geometry, gpu: Gpu, pixels: int, filters: int) -> bool:
    return ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters) >= gpu.multiprocessors * 3 // 4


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


def _strips_pay(g: Geometry) -> bool:
    """A small call of few taps is over sooner than the launch that transposes its weight."""
    return tiles.strips_take(g) and (g.layer.taps > 9 or g.pixels * g.all_filters >= 1e6)


def _depthwise(g: Geometry, gpu: Gpu) -> Config:
    layer = g.layer
    if tiles.toeplitz_takes(g) and layer.kernel[2] >= 5:
        if layer.kernel[2] >= 64:  # a run loads a filter's length more than it stores, so it should be as long
            return tiles.toeplitz_tile(g, 128, 64)
        return tiles.toeplitz_tile(g, 64, 32 if layer.rank == 1 else 16)
    if _strips_pay(g):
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
    """A short reduction gathers straight from the input. A long one, as in patch embedding, pays for packing."""
    layer = g.layer
    if layer.phase_reduction <= tiles.MAX_UNROLLED:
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
        return _fastest(g, gpu, [tiles.hopper_tile(g, gpu, side, side)])
    return tiles.gemm_tile(g, gpu, side, side, 128 if side == 128 else 256, pack=False)
