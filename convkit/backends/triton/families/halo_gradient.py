"""The gradient of a dense half-precision weight on sm_90, from one patch of the input for several taps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped, packing, single_inputs
from ..planning.boxes import MAX_STRIDE
from ..planning.builder import Builder, scratch_limit
from ..planning.geometry import Geometry, ceil_div, round_up
from ..planning.gradient import split_size
from ..planning.gradient_boxes import CHANNELS, FILTERS
from .family import Config

_MAX_PARTIAL_BYTES = 56e6


@dataclass(frozen=True)
class HaloGradientCosts(Costs):
    start: float = 1.5
    clock: float = 1700  # cycles of the tensor cores
    shared_clock: float = 1800  # cycles of shared memory
    load_rate: float = 9e4  # bytes of a multiprocessor, when all load at once
    row_time: float = 5e-4  # TMA's, for a row of a box
    partial_row_time: float = 1e-3  # more, if the channels end within the row
    step_latency: float = 0.02
    box_latency: float = 0.3
    block_time: float = 0.5  # for each block after the first on a multiprocessor
    store_time: float = 5e-5  # for each result of a block
    scatter_time: float = 1e-3  # instead, for a contiguous weight, which is stored singly
    sum_start: float = 3
    sum_time: float = 2e-6  # for each partial sum
    split_time: float = 0.01  # for each split, however few sums it has
    sum_scatter_time: float = 4e-6  # for each value of a contiguous weight

    def of_row(self, channels: int, depth: int) -> float:
        return self.row_time + (channels % depth != 0) * self.partial_row_time / ceil_div(channels, depth)


@dataclass(frozen=True)
class HaloGradient(Config):
    name = "halo_gradient"
    weight_gradient = True

    pixels: int  # the most in a box
    filters: int
    chunk: int  # channels that one wgmma atom takes
    chunks: int = 1  # in a tile
    stages: int = 4
    splits: int = 1

    @classmethod
    def menu(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        """The tiles that suit the layer."""
        layer = g.layer
        strides_fit = max(layer.stride) <= MAX_STRIDE and 1 in (layer.stride[2], layer.dilation[2], layer.kernel[2])
        if not (gpu.is_hopper and g.item_bytes == 2 and layer.groups == 1 and layer.channels % 8 == 0 and strides_fit):
            return []
        widths = [64, 32] if layer.channels > 32 else [32] if layer.channels > 16 else [16]
        # Filters, and chunks of channels. A kernel with lines and columns fills the warpgroups with taps alone.
        _, lines, columns = layer.kernel
        if lines > 1 and columns > 1:
            sides = [(64, 1)]
        elif lines == columns == 1:
            sides, widths = [(64, 1), (64, 2), (128, 1), (128, 2), (128, 4)], widths[:1]
        elif lines == 1 and layer.stride[2] > 1:
            sides, widths = [(64, 1), (64, 2)], widths[:1]
        else:
            sides = [(64, 1), (64, 2), (128, 1)]
        return [
            cls(128, filters, chunk, chunks)
            for chunk in widths
            for filters, chunks in sides
            if filters - 64 < layer.filters and (chunks == 1 or chunks // 2 * chunk < layer.channels)
        ]

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        configs = (c for tile in cls.menu(g, gpu) for c in tile.with_splits(g, gpu))
        return sorted(configs, key=lambda c: c.microseconds(g, gpu))[:6]

    def with_splits(self, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        """Yields the tile unsplit, and split to fill part of the GPU or all of it.

        Yields nothing if it does not fit.
        """
        from ..planning.halo_gradient import arrange  # Gluon is loaded only where it runs

        room = min(_MAX_PARTIAL_BYTES, scratch_limit(g) - sum(_packed_bytes(g)) - 1024)
        if room > 0 and (found := arrange(g, self, gpu)):
            d, _, box = found
            most = min(box.count(g), int(room) // (4 * split_size(g.layer)))
            filling = (int(gpu.multiprocessors * n) // prod(d.tiles(g.layer)) for n in (0, 0.25, 0.5, 1, 2, 3, 4, 5))
            yield from (replace(self, splits=splits) for splits in dict.fromkeys(max(1, min(most, n)) for n in filling))

    def add_launches(self, b: Builder) -> None:
        from ..planning.halo_gradient import add_halo_gradient

        add_halo_gradient(b, self)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        from ..planning.halo_gradient import arrange

        layer, splits, found = g.layer, self.splits, arrange(g, self, gpu)
        assert found
        costs = HaloGradientCosts.of(gpu)
        d, _, box = found
        items, weights = prod(d.tiles(layer)) * splits, layer.filters * layer.reduction
        waves = ceil_div(items, gpu.multiprocessors)
        columns, row_length = d.atoms * d.chunk, round_up(layer.filters, g.vector)
        # Shared memory passes 128 bytes a cycle, for the operands of wgmma and for what TMA writes.
        steps = box.pixels / 16
        passing = steps * d.groups * (16 + columns / 4) + box.stage_bytes(d) / 128
        cycles = steps * d.groups * columns / 2
        multiplying = overlapped(cycles / costs.clock, passing / costs.shared_clock, steps * costs.step_latency)
        dy_rows = box.pixels * d.extent[FILTERS] / 64
        x_rows = box.patch_rows * box.phases * d.extent[CHANNELS] / d.chunk
        loading = dy_rows * costs.of_row(row_length, 64) + x_rows * costs.of_row(layer.channels, d.chunk)
        sharing = box.stage_bytes(d) * items / waves / gpu.multiprocessors / costs.load_rate
        summing = ceil_div(box.count(g), splits) * overlapped(multiplying, loading, sharing, costs.box_latency)
        scattered = not layer.w_last
        store = 64 * d.groups * columns * (costs.scatter_time if scattered and splits == 1 else costs.store_time)
        each_weight = splits * costs.sum_time + scattered * costs.sum_scatter_time
        adding = costs.sum_start + splits * costs.split_time + weights * each_weight if splits > 1 else 0

        moving = overlapped(waves * summing, memory_time(g, gpu))
        loads_singly = single_inputs(g) > 0
        packed = sum(packing(size, gpu, size // g.item_bytes if loads_singly else 0) for size in _packed_bytes(g))
        return packed + costs.start + moving + waves * store + (waves - 1) * costs.block_time + adding


def _packed_bytes(g: Geometry) -> list[int]:
    """The size of each tensor that must first be made channels-last, with rows of whole vectors."""
    layer, row_length = g.layer, round_up(g.layer.filters, g.vector)
    sizes = [] if layer.x_last else [g.input_bytes]
    if not layer.y_last or row_length > layer.filters:
        sizes.append(2 * g.pixels * row_length)
    return sizes
