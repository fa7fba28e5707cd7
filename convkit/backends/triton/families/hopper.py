"""The implicit GEMM for sm_90, which loads a box of the input for each tap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from ..config import Gpu
from ..heuristics.estimate import memory_time, overlapped
from ..planning.boxes import MAX_STRIDE, choose_box, count_boxes, live_along, live_taps
from ..planning.builder import Builder, is_prefetched, packed_channels, takes_moments_by_tile
from ..planning.geometry import Geometry, ceil_div, power_of_two
from .dense import Dense, DenseCosts, add_reduce, planes_of_busiest, start_time
from .family import Config

# pixels, filters, swap
TILES = [
    *[(64, filters, False) for filters in (16, 32, 64, 128)],
    *[(128, filters, False) for filters in (32, 64, 96, 128, 160, 192, 256, 320)],
    *[(256, filters, False) for filters in (16, 64, 128, 160)],
    (32, 64, True),
    (128, 64, True),
    (256, 128, True),
]
_CACHED_BYTES = 25e6


@dataclass(frozen=True)
class HopperCosts(DenseCosts):
    load_latency: float = 1  # which the stages of a ring share
    issue_time: float = 0.13  # the least that one warp takes to start a step's loads
    cold_latency: float = 0.5  # more, for a weight that is too large to prefetch
    short_run_time: float = 1e-4  # for each run of a contiguous result that is shorter than a sector
    uncached_run_time: float = 1e-4  # more, where the result is larger than the L2 cache
    store_overlap: float = 1.2  # how much of the store a second resident block hides
    tail_cost: float = 1.1  # a factor, for a second accumulator
    narrow_box_cost: float = 1.3  # a factor, for a box one pixel wide


@dataclass(frozen=True)
class Hopper(Dense):
    name = "hopper"
    ranked = True

    warps: int = 4
    stages: int = 1
    splits: int = 1
    swap: bool = False  # filters are the MMA's rows, and pixels its columns
    resident: int = 1  # blocks on each multiprocessor

    @staticmethod
    def takes(g: Geometry, gpu: Gpu) -> bool:
        layer = g.layer
        # A step must not reach into the next group's channels, since 0 × NaN is NaN.
        whole_steps = layer.groups == 1 or layer.channels * g.item_bytes % 32 == 0
        simple_phases = all(1 in pair for pair in zip(layer.output_stride, layer.dilation, strict=True))
        strides_fit = max(layer.input_stride) <= MAX_STRIDE and simple_phases
        return gpu.is_hopper and g.on_tensor_cores and strides_fit and whole_steps

    @classmethod
    def tile(cls, g: Geometry, gpu: Gpu, pixels: int, filters: int, swap: bool = False) -> "Hopper":
        """The config of this size.

        Small tiles run two to a multiprocessor, so that one multiplies while the other stores.
        """
        row_bytes = g.layer.channels * g.item_bytes
        step_bytes = min(128, row_bytes & -row_bytes) if g.layer.groups > 1 else power_of_two(row_bytes, 32, 128)
        warps, resident = (4, 2) if pixels * filters < 128 * 128 and pixels <= 128 else (8, 1)
        # The layout change before the store goes through shared memory too, and the system keeps 1 KB a block.
        epilogue = 2048 * warps * (g.item_bytes // 2) ** (2 if swap else 1) if resident == 1 else 16384
        room = (gpu.shared_bytes + 1024) // resident - 2048 - epilogue
        stages = min(8, room // ((pixels + filters) * step_bytes))
        return cls(pixels, filters, step_bytes // g.item_bytes, warps, stages, swap=swap, resident=resident)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        if not cls.takes(g, gpu) or g.layer.channels < 8:
            return []
        return [cls.tile(g, gpu, *size) for size in TILES if size[1] < 2 * max(g.layer.filters, 16)]

    def add_launches(self, b: Builder) -> None:
        from ..planning.hopper import hopper_launch  # Gluon is loaded only where it runs

        split = self.splits > 1
        b.pack(self.operands)
        partial = b.partial_sums(self.splits * b.g.pixels * b.g.all_filters if split else 0)
        launch = hopper_launch(b, self, partial)
        if b.launches and launch.grid[0] <= b.gpu.multiprocessors:
            launch = replace(launch, min_shared_bytes=b.spreading(launch.grid[0]))
        b.add(launch)
        if split:
            add_reduce(b, partial, self.splits)

    def takes_statistics(self, g: Geometry) -> bool:
        return takes_moments_by_tile(g) and self.splits == 1 and choose_box(g, self.pixels)[0] == 1

    def with_splits(self, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        if self.swap:
            return super().with_splits(g, gpu)
        return self.splits_in_one_wave(*self._count_work(g), gpu.multiprocessors * self.resident)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, (tiles, steps), box = HopperCosts.of(gpu), self._count_work(g), choose_box(g, self.pixels)
        items = tiles * self.splits
        waves = ceil_div(items, gpu.multiprocessors)
        together = min(self.resident, waves)
        if g.layer.kernel[0] > 1:
            planes = max(1, live_along(g, 0, box[1]))
            steps *= planes_of_busiest(planes, waves) / planes
        if g.layer.phases > 1:  # the phase with the most taps ends last
            steps *= 1 + (g.layer.phase_taps * g.layer.phases / g.layer.taps - 1) / waves
        loading = (self.pixels + self.filters) * self.row_time(g, costs, items / waves / gpu.multiprocessors)
        if g.layer.taps > 1 and box[3] == 1:
            loading = loading * costs.narrow_box_cost
        latency = costs.load_latency + (not is_prefetched(g, min(items, gpu.multiprocessors))) * costs.cold_latency
        waiting = overlapped(costs.issue_time, latency / self.stages) / together
        step = overlapped(self.multiplying_time(g, costs), loading, waiting)
        if self.filters.bit_count() > 1:
            step = step * costs.tail_cost
        store = self.store_time(g, costs) / (costs.store_overlap if together > 1 else 1)
        run = box[3] if g.layer.output_stride[2] == 1 else 1
        if not g.layer.y_last and self.splits == 1 and run * g.item_bytes < 32:
            each_run = costs.short_run_time + (g.result_bytes > _CACHED_BYTES) * costs.uncached_run_time
            store = store + self.live_results(g) / run * each_run
        running = waves * ((ceil(steps / self.splits) if self.splits > 1 else steps) * step + store) + self.reduce_time(
            g, costs
        )
        return self.packing_time(g, gpu) + start_time(items, gpu, costs) + overlapped(running, memory_time(g, gpu))

    def _count_work(self, g: Geometry) -> tuple[int, float]:
        """The number of tiles, and the steps in the reduction of an average one."""
        box, columns = choose_box(g, self.pixels), g.layer.groups * ceil_div(g.layer.filters, self.filters)
        chunks = ceil_div(packed_channels(g, self.operands), self.depth)
        return count_boxes(g, box) * columns, live_taps(g, box) * chunks
