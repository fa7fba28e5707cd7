"""The configs that tuning tries for a problem."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import isfinite

from ..config import Config, Gpu
from ..planning.geometry import Geometry
from . import gradient_rule, rule, tiles
from .estimate import microseconds, with_splits

# pixels, filters, swap
HOPPER_TILES = [
    *[(64, filters, False) for filters in (16, 32, 64, 128)],
    *[(128, filters, False) for filters in (32, 64, 96, 128, 160, 192, 256, 320)],
    *[(256, filters, False) for filters in (16, 64, 128, 160)],
    (32, 64, True),
    (128, 64, True),
    (256, 128, True),
]
HALO_TILES = [
    *[(64, filters, False) for filters in (32, 64, 128)],
    *[(128, filters, False) for filters in (8, 16, 32, 96, 128, 160, 192)],
    (192, 128, False),
    *[(256, filters, False) for filters in (8, 16, 32, 48, 64, 96)],
    *[(512, filters, False) for filters in (16, 32)],
    *[(pixels, 64, True) for pixels in (128, 192, 208, 224, 256)],
]
_MAX_TILES = 11
_MAX_SPLITS = 3


def candidates(g: Geometry, gpu: Gpu) -> list[Config]:
    """The configs to time, with the rule's choice first."""
    return list(dict.fromkeys([rule.choose(g, gpu), *(gradient_rule.others if g.gradient else _others)(g, gpu)]))


def _others(g: Geometry, gpu: Gpu) -> Iterator[Config]:
    layer = g.layer
    if tiles.is_depthwise(layer):
        sizes = [(32, 32), (64, 32), (128, 32), (32, 64)] if layer.x_last else [(256, 1), (512, 1), (128, 4)]
        yield from (tiles.depthwise_tile(g, *size) for size in sizes)
        if tiles.strips_take(g):
            sizes = [(8, 32), (16, 32), (8, 64)]
            yield from (tiles.strips_tile(g, *size, length) for size in sizes for length in (4, 7, 8))
        if tiles.toeplitz_takes(g):
            yield from (tiles.toeplitz_tile(g, runs, length) for runs in (64, 128) for length in (16, 32, 64))
        return

    if layer.transposed and (layer.filters <= 16 or layer.phases >= 16):
        yield from (tiles.overlap_tile(g, gpu, *size) for size in [(64, 64), (128, 32), (128, 128)])
    narrow = layer.channels <= 16
    if narrow:
        for pixels in (64, 128):
            yield tiles.gemm_tile(g, gpu, pixels, 64, 64, pack=False)
            for channels in (16, 32):
                yield tiles.gemm_tile(g, gpu, pixels, 64, merge=tiles.mergeable_groups(layer, channels))
        yield tiles.gemm_tile(g, gpu, 128, 64, 128, pack=False)
        yield tiles.gemm_tile(g, gpu, 128, 64, 64)
        yield tiles.gemm_tile(g, gpu, 128, 128)
    if layer.pointwise:
        for size in [(64, 32, 256), (64, 64, 256), (64, 64, 128), (128, 128, 128), (128, 128, 64)]:
            yield tiles.gemm_tile(g, gpu, *size, pack=layer.x_last)

    if tiles.hopper_takes(g, gpu) and layer.channels >= 8:
        menu = [tiles.hopper_tile(g, gpu, *size) for size in HOPPER_TILES if size[1] < 2 * max(layer.filters, 16)]
        if tiles.halo_takes(g, gpu):
            menu += [tiles.halo_tile(g, *size) for size in HALO_TILES if size[1] < 2 * max(layer.filters, 8)]
        yield from _most_promising(g, gpu, menu, 3 if narrow else _MAX_TILES)
        if layer.filters <= 16:
            yield tiles.gemm_tile(g, gpu, 64, 16)
    elif not narrow:
        sizes = [(64, 32), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 64)]
        menu = [tiles.gemm_tile(g, gpu, *size) for size in sizes]
        yield from _most_promising(g, gpu, [*menu, *(replace(c, depth=max(16, c.depth // 2)) for c in menu[3:])], 8)


def _most_promising(g: Geometry, gpu: Gpu, menu: list[Config], count: int) -> Iterator[Config]:
    def estimate(c: Config) -> float:
        return microseconds(g, c, gpu)

    ranked = [sorted(with_splits(g, c, gpu), key=estimate) for c in menu if isfinite(estimate(c))]
    for splits in islice(sorted(ranked, key=lambda splits: estimate(splits[0])), count):
        yield from splits[:_MAX_SPLITS]
