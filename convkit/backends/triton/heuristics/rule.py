"""Pick a config from the problem alone: no search, and the same on every run.

The layer decides on a short menu of tiles, and the sizes only choose from it. That bounds the
kernels that one layer compiles, however many lengths and batch sizes go through it. Formulas rank the menu,
and `correction` decides among the best.
"""

from collections.abc import Sequence
from functools import lru_cache

from ....calibration.gpu import GpuModel
from ....steps import PLAIN
from ...call import UnsupportedError
from ..config import Gpu
from ..families import (
    Banded,
    BandedGradient,
    Depthwise,
    Gemm,
    Gradient,
    Grouped,
    GroupedGradient,
    Halo,
    HaloGradient,
    Hopper,
    Overlap,
    Pointwise,
    Rolling,
    RollingGradient,
    Strips,
    Toeplitz,
)
from ..families.dense import Dense
from ..families.family import Config, Verdict
from ..families.gemm import MAX_UNROLLED, mergeable_groups, pixel_alignment
from ..planning.geometry import Geometry, fills_gpu, power_of_two, round_up
from .correction import corrected

_PROMISING, _MAX_PROMISING = 1.3, 8  # the first as a factor on the lowest estimate
_SMALL_DEPTHWISE = 3e6  # results
_MAX_TILES = 10  # with one kernel that packs and one that reduces, a layer compiles twelve at most


def choose(g: Geometry, gpu: Gpu) -> Config:
    return _choose(g, gpu, gpu.model)


@lru_cache(maxsize=256)  # a new call is asked about once to compare it with torch, and again to plan it
def _choose(g: Geometry, gpu: Gpu, model: GpuModel | None) -> Config:
    """`model` is only part of the cache's key, since GPUs compare equal whatever their calibration."""
    return fastest(menu(g, gpu), g, gpu)


def fastest(configs: Sequence[Config], g: Geometry, gpu: Gpu) -> Config:
    """The config with the lowest corrected estimate. Correcting takes time, so only the promising ones get that far."""
    estimates = {config: config.with_passes(g, gpu) for config in configs}
    limit = _PROMISING * min(estimates.values())
    promising = [config for config in sorted(estimates, key=estimates.__getitem__) if estimates[config] <= limit]
    return min(promising[:_MAX_PROMISING], key=lambda config: corrected(estimates[config], config, g, gpu))


def menu(g: Geometry, gpu: Gpu) -> list[Config]:
    """The configs that an untuned call chooses from."""
    if g.needs_halo:
        if not (variants := _halo_variants(g, gpu)):
            raise UnsupportedError("only the halo kernel takes a history, or padding that is not zeros")
        return [*variants]
    if g.layer.is_depthwise and not g.gradient:
        return _depthwise(g, gpu)
    if g.gradient and RollingGradient.menu(g):
        return _depthwise_gradient(g, gpu)
    tiles = Gradient.menu(g, gpu) + HaloGradient.menu(g, gpu) if g.gradient else _dense(g, gpu)
    found = [split for tile in tiles for split in tile.with_splits(g, gpu)]
    if g.prologue.steps and not g.keeps:
        found += [config for config in _halo_variants(g, gpu) if config.runs_prologue]
    grouped = GroupedGradient if g.gradient else Grouped
    return [*found, *grouped.rivals(g, gpu), *Overlap.rivals(g, gpu), *Pointwise.candidates(g, gpu)]


def _halo_variants(g: Geometry, gpu: Gpu) -> list[Halo]:
    """The halo tiles for a call whose input is prepared, or comes in two parts."""
    if not Halo.takes(g, gpu) or g.layer.channels < 16:
        return []
    more = [(128, 128, False), (64, 64, False)] if g.layer.filters > 96 else [(192, 64, True)] * (g.layer.filters > 32)
    sizes = dict.fromkeys([*_halo_menu(g), *more])
    return [variant for size in sizes for variant in Halo.tile(g, *size).variants(g)]


def _depthwise(g: Geometry, gpu: Gpu) -> list[Config]:
    """Where `rolling` can run the call it beats torch, so the other families stand only where they do too."""
    rolling = Rolling.candidates(g, gpu)
    others = (config for family in (Banded, Toeplitz, Strips, Depthwise) for config in family.rivals(g, gpu))
    return [*rolling, *(config for config in others if not rolling or config.verdict(g, gpu) is Verdict.WINS)]


def _depthwise_gradient(g: Geometry, gpu: Gpu) -> list[Config]:
    """The families that sweep, and the general one if the call is mostly latency."""
    is_small = g.pixels * g.all_filters < _SMALL_DEPTHWISE and g.layer.taps <= 49
    tiles = [Gradient.tile(g, gpu, 64, 64, pixels) for pixels in (128, 64) if is_small]
    splits = (split for tile in tiles for split in tile.with_splits(g, gpu))
    return [*RollingGradient.candidates(g, gpu), *BandedGradient.rivals(g, gpu), *splits]


def _dense(g: Geometry, gpu: Gpu) -> Sequence[Config]:
    layer = g.layer
    if layer.groups > 1 and layer.channels <= 16:
        return _small_groups(g, gpu)
    if layer.pointwise:
        return _pointwise(g, gpu)
    if layer.groups == 1 and layer.channels <= 16:
        return _few_channels(g, gpu)
    if Hopper.takes(g, gpu):
        narrow = [Gemm.tile(g, gpu, 64, 16)] if layer.filters <= 16 else []
        return [*_tma_tiles(g, gpu, _hopper_menu(layer.filters), _MAX_TILES), *narrow]
    return [Gemm.tile(g, gpu, *size) for size in [(64, 32), (64, 64), (128, 64), (128, 128)]]


def without_scratch(g: Geometry, gpu: Gpu) -> Config:
    """A config that packs nothing, for the rare call whose packed copies would be too large."""
    return Gradient.without_scratch(g, gpu) if g.gradient else Gemm.tile(g, gpu, 128, 64, 64, pack=False)


def _tma_tiles(g: Geometry, gpu: Gpu, hopper_sizes: list[tuple[int, int, bool]], room: int) -> list[Config]:
    """Up to `room` tiles of hopper, which is quicker on small calls, and of halo, which is on large."""
    halo = _halo_tiles(g, gpu)
    return [*(Hopper.tile(g, gpu, *size) for size in hopper_sizes[: room - len(halo)]), *halo]


def _pointwise(g: Geometry, gpu: Gpu) -> list[Config]:
    layer = g.layer
    has_tma = Hopper.takes(g, gpu) and layer.channels >= 8
    gemm = _pointwise_gemm(g, gpu, has_tma)
    if not has_tma:
        return gemm
    hopper_sizes = _hopper_menu(layer.filters)[1:]  # gemm stands in for the smallest
    if layer.x_last:
        if layer.filters > 96:  # halo stands in for the wide tiles too, which makes room for the one of fewest pixels
            hopper_sizes.sort(key=lambda size: size[0])
        return [*gemm, *_tma_tiles(g, gpu, hopper_sizes, _MAX_TILES - len(gemm))]
    # gemm is compiled for each alignment of a contiguous input, which leaves room for four tiles.
    largest = max(hopper_sizes[:4], key=lambda size: size[0] * size[1])
    sizes, halo = [hopper_sizes[0], largest], _halo_tiles(g, gpu)[:2]
    if layer.filters > 96:  # halo's second tile takes up to twice as long as this one on planes of an odd size
        sizes.insert(1, (128, 128, False))
        halo = halo[:1]
    return [*gemm, *(Hopper.tile(g, gpu, *size) for size in dict.fromkeys(sizes)), *halo]


def _pointwise_gemm(g: Geometry, gpu: Gpu, has_tma: bool) -> list[Config]:
    """gemm starts soonest, and reads a contiguous input without packing it."""
    layer, alignment = g.layer, pixel_alignment(g)
    if layer.x_last or not has_tma:
        sizes = [(64, 32, 256), (64, 64, 128)]
    elif alignment == g.vector:
        sizes = [(64, 32, 256), (64, 64, 256)]
    else:
        sizes = [(64, 64, 256 if alignment > 1 else 128)]
    would_spill = has_tma and not layer.x_last and alignment == 1 and g.item_bytes == 4
    # Without TMA, a small call would split the large tile, and a split tile is a kernel of its own.
    if (has_tma or fills_gpu(g, gpu, 128, 128)) and not would_spill:
        sizes.append((128, 128, 128))
    tiles: list[Config] = [Gemm.tile(g, gpu, *size, pack=layer.x_last) for size in sizes]
    if layer.x_last and layer.channels <= 16:  # too short a call to repay the launch that packs
        tiles.append(Gemm.tile(g, gpu, 64, 64, 64, pack=False))
    return tiles


def _halo_tiles(g: Geometry, gpu: Gpu) -> list[Halo]:
    return [Halo.tile(g, *size) for size in _halo_menu(g)] if Halo.takes(g, gpu) else []


def _halo_menu(g: Geometry) -> list[tuple[int, int, bool]]:
    """The layer's halo tiles, as pixels, filters and whether they are swapped. 224 pixels fit widths of 14 to 56."""
    layer = g.layer
    filters, pointwise = layer.filters, layer.taps == 1
    if filters <= 32:
        width = power_of_two(filters, 8)
        return [(pixels, width, False) for pixels in (128, 256, 512)[: 2 if width == 8 or pointwise else 3]]
    if filters <= 64:
        other = (256, 48, False) if filters <= 48 else (192, 64, True) if layer.y_last else (256, 64, False)
        return [(128, 64, True), (64, 64, False), *[(224, 64, True), (256, 64, True), other] * (not pointwise)]
    if filters <= 96:
        return [(128, 96, False), *[(256, 96, False), (128, 64, True)] * (not pointwise)]
    first, second = sorted((128, 192, 160, 96), key=lambda width: round_up(filters, width))[:2]
    last = (128, second, False) if round_up(filters, second) <= 1.1 * filters else (256, 64, True)
    if pointwise and first == 128 and _has_registers_to_spare(g):
        last = (192, 128, False)
    small = (64, 128, False) if pointwise or layer.y_last else (128, 64, True)
    return [
        (128, first, False),
        small,
        *[(224, 64, True)] * (not pointwise),
        last,
        *[(192, 64, True)] * (layer.y_last and not pointwise),
    ]


def _has_registers_to_spare(g: Geometry) -> bool:
    """Whether the store is so plain that the halo kernel's largest accumulator, 192 × 128, fits beside it."""
    return g.layer.y_last and g.item_bytes == 2 and g.epilogue == PLAIN


def _hopper_menu(filters: int) -> list[tuple[int, int, bool]]:
    """The tiles as pixels, filters and whether they are swapped. Those that halo can stand in for come last."""
    if filters <= 16:
        sizes = [(64, 16), (256, 16)]
    elif filters <= 32:
        sizes = [(64, 16), (64, 32), (128, 32)]
    elif filters <= 64:
        sizes = [(64, 32), (64, 64), (128, 64), (256, 64)]
    elif filters <= 96:
        sizes = [(64, 32), (64, 64), (128, 96), (128, 64)]
    else:
        least = min(round_up(filters, width) for width in (128, 160, 192, 256))
        wide = [(128, width) for width in (256, 192, 160) if round_up(filters, width) <= least * 1.15]
        sizes = [(64, 32), (64, 64), (64, 128), (128, 128), *wide[:2], (128, 64)]
    menu = [(*size, False) for size in sizes]
    if filters > 32:
        menu.append((32, 64, True))
    if filters > 96:
        menu.append((256, 128, True))
    if filters % 320 == 0:
        menu.append((128, 320, False))
    return menu


def _small_groups(g: Geometry, gpu: Gpu) -> list[Config]:
    layer = g.layer
    tiles: list[Config]
    if not layer.x_last and layer.phase_reduction <= MAX_UNROLLED:
        tiles = [Gemm.tile(g, gpu, 128, 64, step_bytes, pack=False) for step_bytes in (64, 128)]
    else:
        merges = dict.fromkeys(mergeable_groups(layer, channels) for channels in (32, 16))
        tiles = [Gemm.tile(g, gpu, pixels, 64, merge=merge) for pixels in (64, 128) for merge in merges]
        if layer.phase_reduction <= MAX_UNROLLED:
            tiles += [Gemm.tile(g, gpu, pixels, 64, 64, pack=False) for pixels in (64, 128)]
    if layer.channels == 16 and layer.phases == 1 and Hopper.takes(g, gpu):
        tiles += [Hopper.tile(g, gpu, *size) for size in _hopper_menu(layer.filters)[:3]]
    return tiles


def _few_channels(g: Geometry, gpu: Gpu) -> Sequence[Config]:
    """The tiles for 16 channels or fewer.

    A short reduction can gather straight from the input. A long one, as in patch embedding, pays for packing.
    """
    layer = g.layer
    short = layer.phase_reduction <= MAX_UNROLLED
    tiles = [Gemm.tile(g, gpu, 64, 64), Gemm.tile(g, gpu, 64, 64, 64, pack=False)]
    if short:
        tiles.append(Gemm.tile(g, gpu, 128, 64, 64, pack=False))
        in_short_vectors = layer.x_last and g.item_bytes == 2 and layer.channels % 2 == 0
        if not in_short_vectors:  # with those, a longer step is up to twice as slow
            tiles.append(Gemm.tile(g, gpu, 128, 64, 128, pack=False))
    else:
        tiles.append(Gemm.tile(g, gpu, 128, 128))
    found = [*tiles, *_few_channels_by_tma(g, gpu)]
    if short and not fills_gpu(g, gpu, 64, 64):
        # So short a call waits for the host, to which a launch that packs costs more than the whole kernel.
        single_launches = [tile for tile in found if not tile.copied_bytes(g)]
        return single_launches or found  # every tile must copy a transposed weight
    return found


def _few_channels_by_tma(g: Geometry, gpu: Gpu) -> Sequence[Dense]:
    if g.layer.channels < 8 or not Hopper.takes(g, gpu):
        return []
    halo = [tile for tile in _halo_tiles(g, gpu) if tile.pixels >= 128]
    return halo[:3] or [Hopper.tile(g, gpu, *size) for size in _hopper_menu(g.layer.filters)[1:4]]
