"""A model of a tile's time, to compare tiles without running them.

The constants are a least-squares fit to H100 timings of the Hopper kernel on about 100 layers.
"""

from collections.abc import Iterator
from dataclasses import replace

from ..config import Config, Gpu
from ..planning.boxes import choose_box, count_boxes, live_taps
from ..planning.builder import packed_channels
from ..planning.geometry import Geometry, ceil_div

# Rates are for each microsecond and multiprocessor, and times are in microseconds.
_MMA_RATE = 7.6e6  # pixels × filters × bytes of depth
_LOAD_RATE = 1.17e5  # bytes
_SHARED_LOAD_RATE = 7.4e4  # bytes, when every multiprocessor loads at once
_STEP_LATENCY = 0.125
_STORE_TIME = 9.4e-5  # for each result
_TILE_TIME = 0.21
_STORE_OVERLAP = 1.6  # how much of the store a second resident block hides
_REDUCE_LAUNCH = 2.0
_REDUCE_TIME = 1.8e-6  # for each partial sum

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 32)


def count_work(g: Geometry, c: Config) -> tuple[int, float]:
    """The number of tiles, and the steps in the reduction of one."""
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
    tiles, steps = count_work(g, c)
    for splits in _SPLITS:
        if tiles * splits <= gpu.multiprocessors * c.resident and steps >= 3 * splits and not c.swap:
            yield replace(c, splits=splits)


def microseconds(g: Geometry, c: Config, gpu: Gpu) -> float:
    """Leaves out what is the same for every tile, such as the launch and the packing."""
    tiles, steps = count_work(g, c)
    items = tiles * c.splits
    waves = ceil_div(items, gpu.multiprocessors)
    together = min(c.resident, waves)
    busy = items / waves / gpu.multiprocessors
    step_bytes = c.depth * g.item_bytes
    loaded = (c.pixels + c.filters) * step_bytes
    step = max(
        c.pixels * c.filters * step_bytes / _MMA_RATE,
        loaded / _LOAD_RATE,
        loaded * busy / _SHARED_LOAD_RATE,
        _STEP_LATENCY / together,
    )
    store = (c.pixels * c.filters * _STORE_TIME + _TILE_TIME) / (_STORE_OVERLAP if together > 1 else 1)
    reduce = _REDUCE_LAUNCH + _REDUCE_TIME * c.splits * g.pixels * g.all_filters if c.splits > 1 else 0
    return waves * (steps / c.splits * step + store) + reduce
