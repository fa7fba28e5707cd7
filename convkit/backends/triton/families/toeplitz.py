"""Wide depthwise filters over a contiguous input, as banded matrices on tensor cores."""

from dataclasses import dataclass

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped
from ..kernels.toeplitz import toeplitz
from ..planning.builder import Builder
from ..planning.geometry import Geometry, as_plain, ceil_div, power_of_two, round_up
from ..planning.launch import Launch
from .depthwise import contiguous_verdict, filter_over_input, is_aligned_band, is_band
from .family import Config, Verdict


@dataclass(frozen=True)
class ToeplitzCosts(Costs):
    """The constants of the estimate. A time for each value is time on one multiprocessor."""

    start: float = 1.5
    step_latency: float = 0.15
    input_time: float = 2e-5
    single_input_time: float = 6e-5  # instead, if a line is no whole number of vectors
    band_time: float = 1e-4  # for each value of the banded matrix
    result_time: float = 1e-4


@dataclass(frozen=True)
class Toeplitz(Config):
    name = "toeplitz"

    runs: int  # in a block
    length: int  # outputs in a run
    depth: int  # how much of the reduction one step takes

    @classmethod
    def tile(cls, g: Geometry, runs: int, length: int) -> "Toeplitz":
        return cls(runs, length, power_of_two(_span(g, length), 32, 64))

    @classmethod
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        layer = g.layer
        if not is_band(g) or layer.kernel[2] < 5:
            return []
        if layer.kernel[2] >= 64:  # a run loads a filter's length more than it stores, so it should be as long
            return [cls.tile(g, 128, 64)]
        if layer.rank == 1:
            sizes = [(64, 16), (64, 32)]
        elif layer.kernel[2] > 16:
            sizes = [(64, 16), (64, 32), (128, 32)]
        else:
            sizes = [(64, 16)]
        return [cls.tile(g, *size) for size in sizes]

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        return [cls.tile(g, runs, length) for runs in (64, 128) for length in (16, 32, 64) if is_band(g)]

    def add_launches(self, b: Builder) -> None:
        g, constants = as_plain(b.g), {"T": self, "REVERSED": b.g.layer.transposed}
        grid = (self._count_blocks(g), 1)
        b.add(Launch(toeplitz, grid, b.tensors | g.arguments | constants, warps=4, stages=3))

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, layer = ToeplitzCosts.of(gpu), g.layer
        steps = layer.taps // layer.kernel[2] * ceil_div(_span(g, self.length), self.depth)
        each_input = costs.single_input_time if g.size[2] % 8 else costs.input_time
        step = self.depth * (self.runs * each_input + self.length * costs.band_time)
        block = steps * step + self.runs * self.length * costs.result_time
        working = ceil_div(self._count_blocks(g), gpu.multiprocessors) * block
        return costs.start + overlapped(steps * costs.step_latency, working, memory_time(g, gpu))

    def _count_blocks(self, g: Geometry) -> int:
        runs = g.pixels // g.out[2] * ceil_div(g.out[2], self.length)
        return ceil_div(runs, self.runs) * g.all_filters

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        repays_single_loads = g.layer.kernel[2] > 16 and filter_over_input(g) <= 1
        return contiguous_verdict(g, quick=g.layer.taps <= 9 or is_aligned_band(g) or repays_single_loads)


def _span(g: Geometry, length: int) -> int:
    """The inputs that a run loads from a line. They start at a multiple of 8."""
    layer = as_plain(g).layer
    lead = round_up(layer.padding[2], 8) - layer.padding[2]
    return lead + (length - 1) * layer.stride[2] + (layer.kernel[2] - 1) * layer.dilation[2] + 1
