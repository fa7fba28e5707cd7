"""The configs of the halo gradient kernel that suit a layer, and a model of their time."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from ..config import Config, Gpu
from ..planning.boxes import MAX_STRIDE
from ..planning.builder import scratch_limit
from ..planning.geometry import Geometry, ceil_div, round_up
from ..planning.gradient import split_size
from ..planning.gradient_boxes import CHANNELS, FILTERS
from ..planning.halo_gradient import arrange
from .estimate import memory_time, overlapped, packing

# Fitted to H100 timings of about 150 layers. Times are in microseconds, and rates are for each.
_CLOCK, _SHARED_CLOCK = 1650.0, 1810.0  # cycles of the tensor cores, and of shared memory
_SHARED_LOAD_RATE = 8.62e4  # bytes of a multiprocessor, when all load at once
_ROW_TIME, _PARTIAL_ROW_TIME = 5.42e-4, 1.14e-3  # TMA's, for a row of a box; more if the channels end within it
_START, _STEP_LATENCY, _BOX_LATENCY = 1.41, 0.0195, 0.334
_STORE_TIME, _SCATTER_TIME = 4.78e-5, 9e-4  # for each result of a block; a contiguous weight is stored singly
_SUM_LAUNCH, _SUM_TIME, _SUM_SCATTER_TIME = 3.04, 1.93e-6, 3.73e-6  # the last two for each partial sum, and each weight

_MAX_PARTIAL_BYTES = 56e6


def configs(g: Geometry, gpu: Gpu) -> Iterator[Config]:
    """Each tile unsplit, and split to fill a part of the GPU or all of it several times."""
    room = min(_MAX_PARTIAL_BYTES, scratch_limit(g) - sum(_packed_bytes(g)) - 1024)
    for c in _tiles(g, gpu) if room > 0 else []:
        if found := arrange(g, c, gpu):
            d, _, box = found
            most = min(box.count(g), int(room) // (4 * split_size(g.layer)))
            filling = (int(gpu.multiprocessors * n) // prod(d.tiles(g.layer)) for n in (0, 0.25, 0.5, 1, 2, 3, 4, 5))
            yield from (replace(c, splits=splits) for splits in dict.fromkeys(max(1, min(most, n)) for n in filling))


def _tiles(g: Geometry, gpu: Gpu) -> list[Config]:
    layer = g.layer
    strides_fit = max(layer.stride) <= MAX_STRIDE and 1 in (layer.stride[2], layer.dilation[2], layer.kernel[2])
    if not (gpu.is_hopper and g.item_bytes == 2 and layer.groups == 1 and layer.channels % 8 == 0 and strides_fit):
        return []
    chunks = [64, 32] if layer.channels > 32 else [32] if layer.channels > 16 else [16]
    # Filters, and chunks of channels. A kernel with lines and columns fills the warpgroups with taps alone.
    _, lines, columns = layer.kernel
    if lines > 1 and columns > 1:
        sides = [(64, 1)]
    elif lines == columns == 1:
        sides, chunks = [(64, 1), (64, 2), (128, 1), (128, 2), (128, 4)], chunks[:1]
    elif lines == 1 and layer.stride[2] > 1:
        sides, chunks = [(64, 1), (64, 2)], chunks[:1]
    else:
        sides = [(64, 1), (64, 2), (128, 1)]
    return [
        Config("halo_gradient", 128, filters, chunk, stages=4, merge=merge)
        for chunk in chunks
        for filters, merge in sides
        if filters - 64 < layer.filters and (merge == 1 or merge // 2 * chunk < layer.channels)
    ]


def microseconds(g: Geometry, c: Config, gpu: Gpu) -> float:
    """The estimated time of the whole call."""
    layer, found = g.layer, arrange(g, c, gpu)
    assert found
    d, _, box = found
    items, weights = prod(d.tiles(layer)) * c.splits, layer.filters * layer.reduction
    waves = ceil_div(items, gpu.multiprocessors)
    columns, row_length = d.atoms * d.chunk, round_up(layer.filters, g.vector)
    # Shared memory passes 128 bytes a cycle, for the operands of wgmma and for what TMA writes.
    steps = box.pixels / 16
    passing = steps * d.groups * (16 + columns / 4) + box.stage_bytes(d) / 128
    multiplying = overlapped(steps * d.groups * columns / 2 / _CLOCK, passing / _SHARED_CLOCK, steps * _STEP_LATENCY)
    loading = box.pixels * d.extent[FILTERS] / 64 * _row_time(row_length, 64)
    loading += box.patch_rows * box.phases * d.extent[CHANNELS] / d.chunk * _row_time(layer.channels, d.chunk)
    sharing = box.stage_bytes(d) * items / waves / gpu.multiprocessors / _SHARED_LOAD_RATE
    summing = ceil_div(box.count(g), c.splits) * overlapped(multiplying, loading, sharing, _BOX_LATENCY)
    scattered = not layer.w_last
    store = 64 * d.groups * columns * (_SCATTER_TIME if scattered and c.splits == 1 else _STORE_TIME)
    adding = _SUM_LAUNCH + weights * (c.splits * _SUM_TIME + scattered * _SUM_SCATTER_TIME) if c.splits > 1 else 0

    moving = overlapped(waves * summing, memory_time(g))
    return sum(map(packing, _packed_bytes(g))) + _START + moving + waves * store + adding


def _packed_bytes(g: Geometry) -> list[int]:
    """The size of each tensor that must first be made channels-last, with rows of whole vectors."""
    layer, row_length = g.layer, round_up(g.layer.filters, g.vector)
    dy_misfits = not layer.y_last or row_length > layer.filters
    return [g.input_bytes] * (not layer.x_last) + [2 * g.pixels * row_length] * dy_misfits


def _row_time(channels: int, depth: int) -> float:
    return _ROW_TIME + (channels % depth != 0) * _PARTIAL_ROW_TIME / ceil_div(channels, depth)
