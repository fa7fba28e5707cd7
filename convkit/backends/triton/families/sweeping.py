"""What the families on the rolling kernels share: how a call is cut into pieces, and its launches."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from ..config import Gpu
from ..heuristics.estimate import START, memory_time, overlapped
from ..kernels.rolling import rolling
from ..kernels.rolling_gradient import rolling_gradient
from ..planning.builder import Builder
from ..planning.geometry import Geometry, ceil_div, round_up
from ..planning.gradient import add_sum, split_size
from ..planning.launch import Launch
from ..planning.sweep import Sweep, count_strips
from .family import Config

_MAX_HEIGHT = 64  # taller pieces save next to nothing, and leave the GPU partly idle for longer at the end
_STARTING_STEPS = 1.5  # the time to start on a piece
_MULTIPLY_ADDS = 128 * 1750 * 0.6  # of a multiprocessor in a microsecond: lanes, MHz, and their share of the cycles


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

    @classmethod
    def best(cls, g: Geometry, gpu: Gpu) -> Self | None:
        return next((next(tile.cuts(g, gpu)) for tile in cls.menu(g)), None)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        return [cut for tile in cls.menu(g)[:3] for cut in list(tile.cuts(g, gpu))[:3]]

    def cuts(self, g: Geometry, gpu: Gpu) -> Iterator[Self]:
        """The tile with each height of its pieces, those first that take the fewest steps one after the other."""
        t, lines = self.sweep(g), g.out[1]
        capacity, least = self.resident(g, gpu) * gpu.multiprocessors, ceil_div(lines, _MAX_HEIGHT)
        ranked = []
        for height in dict.fromkeys(ceil_div(lines, least * n) for n in (1, 2, 3, 4, 6, 8, 12, 16, 32)):
            cut = replace(self, height=height)
            if self.weight_gradient:  # a block takes several pieces, since it leaves partial sums
                pieces = ceil_div(count_strips(g, t.length), t.strips) * ceil_div(lines, height)
                turns = ceil_div(pieces, max(1, capacity // (t.channel_blocks * t.parts)))
                cut = replace(cut, splits=ceil_div(pieces, turns))  # type: ignore[call-arg]
            else:
                turns = ceil_div(cut._count_blocks(g, t), capacity)
            ranked.append((turns * (t.count_steps(g, height) + _STARTING_STEPS), cut))
        return (cut for _, cut in sorted(ranked, key=lambda pair: pair[0]))

    def add_launches(self, b: Builder) -> None:
        g, t = b.g, self.sweep(b.g)
        args = g.arguments | {"height": self.height, "T": t}
        if not self.weight_gradient:
            b.add(_spread(b, Launch(rolling, (self._count_blocks(g, t), 1), args | b.tensors, t.warps)))
            return
        partial = b.partial_sums(self.splits * split_size(g.layer))
        # On tensor cores, Triton pipelines the loads of the result's gradient only if the bias's sum reads them too.
        args |= {"x": b.x, "dy": b.w, "partial": partial, "BIAS": g.bias or t.stages > 1}
        b.add(_spread(b, Launch(rolling_gradient, (t.channel_blocks * t.parts, self.splits), args, t.warps)))
        add_sum(b, partial, self.splits, g.layer, taps_first=True)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        products = g.pixels * g.all_filters * g.layer.taps / g.layer.phases if g.layer.is_depthwise else 0
        return START + overlapped(memory_time(g), products / _MULTIPLY_ADDS / gpu.multiprocessors)

    def _count_blocks(self, g: Geometry, t: Sweep) -> int:
        """Of the forward kernel."""
        if t.grouped:
            blocks = ceil_div(count_strips(g, t.length), t.strips) * t.channel_blocks
        else:
            blocks = ceil_div(count_strips(g, t.length) * g.all_filters // t.vector, t.strips)
        return blocks * ceil_div(g.out[1], self.height)


def _spread(b: Builder, launch: Launch) -> Launch:
    """A few blocks are spread evenly. Many spread by themselves, and should leave shared memory to the L1 cache."""
    blocks = prod(launch.grid)
    few = launch.warps > 1 and blocks * launch.warps <= 8 * b.gpu.multiprocessors
    return replace(launch, min_shared_bytes=b.spreading(blocks)) if few else launch


def blocks_by_registers(registers: int, warps: int) -> int:
    """Each quarter of a multiprocessor has 512 registers for each thread of a warp."""
    return 4 * (512 // round_up(registers, 8)) // warps


def filter_parts(g: Geometry) -> list[tuple[int, int]]:
    """The planes and lines that one sweep of a weight's gradient may cover, the most first."""
    planes, lines, _ = g.layer.kernel
    return list(dict.fromkeys([(planes, lines), *((1, ceil_div(lines, parts)) for parts in range(1, lines + 1))]))
