"""Channels-last depthwise layers of stride 1 and their gradients on tensor cores, on sm_90."""

from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped, summing_time
from ..planning.builder import Builder
from ..planning.geometry import MAX_INDEX, Geometry, as_plain, ceil_div
from ..planning.gradient import add_sum, split_size
from ..planning.launch import Launch
from ..planning.pieces import Cut, cuts
from ..planning.sweep import count_strips
from .family import Config, Verdict

# A block, which has a multiprocessor's registers to itself.
_STRIPS, _LENGTH, _WARPS, _VECTOR = 16, 8, 16, 2
_CHANNELS = _WARPS * _VECTOR
_STARTING_LINES = 4  # the time to start on a piece
_MIN_TAPS = 26  # up to 5 × 5 taps, plain multiply-adds are as quick


@dataclass(frozen=True)
class BandCosts(Costs):
    """The constants of a banded family's estimate. The times are those of one block."""

    start: float = 2
    piece_time: float = 1.5
    line_time: float = 0.15  # for each line of a piece
    band_time: float = 0.05  # more, for each line of the filter
    memory_cost: float = 1.1  # a factor


@dataclass(frozen=True)
class BandedCosts(BandCosts):
    pass


@dataclass(frozen=True)
class BandedGradientCosts(BandCosts):
    pass


@dataclass(frozen=True)
class Bands:
    """The compile-time constants of the banded kernels."""

    groups: int
    lines: int  # of the filter
    columns: int
    above: int  # the padding
    left: int
    direction: int  # -1 if the taps are in reverse
    warps: int = _WARPS
    vector: int = _VECTOR  # channels in a warp

    @property
    def channels(self) -> int:
        return self.warps * self.vector

    @property
    def channel_blocks(self) -> int:
        return ceil_div(self.groups, self.channels)

    @property
    def lag(self) -> int:
        return self.lines - 1 - self.above


@dataclass(frozen=True)
class Banded(Config):
    name = "banded"
    costs: ClassVar[type[BandCosts]] = BandedCosts

    height: int  # lines in a piece of a strip. The kernel is not compiled for it

    @staticmethod
    def takes(g: Geometry, gpu: Gpu) -> bool:
        """Whether the kernel can run the call.

        Bands and window must fit in registers, and a block's offsets in 32 bits.
        """
        layer = as_plain(g).layer
        rows = layer.is_depthwise and layer.filters == 1 and layer.x_last and layer.y_last and layer.groups % 8 == 0
        plain = layer.rank == 2 and not layer.transposed and max(layer.stride + layer.dilation) == 1
        fits = 2 <= layer.kernel[1] <= 7 and layer.kernel[2] <= 9 and layer.padding[1] < layer.kernel[1]
        samples = _STRIPS // ceil_div(g.out[2], _LENGTH) + 2
        near = samples * max(prod(g.size), prod(g.out)) * layer.groups < MAX_INDEX
        return gpu.is_hopper and g.item_bytes == 2 and rows and plain and fits and near

    @classmethod
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        return cls.candidates(g, gpu) if g.layer.taps >= _MIN_TAPS else []

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        return [cls(cut.height) for cut in _cuts(g, gpu)]

    def add_launches(self, b: Builder) -> None:
        from ..kernels.banded import banded  # Gluon is loaded only where it runs

        g, args = b.g, self._arguments(b.g)
        blocks = _count_stacks(g) * ceil_div(g.out[1], self.height) * ceil_div(g.layer.groups, _CHANNELS)
        b.add(Launch(banded, (blocks, 1), args | b.tensors, _WARPS))

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, lines, each = self.costs.of(gpu), g.layer.kernel[1], ceil_div(g.out[1], self.height)
        pieces, sharers = _count_stacks(g) * each, ceil_div(g.layer.groups, _CHANNELS)
        takers = self.splits if g.gradient else pieces  # blocks that divide the pieces among them
        turns = ceil_div(takers * sharers, gpu.multiprocessors) * ceil_div(pieces, takers)
        steps = self.height + (lines - 1) * (each - 1) / each
        running = turns * (costs.piece_time + steps * (costs.line_time + lines * costs.band_time))
        summing = summing_time(g, gpu, self.splits) if g.gradient else 0
        return costs.start + overlapped(running, memory_time(g, gpu) * costs.memory_cost) + summing

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        return Verdict.WINS

    def _arguments(self, g: Geometry) -> dict[str, Any]:
        layer = as_plain(g).layer
        (_, lines, columns), (_, above, left) = layer.kernel, layer.padding
        bands = Bands(layer.groups, lines, columns, above, left, direction=-1 if g.layer.transposed else 1)
        return {"batch": g.batch, "size": g.size, "out": g.out, "height": self.height, "T": bands}


@dataclass(frozen=True)
class BandedGradient(Banded):
    name = "banded_gradient"
    costs = BandedGradientCosts
    weight_gradient = True

    splits: int = 1

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        return [cls(cut.height, cut.splits) for cut in _cuts(g, gpu)]

    def add_launches(self, b: Builder) -> None:
        from ..kernels.banded_gradient import banded_gradient

        g, partial = b.g, b.partial_sums(self.splits * split_size(b.g.layer))
        args = self._arguments(g) | {"x": b.x, "dy": b.w, "partial": partial, "BIAS": g.bias}
        b.add(Launch(banded_gradient, (ceil_div(g.layer.groups, _CHANNELS), self.splits), args, _WARPS))
        add_sum(b, partial, self.splits, g.layer, taps_first=True)


def _count_stacks(g: Geometry) -> int:
    return ceil_div(count_strips(g, _LENGTH), _STRIPS)


def _cuts(g: Geometry, gpu: Gpu) -> list[Cut]:
    if not Banded.takes(g, gpu):
        return []
    stacks, sharers, halo = _count_stacks(g), ceil_div(g.layer.groups, _CHANNELS), g.layer.kernel[1] - 1
    return cuts(g, stacks=stacks, sharers=sharers, capacity=gpu.multiprocessors, halo=halo, start=_STARTING_LINES)[:3]
