"""A model of a forward tile's time, to compare tiles without running them.

The constants are fitted to timings of 500 layers on an H100 and 1,000 on an H200, each on several tiles.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, gcd, inf, prod

from ..config import Config, Gpu
from ..planning.boxes import choose_box, count_boxes, live_along, live_taps
from ..planning.builder import packed_channels
from ..planning.geometry import Geometry, ceil_div

# Rates are for each microsecond and multiprocessor, and times are in microseconds.
_MMA_RATE = 6.23e6  # pixels × filters × bytes of depth
_LOAD_LATENCY, _GEMM_STEP_LATENCY = 0.912, 0.125  # the stages of a ring share the first
_STORE_TIME = 6.37e-5  # for each result
_SCATTER_TIME = 4.48e-5  # more, where lines are no whole vectors
_TILE_TIME = 0.156
_STORE_OVERLAP = 1.17  # how much of the store a second resident block hides
_TAIL_COST, _NARROW_BOX_COST = 1.11, 1.29  # factors, for a second accumulator and for a box one pixel wide
_REDUCE_LAUNCH = 1.69
_REDUCE_TIME = 1.61e-6  # for each partial sum
_START = 1.49
_CROWDED_START = 0.4  # more, if no multiprocessor is left free for the next kernel to start on

# Loading a row of a box.
_ROW_TIME, _PARTIAL_ROW_TIME = 5e-4, 1.36e-3  # TMA's; more if the channels end within the row
_SHARED_LOAD_RATE = 8.73e4  # bytes, when every multiprocessor loads at once
_SPLIT_LINE_COST, _SPLIT_SECTOR_COST = 0.674, 0.619  # how much more a row costs that starts within one

# The halo kernel.
_CLOCK = 1490.0  # cycles, as they pass under load
_TAP_LATENCY, _POINTWISE_LATENCY, _TURN_TIME = 0.121, 0.166, 0.076
_HALO_STORE_TIME, _SINGLE_STORE_TIME, _BROKEN_RUN_TIME = 5.66e-5, 5.44e-5, 4.75e-5  # the second where not in vectors
_HALO_TILE_TIME = 0.51
_HALO_START = 1.43
_CLUSTER_START, _CLUSTER_STEP_TIME = 0.114, 0.02

# For the whole GPU, in bytes.
_MEMORY_RATE = 2.7e6
_SINGLE_LOAD_RATE = 1.37e6  # more, to pack planes that are no whole vectors
_PACK_LAUNCH, _PACK_RATE = 1.26, 1.24e6

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 32)


def count_work(g: Geometry, c: Config) -> tuple[int, float]:
    """The number of tiles, and the steps in the reduction of an average one."""
    layer = g.layer
    columns = layer.groups // c.merge * ceil_div(layer.filters * c.merge, c.filters)
    channels = packed_channels(g, c)
    if c.family == "hopper":
        box = choose_box(g, c.pixels)
        return count_boxes(g, box) * columns, live_taps(g, box) * ceil_div(channels, c.depth)
    return ceil_div(g.pixels, c.pixels) * columns, ceil_div(layer.phase_taps * channels, c.depth)


def with_splits(g: Geometry, c: Config, gpu: Gpu) -> Iterator[Config]:
    """`c`, and every split of it that still fits on the GPU in one wave."""
    yield c
    if c.swap or c.family == "halo":
        return
    tiles, steps = count_work(g, c)
    for splits in _SPLITS:
        if tiles * splits <= gpu.multiprocessors * c.resident and steps >= 3 * splits:
            yield replace(c, splits=splits)


def microseconds(g: Geometry, c: Config, gpu: Gpu) -> float:
    """The estimated time of the whole call. Infinite for a tile that does not fit."""
    layer = g.layer
    padded = packed_channels(g, c) != layer.channels * c.merge
    packed = g.input_bytes * (padded or not layer.x_last) + g.weight_bytes * (
        padded or not layer.w_last or layer.w_swapped
    )
    before = packing(packed) if packed and c.pack else 0
    if c.pack and not layer.x_last and prod(g.size) % 8:
        before += g.input_bytes / _SINGLE_LOAD_RATE
    if c.family == "halo":
        return before + _HALO_START + overlapped(_halo(g, c, gpu), memory_time(g))
    return before + _START + overlapped(_boxes(g, c, gpu), memory_time(g))


def memory_time(g: Geometry) -> float:
    """The time to move each tensor once. A stride longer than the kernel leaves input unread."""
    read = prod(min(1, taps / stride) for taps, stride in zip(g.layer.kernel, g.layer.input_stride, strict=True))
    return (g.input_bytes * read + g.weight_bytes + g.result_bytes) / _MEMORY_RATE


def packing(size: int) -> float:
    return _PACK_LAUNCH + size / _PACK_RATE


def overlapped(*times: float) -> float:
    """The time of things that run at once. Those that take about as long as the longest get in its way."""
    return float(sum(time**6 for time in times) ** (1 / 6))


def _crowding(items: int, gpu: Gpu) -> float:
    return _CROWDED_START * min(1, items / gpu.multiprocessors)


def _of_busiest(planes: float, waves: int) -> float:
    """The planes in a tile of the block that ends last, given those in an average tile."""
    return ceil(planes * waves) / waves


def _row_time(g: Geometry, c: Config, busy: float) -> float:
    """The mean time to load `c.depth` of a pixel's channels, while a share `busy` of the multiprocessors do so."""
    pitch, size = packed_channels(g, c) * g.item_bytes, c.depth * g.item_bytes
    issuing = _ROW_TIME + (pitch % size != 0) * _PARTIAL_ROW_TIME / ceil_div(pitch, size)
    misalignment = _SPLIT_LINE_COST * (1 - gcd(pitch, size) / size) + _SPLIT_SECTOR_COST * (pitch % 32 != 0)
    return max(issuing, busy * size / _SHARED_LOAD_RATE) * (1 + misalignment * (c.family != "gemm"))


def _boxes(g: Geometry, c: Config, gpu: Gpu) -> float:
    """The time of the hopper and gemm kernels, which load each tap's pixels anew."""
    tiles, steps = count_work(g, c)
    items, hopper = tiles * c.splits, c.family == "hopper"
    waves = ceil_div(items, gpu.multiprocessors)
    together = min(c.resident, waves)
    if hopper and g.layer.kernel[0] > 1:
        planes = max(1, live_along(g, 0, choose_box(g, c.pixels)[1]))
        steps *= _of_busiest(planes, waves) / planes
    narrow = hopper and g.layer.taps > 1 and choose_box(g, c.pixels)[3] == 1
    step = overlapped(
        c.pixels * c.filters * c.depth * g.item_bytes / _MMA_RATE,
        (c.pixels + c.filters) * _row_time(g, c, items / waves / gpu.multiprocessors) * _NARROW_BOX_COST**narrow,
        _LOAD_LATENCY / c.stages / together if hopper else _GEMM_STEP_LATENCY,
    ) * _TAIL_COST ** (c.filters.bit_count() > 1)
    singly = not g.layer.y_last and g.out[2] % g.vector != 0
    store = c.pixels * c.filters * (_STORE_TIME + singly * _SCATTER_TIME) + _TILE_TIME
    reduce = _REDUCE_LAUNCH + _REDUCE_TIME * c.splits * g.pixels * g.all_filters if c.splits > 1 else 0
    return waves * (steps / c.splits * step + store / _STORE_OVERLAP ** (together > 1)) + reduce + _crowding(items, gpu)


def _halo(g: Geometry, c: Config, gpu: Gpu) -> float:
    from ..planning.halo import schedule  # Gluon is loaded only where it runs

    if (found := schedule(g, c, gpu)) is None:
        return inf
    tile, patch, work, memory, blocks = found
    waves, clustered = ceil_div(work.items, blocks), c.cluster > 1
    planes = _of_busiest(max(1, live_along(g, 0, 1)), waves) if tile.skips_planes else g.layer.kernel[0]
    steps = planes * prod(g.layer.kernel[1:]) * work.chunks
    row = _row_time(g, c, work.items / waves / gpu.multiprocessors)
    patches = planes * work.chunks * patch.lines * patch.pitch * row / c.cluster
    weights = steps * c.filters * row
    step = overlapped(tile.tap_cycles / _CLOCK, _TAP_LATENCY if g.layer.taps > 1 else _POINTWISE_LATENCY)
    multiplying = steps * (step + clustered * _CLUSTER_STEP_TIME) + _TURN_TIME
    each_result = _HALO_STORE_TIME + (tile.vector == 1) * _SINGLE_STORE_TIME + patch.broken_runs(g) * _BROKEN_RUN_TIME
    store = c.pixels * c.filters * each_result + _HALO_TILE_TIME
    later = overlapped(multiplying, patches + (not memory.resident) * weights, (multiplying + store) / 2)
    start = clustered * _CLUSTER_START + _crowding(work.items, gpu)
    return start + overlapped(multiplying, patches + weights) + (waves - 1) * later + store
