"""Large dense layers on sm_90, of stride 1 or transposed, from one patch of the input for all taps."""

from dataclasses import dataclass, replace
from math import inf, prod
from typing import TYPE_CHECKING

from ...access import Border
from ..config import Gpu
from ..heuristics.estimate import memory_time, overlapped
from ..planning.boxes import live_along
from ..planning.builder import Builder, takes_moments_by_tile
from ..planning.geometry import Geometry, ceil_div, one_phase, power_of_two, round_up
from .dense import Dense, DenseCosts, planes_of_busiest, start_time
from .family import Config

if TYPE_CHECKING:
    from ..planning.halo import Schedule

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

# A larger tile, or a wider wgmma, does not fit in the registers that a third warpgroup leaves.
_MAX_PREPARED_SUMS, _MAX_PREPARED_COLUMNS = 128 * 128, 192


@dataclass(frozen=True)
class HaloCosts(DenseCosts):
    clock: float = 1500  # cycles, as they pass under load
    tap_latency: float = 0.1
    pointwise_latency: float = 0.2
    turn_time: float = 0.1
    broken_run_time: float = 5e-5  # more, for each result
    cluster_start: float = 0.1
    cluster_step_time: float = 0.02
    # Preparing a patch.
    patch_time: float = 0.2
    value_time: float = 1e-5
    instruction_time: float = 2e-5  # more, for each instruction on each value
    border_time: float = 0.3
    prepared_cost: float = 1.1  # a factor: the wgmmas wait for shared memory more often


@dataclass(frozen=True)
class Halo(Dense):
    name = "halo"
    ranked = True

    swap: bool = False  # filters are the MMA's rows, and pixels its columns
    cluster: int = 1  # blocks that share their patches
    runs_prologue: bool = False

    @staticmethod
    def takes(g: Geometry, gpu: Gpu) -> bool:
        """Whether the kernel suits the layer. With a dilated or very wide filter, the halo costs more than it saves."""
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
        from ..planning.halo import schedule

        if (found := schedule(g, self, gpu)) is None:
            return inf
        costs = HaloCosts.of(gpu)
        start = start_time(found.work.items, gpu, costs) + (self.cluster > 1) * costs.cluster_start
        running = self._running_time(one_phase(g), gpu, found)
        return self.packing_time(g, gpu) + start + overlapped(running, memory_time(g, gpu))

    def _running_time(self, g: Geometry, gpu: Gpu, schedule: "Schedule") -> float:
        costs, (tile, patch, work, memory, blocks) = HaloCosts.of(gpu), schedule
        waves = ceil_div(work.items, blocks)
        planes = planes_of_busiest(max(1, live_along(g, 0, 1)), waves) if tile.skips_planes else g.layer.kernel[0]
        steps = planes * prod(g.layer.kernel[1:]) * work.chunks
        row = self.row_time(g, costs, work.items / waves / gpu.multiprocessors)
        patches = planes * work.chunks * patch.lines * patch.pitch * row / self.cluster
        weights = steps * self.filters * row
        latency = costs.tap_latency if g.layer.taps > 1 else costs.pointwise_latency
        step = overlapped(tile.tap_cycles / costs.clock, latency) + (self.cluster > 1) * costs.cluster_step_time
        multiplying = steps * step + costs.turn_time
        broken_runs = self.pixels * self.filters * patch.broken_runs(g) * costs.broken_run_time
        store = self.store_time(g, costs, singly=tile.vector == 1) + broken_runs
        each_patch = 0.0
        if tile.prepares:
            each_patch = self._preparing_time(g, costs, patch.lines * patch.pitch * self.depth)
            multiplying = overlapped(multiplying * costs.prepared_cost, planes * work.chunks * each_patch)
        first = each_patch + overlapped(multiplying, patches + weights)
        later = overlapped(multiplying, patches + (not memory.resident) * weights, (multiplying + store) / 2)
        return first + (waves - 1) * later + store

    def _preparing_time(self, g: Geometry, costs: HaloCosts, values: int) -> float:
        steps = round_up(values, 2048) * (costs.value_time + g.prologue.cost * costs.instruction_time)
        return costs.patch_time + self.runs_prologue * steps + (g.border is not Border.CONSTANT) * costs.border_time


def _has_even_phases(g: Geometry) -> bool:
    """Whether all phases of a strided transposed layer have as many taps, and store whole rows of filters."""
    layer = g.layer
    even = all(taps % stride == 0 for taps, stride in zip(layer.kernel, layer.stride, strict=True))
    return even and layer.stride[0] == 1 and max(layer.dilation) == 1 and layer.y_last and layer.phase_taps > 1


def _multicast_pays(g: Geometry, filters: int, depth: int) -> bool:
    """Whether two blocks should share their input by multicast, although they must then keep in step.

    That pays in a pointwise layer whose rows straddle cache lines, or whose input is then read from memory only once.
    """
    layer, tiles = g.layer, ceil_div(g.layer.filters, filters)
    heavy = layer.channels % depth != 0 or (tiles == 2 and g.input_bytes > _UNCACHED_BYTES)
    return layer.taps == 1 and tiles % 2 == 0 and layer.channels > 2 * depth and heavy
