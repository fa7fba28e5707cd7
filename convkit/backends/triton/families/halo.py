"""Large dense layers on sm_90, of stride 1 or transposed, from one patch of the input for all taps."""

from dataclasses import dataclass, replace
from math import inf, prod

from ...access import Border
from ..config import Gpu
from ..heuristics.estimate import memory_time, overlapped
from ..planning.boxes import live_along
from ..planning.builder import Builder, takes_moments_by_tile
from ..planning.geometry import Geometry, ceil_div, one_phase, power_of_two, round_up
from .dense import Dense, crowding, planes_of_busiest
from .family import Config

# pixels, filters, swap
TILES = [
    *[(64, filters, False) for filters in (32, 64, 128)],
    *[(128, filters, False) for filters in (8, 16, 32, 96, 128, 160, 192)],
    (192, 128, False),
    *[(256, filters, False) for filters in (8, 16, 32, 48, 64, 96)],
    *[(512, filters, False) for filters in (16, 32)],
    *[(pixels, 64, True) for pixels in (128, 192, 208, 224, 256)],
]
_UNCACHED_BYTES = 8e6

# Fitted as in dense.py. Times are in microseconds.
_CLOCK = 1490.0  # cycles, as they pass under load
_TAP_LATENCY, _POINTWISE_LATENCY, _TURN_TIME = 0.121, 0.166, 0.076
_STORE_TIME, _SINGLE_STORE_TIME, _BROKEN_RUN_TIME = 5.66e-5, 5.44e-5, 4.75e-5  # the second where not in vectors
_TILE_TIME = 0.51
_START = 1.43
_CLUSTER_START, _CLUSTER_STEP_TIME = 0.114, 0.02
# Preparing a patch: each time; for each value; and more for each of its instructions.
_PATCH_TIME, _VALUE_TIME, _INSTRUCTION_TIME = 0.2, 1e-5, 1.8e-5
_BORDER_TIME = 0.3
_PREPARED_COST = 1.09  # the wgmmas wait for shared memory more often
# A larger tile, or a wider wgmma, does not fit in the registers that a third warpgroup leaves.
_MAX_PREPARED_SUMS, _MAX_PREPARED_COLUMNS = 128 * 128, 192


@dataclass(frozen=True)
class Halo(Dense):
    name = "halo"
    ranked = True

    swap: bool = False  # filters are the MMA's rows, and pixels its columns
    cluster: int = 1  # blocks that share their patches
    runs_prologue: bool = False

    @staticmethod
    def takes(g: Geometry, gpu: Gpu) -> bool:
        """A dilated or very wide kernel has a halo so large that loading each tap's pixels anew is better."""
        if g.layer.phases > 1 and not _has_even_phases(g):
            return False
        layer = one_phase(g).layer
        lines, columns = ((layer.kernel[axis] - 1) * layer.dilation[axis] for axis in (1, 2))
        patch = (16 + lines) * (8 + columns) if layer.rank > 1 else 128 + columns  # for 128 pixels
        compact = patch <= 128 * min(3, layer.kernel[1] * layer.kernel[2])
        return gpu.is_hopper and g.on_tensor_cores and layer.groups == 1 and max(layer.stride) == 1 and compact

    @staticmethod
    def can_prepare(g: Geometry) -> bool:
        """Whether its patches can have a border filled in, or a prologue run on them."""
        return g.item_bytes == 2 and g.layer.x_last and g.layer.channels % 8 == 0 and not g.history

    def prepares(self, g: Geometry) -> bool:
        return self.runs_prologue or g.border is not Border.CONSTANT

    def variants(self, g: Geometry) -> list["Halo"]:
        """The ways in which this tile can run a call that may have a prologue, a border or a history."""
        layer, single = g.layer, replace(self, cluster=1)
        if g.history and (g.prologue.steps or layer.channels % g.vector or layer.transposed):
            return []
        if g.epilogue.spans_channels and self.filters < layer.filters:
            return []
        columns = self.pixels if self.swap else self.filters
        fits = (
            self.can_prepare(g)
            and self.pixels * self.filters <= _MAX_PREPARED_SUMS
            and columns <= _MAX_PREPARED_COLUMNS
        )
        found = [self] if g.border is Border.CONSTANT else [single] if fits and not layer.transposed else []
        if found and fits and g.prologue.steps and not (g.prologue.tensors or g.prologue.spans_pixels or g.keeps):
            found.append(replace(single, runs_prologue=True))
        return found

    @classmethod
    def tile(cls, g: Geometry, pixels: int, filters: int, swap: bool = False) -> "Halo":
        """The config of this size. Short rows waste less on channels that do not exist, but cost more for each."""
        row_bytes = g.layer.channels * g.item_bytes
        costs = {128: 1, 64: 1.06, 32: 1.45} if g.layer.taps > 1 else {power_of_two(row_bytes, 32, 128): 1}
        step_bytes = min(costs, key=lambda size: round_up(row_bytes, size) * costs[size])
        depth = step_bytes // g.item_bytes
        return cls(pixels, filters, depth, swap, cluster=2 if _multicast_pays(g, filters, depth) else 1)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        if not cls.takes(g, gpu) or g.layer.channels < 8:
            return []
        return [cls.tile(g, *size) for size in TILES if size[1] < 2 * max(g.layer.filters, 8)]

    def add_launches(self, b: Builder) -> None:
        from ..planning.halo import add_halo  # Gluon is loaded only where it runs

        add_halo(b, self)

    def takes_statistics(self, g: Geometry) -> bool:
        return takes_moments_by_tile(g)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        return self.packing_time(g) + _START + overlapped(self._running_time(g, gpu), memory_time(g))

    def _running_time(self, g: Geometry, gpu: Gpu) -> float:
        from ..planning.halo import schedule

        if (found := schedule(g, self, gpu)) is None:
            return inf
        g, (tile, patch, work, memory, blocks) = one_phase(g), found
        waves, clustered = ceil_div(work.items, blocks), self.cluster > 1
        planes = planes_of_busiest(max(1, live_along(g, 0, 1)), waves) if tile.skips_planes else g.layer.kernel[0]
        steps = planes * prod(g.layer.kernel[1:]) * work.chunks
        row = self.row_time(g, work.items / waves / gpu.multiprocessors)
        patches = planes * work.chunks * patch.lines * patch.pitch * row / self.cluster
        weights = steps * self.filters * row
        step = overlapped(tile.tap_cycles / _CLOCK, _TAP_LATENCY if g.layer.taps > 1 else _POINTWISE_LATENCY)
        multiplying = steps * (step + clustered * _CLUSTER_STEP_TIME) + _TURN_TIME
        each_result = _STORE_TIME + (tile.vector == 1) * _SINGLE_STORE_TIME + patch.broken_runs(g) * _BROKEN_RUN_TIME
        store = self.pixels * self.filters * each_result + _TILE_TIME
        start = clustered * _CLUSTER_START + crowding(work.items, gpu)
        if tile.prepares:
            each_patch = self._preparing_time(g, patch.lines * patch.pitch * self.depth)
            multiplying = overlapped(multiplying * _PREPARED_COST, planes * work.chunks * each_patch)
            start += each_patch
        later = overlapped(multiplying, patches + (not memory.resident) * weights, (multiplying + store) / 2)
        return start + overlapped(multiplying, patches + weights) + (waves - 1) * later + store

    def _preparing_time(self, g: Geometry, values: int) -> float:
        steps = (
            round_up(values, 2048) * (_VALUE_TIME + g.prologue.cost * _INSTRUCTION_TIME) if self.runs_prologue else 0
        )
        return _PATCH_TIME + steps + (g.border is not Border.CONSTANT) * _BORDER_TIME


def _has_even_phases(g: Geometry) -> bool:
    """Whether all phases of a strided transposed layer have as many taps, and store whole rows of filters."""
    layer = g.layer
    even = all(taps % stride == 0 for taps, stride in zip(layer.kernel, layer.stride, strict=True))
    return even and layer.stride[0] == 1 and max(layer.dilation) == 1 and layer.y_last and layer.phase_taps > 1


def _multicast_pays(g: Geometry, filters: int, depth: int) -> bool:
    """Whether sharing the input is worth two blocks keeping in step.

    It is in a pointwise layer whose rows straddle cache lines, or whose input then comes from memory just once.
    """
    layer, tiles = g.layer, ceil_div(g.layer.filters, filters)
    heavy = layer.channels % depth != 0 or (tiles == 2 and g.input_bytes > _UNCACHED_BYTES)
    return layer.taps == 1 and tiles % 2 == 0 and layer.channels > 2 * depth and heavy
