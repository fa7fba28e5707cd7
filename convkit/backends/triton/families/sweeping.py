"""What the families on the rolling kernels share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from ..config import Gpu
from ..kernels.rolling import rolling
from ..kernels.rolling_gradient import rolling_gradient
from ..planning.builder import Builder
from ..planning.geometry import Geometry, ceil_div, round_up
from ..planning.gradient import add_sum, split_size
from ..planning.launch import Launch
from ..planning.pieces import MAX_HEIGHT, cuts
from ..planning.sweep import Sweep, count_strips
from .family import Config

_STARTING_STEPS = 1.5  # the time to start on a piece


@dataclass(frozen=True)
class Sweeping(Config):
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
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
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
