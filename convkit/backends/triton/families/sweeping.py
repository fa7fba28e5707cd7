"""What the families on the rolling kernels share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar, Self

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped, summing_time
from ..kernels.rolling import rolling
from ..kernels.rolling_gradient import rolling_gradient
from ..planning.builder import Builder
from ..planning.geometry import Geometry, ceil_div, round_up
from ..planning.gradient import add_sum, split_size
from ..planning.launch import Launch
from ..planning.pieces import MAX_HEIGHT, cuts
from ..planning.sweep import WARP_FILTERS, Sweep, count_strips
from .family import Config

_STARTING_STEPS = 1.5  # the time to start on a piece
_MIN_LINES = 4  # to repay loading the weights


@dataclass(frozen=True)
class SweepCosts(Costs):
    """The constants of a rolling family's estimate. Work is the time that one warp occupies its multiprocessor."""

    start: float = 1.5
    product_work: float = 3e-4  # of a multiply-add
    load_work: float = 1e-3  # of one column
    contiguous_load_work: float = 1e-3  # more, for each sector that a thread has to itself
    weight_work: float = 2e-3  # of one tap, once in a block
    float32_cost: float = 1.3  # a factor
    lone_warp_cost: float = 6  # how much longer the work takes a warp that waits for nothing but itself
    step_latency: float = 0.2
    piece_latency: float = 0.5
    memory_cost: float = 1.1  # a factor


@dataclass(frozen=True)
class Sweeping(Config):
    costs: ClassVar[type[SweepCosts]]

    length: int  # columns in a strip
    height: int  # lines in a piece of it. The kernel is not compiled for it

    @classmethod
    @abstractmethod
    def menu(cls, g: Geometry) -> list[Self]:
        """The tiles that can run the call, best first. They are not yet cut into pieces."""

    @abstractmethod
    def sweep(self, g: Geometry) -> Sweep:
        """What the kernel is compiled for."""

    @abstractmethod
    def resident(self, g: Geometry, gpu: Gpu) -> int:
        """About how many of its blocks a multiprocessor holds."""

    def tallest(self, g: Geometry) -> int:
        """The most lines in a piece."""
        return MAX_HEIGHT

    @classmethod
    def best(cls, g: Geometry, gpu: Gpu) -> Self | None:
        return next((tile.with_cuts(g, gpu)[0] for tile in cls.menu(g)), None)

    @classmethod
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Self]:
        """The configs that the rule weighs against the general families: the candidates, and every cut of the first."""
        if g.out[1] < _MIN_LINES or not (candidates := cls.candidates(g, gpu)):
            return []
        return list(dict.fromkeys([*cls.menu(g)[0].with_cuts(g, gpu), *candidates]))

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Self]:
        return [cut for tile in cls.menu(g)[:3] for cut in tile.with_cuts(g, gpu)[:3]]

    def with_cuts(self, g: Geometry, gpu: Gpu) -> list[Self]:
        """The tile with each height of its pieces, best first."""
        t = self.sweep(g)
        stacks, sharers = self.count_blocks(g, t)
        capacity, start = self.resident(g, gpu) * gpu.multiprocessors, _STARTING_STEPS * t.lines_out
        tallest = self.tallest(g)
        found = cuts(
            g, stacks=stacks, sharers=sharers, capacity=capacity, halo=t.slots - 1, start=start, tallest=tallest
        )
        return [replace(self, **(cut._asdict() if g.gradient else {"height": cut.height})) for cut in found]

    def add_launches(self, b: Builder) -> None:
        g, t = b.g, self.sweep(b.g)
        args = g.arguments | {"height": self.height, "T": t}
        if not self.weight_gradient:
            blocks = prod(self.count_blocks(g, t)) * ceil_div(g.out[1], self.height)
            b.add(_spread(b, Launch(rolling, (blocks, 1), args | b.tensors, t.warps)))
            return
        partial = b.partial_sums(self.splits * split_size(g.layer))
        # On tensor cores, Triton pipelines the loads of the result's gradient only if the bias's sum reads them too.
        args |= {"x": b.x, "dy": b.w, "partial": partial, "BIAS": g.bias or t.stages > 1}
        b.add(_spread(b, Launch(rolling_gradient, (t.channel_blocks * t.parts, self.splits), args, t.warps)))
        add_sum(b, partial, self.splits, g.layer, taps_first=True)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        """Estimates the time: that of one warp alone for a small call, and that of all warps' work for a large one."""
        t, costs = self.sweep(g), self.costs.of(gpu)
        (stacks, sharers), each = self.count_blocks(g, t), ceil_div(g.out[1], self.height)
        blocks = sharers * (self.splits if g.gradient else stacks * each)
        pieces = ceil_div(stacks * each, self.splits) if g.gradient else 1  # of a block
        steps = self.height / t.lines_out + (t.slots - 1) * (each - 1) / each

        depth = t.depth // WARP_FILTERS if t.grouped else 1  # in products on tensor cores
        weights = t.vector * t.taps * depth
        each_column = costs.load_work + (not g.layer.x_last) * t.length / t.x_run * costs.contiguous_load_work
        products = weights * t.length / g.layer.output_stride[2]
        step_work = products * costs.product_work + (t.step_values * depth + t.length * t.lines_out) * each_column
        work = weights * costs.weight_work + pieces * steps * step_work
        if g.item_bytes == 4:
            work = work * costs.float32_cost

        on_busiest = ceil_div(blocks, gpu.multiprocessors)
        alone = pieces * (costs.piece_latency + steps * costs.step_latency) + work * costs.lone_warp_cost
        running = overlapped(ceil_div(on_busiest, self.resident(g, gpu)) * alone, on_busiest * t.warps * work)
        summing = summing_time(g, gpu, self.splits) if g.gradient else 0
        return costs.start + overlapped(running, memory_time(g, gpu) * costs.memory_cost) + summing

    def count_blocks(self, g: Geometry, t: Sweep) -> tuple[int, int]:
        """The stacks of pieces, and the blocks that share each piece."""
        if t.grouped or g.gradient:
            return ceil_div(count_strips(g, t.length), t.strips), t.channel_blocks * t.parts
        return ceil_div(count_strips(g, t.length) * g.all_filters // t.vector, t.strips), 1


def _spread(b: Builder, launch: Launch) -> Launch:
    """Spreads a launch of few blocks evenly. Many spread by themselves, and should leave shared memory to L1."""
    blocks = prod(launch.grid)
    few = launch.warps > 1 and blocks * launch.warps <= 8 * b.gpu.multiprocessors
    return replace(launch, min_shared_bytes=b.spreading(blocks)) if few else launch


def blocks_by_registers(registers: int, warps: int) -> int:
    """Returns how many blocks fit in a multiprocessor's registers. Each quarter of it has 512 for each lane."""
    return 4 * (512 // round_up(registers, 8)) // warps


def filter_parts(g: Geometry) -> list[tuple[int, int]]:
    """The planes and lines that one sweep of a weight's gradient may cover, the most first."""
    planes, lines, _ = g.layer.kernel
    return list(dict.fromkeys([(planes, lines), *((1, ceil_div(lines, parts)) for parts in range(1, lines + 1))]))
