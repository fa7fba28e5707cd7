"""The configs of a weight's gradient: the untuned choice, and what tuning tries."""

from collections.abc import Iterator
from dataclasses import replace

from ..config import Config, Gpu
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.gradient import count_tiles, plane_alignment
from .estimate import memory_time, overlapped, packing
from .tiles import mergeable_groups, on_tensor_cores

# filters, taps × channels, pixels in a step
_MENU = [(64, 64, 128), (128, 64, 64), (128, 128, 64)]
_MORE = [(64, 64, 64), (64, 128, 64), (128, 256, 64), (64, 256, 32), (128, 128, 32), (32, 32, 128)]

# Fitted to H100 timings of 48 layers. Rates are bytes a microsecond, and times are microseconds.
_LOAD_RATE = 8.5e4  # of a multiprocessor
_STEP_LATENCY, _ISSUE_RATE = 0.22, 1.1e5  # of a block; other blocks on its multiprocessor hide these
_STORE_TIME, _SCATTER_TIME = 8e-5, 1.5e-3  # for each result of a block; a contiguous weight is stored singly
_SUM_LAUNCH, _SUM_TIME, _SUM_SCATTER_TIME = 1.4, 1.6e-6, 1.1e-5  # the last two for each partial sum, and each weight
_START, _GATHER_TIME = 1.85, 9.57e-5  # the second for each gradient that is loaded singly

_MAX_PARTIAL_SUMS = 14e6


def choose(g: Geometry, gpu: Gpu) -> Config:
    menu = [*_configs(g, gpu, _MENU if g.item_bytes == 2 else _MENU[:1]), *_halo_configs(g, gpu)]
    return min(menu, key=lambda c: microseconds(g, c, gpu))


def without_scratch(g: Geometry, gpu: Gpu) -> Config:
    return replace(_tile(g, gpu, *_MORE[0]), pack=False)


def others(g: Geometry, gpu: Gpu) -> Iterator[Config]:
    """The two most promising splits of each portable tile, and six configs of the halo kernel."""
    yield from sorted(_halo_configs(g, gpu), key=lambda c: microseconds(g, c, gpu))[:6]
    for sides in _MENU + _MORE:
        yield from sorted(_configs(g, gpu, [sides]), key=lambda c: microseconds(g, c, gpu))[:2]


def microseconds(g: Geometry, c: Config, gpu: Gpu) -> float:
    """The estimated time of the whole call."""
    if c.family == "halo_gradient":
        from . import halo_gradient_rule  # Gluon is loaded only where it runs

        return halo_gradient_rule.microseconds(g, c, gpu)
    return c.pack * packing(g.input_bytes) + _START + overlapped(_portable(g, c, gpu), memory_time(g))


def _portable(g: Geometry, c: Config, gpu: Gpu) -> float:
    blocks = ceil_div(count_tiles(g, c) * c.splits, gpu.multiprocessors)  # on one multiprocessor
    loaded, area = (c.filters + c.depth) * c.pixels * g.item_bytes, c.filters * c.depth
    by_registers = 1 if c.warps == 8 else 2 if area >= 128 * 128 else 4
    together = min(blocks, by_registers, max(1, gpu.shared_bytes // (loaded * c.stages)))
    step = loaded / _LOAD_RATE + (_STEP_LATENCY + loaded / _ISSUE_RATE) / together
    step += _gathers(g) * c.filters * c.pixels * _GATHER_TIME
    steps = ceil_div(ceil_div(g.pixels, c.pixels), c.splits)
    weights, scattered = g.all_filters * g.layer.reduction, not g.layer.w_last
    if c.splits == 1:
        return blocks * (steps * step + area * (_STORE_TIME + scattered * _SCATTER_TIME))
    adding = _SUM_LAUNCH + weights * (c.splits * _SUM_TIME + scattered * _SUM_SCATTER_TIME)
    return blocks * (steps * step + area * _STORE_TIME) + adding


def _gathers(g: Geometry) -> bool:
    """Whether the result's gradient cannot be loaded as vectors."""
    return g.all_filters % 4 != 0 if g.layer.y_last else plane_alignment(g) == 1


def _halo_configs(g: Geometry, gpu: Gpu) -> Iterator[Config]:
    if gpu.is_hopper:
        from . import halo_gradient_rule

        yield from halo_gradient_rule.configs(g, gpu)


def _configs(g: Geometry, gpu: Gpu, menu: list[tuple[int, int, int]]) -> Iterator[Config]:
    """Each tile unsplit, and split to fill a part of the GPU or all of it several times."""
    weights = g.all_filters * (g.layer.reduction + 1)
    for sides in menu:
        c = _tile(g, gpu, *sides)
        most = min(ceil_div(g.pixels, c.pixels), int(_MAX_PARTIAL_SUMS // weights))
        filling = (int(gpu.multiprocessors * share) // count_tiles(g, c) for share in (0, 0.25, 0.5, 1, 2, 3, 4))
        yield from (replace(c, splits=splits) for splits in dict.fromkeys(max(1, min(most, n)) for n in filling))


def _tile(g: Geometry, gpu: Gpu, filters: int, columns: int, pixels: int) -> Config:
    layer = g.layer
    merge = mergeable_groups(layer, 16)
    direct = layer.pointwise and plane_alignment(g) > 1
    pack = not layer.x_last and not direct and layer.channels * merge % 4 == 0
    filters, columns = (
        power_of_two(layer.filters * merge, 16, filters),
        power_of_two(layer.reduction * merge, 16, columns),
    )
    if not on_tensor_cores(g) or _gathers(g):  # a larger tile would spill
        filters, columns = min(filters, 64), min(columns, 64)
    vectors = direct or layer.channels * merge % 4 == 0
    pixels = max(16, pixels * 2 // g.item_bytes)
    stages = min(4, max(2, gpu.shared_bytes // 2 // ((filters + columns) * pixels * g.item_bytes)))
    warps = 8 if filters * columns > 128 * (128 if gpu.is_hopper and vectors and g.item_bytes == 2 else 32) else 4
    return Config("gradient", pixels, filters, columns, warps, stages, pack=pack, merge=merge)
