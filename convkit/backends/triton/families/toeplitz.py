"""Wide depthwise filters over a contiguous input, as banded matrices on tensor cores."""

from dataclasses import dataclass

from ..config import Gpu
from ..kernels.toeplitz import toeplitz
from ..planning.builder import Builder
from ..planning.geometry import Geometry, as_plain, ceil_div, fills_gpu, power_of_two, round_up
from ..planning.launch import Launch
from .depthwise import contiguous_verdict, is_aligned_band, is_band
from .family import Config, Verdict


@dataclass(frozen=True)
class Toeplitz(Config):
    name = "toeplitz"

    runs: int  # in a block
    length: int  # outputs in a run
    depth: int  # how much of the reduction one step takes

    @classmethod
    def tile(cls, g: Geometry, runs: int, length: int) -> "Toeplitz":
        layer = as_plain(g).layer
        lead = round_up(layer.padding[2], 8) - layer.padding[2]
        span = lead + (length - 1) * layer.stride[2] + (layer.kernel[2] - 1) * layer.dilation[2] + 1
        return cls(runs, length, power_of_two(span, 32, 64))

    @classmethod
    def claim(cls, g: Geometry, gpu: Gpu) -> Config | None:
        layer = g.layer
        if not is_band(g) or layer.kernel[2] < 5:
            return None
        if layer.kernel[2] >= 64:  # a run loads a filter's length more than it stores, so it should be as long
            return cls.tile(g, 128, 64)
        if layer.rank > 1 and layer.kernel[2] > 16 and g.out[2] > 16 and fills_gpu(g, gpu, 128 * 32, 1):
            return cls.tile(g, 128, 32)
        return cls.tile(g, 64, 32 if layer.rank == 1 else 16)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        return [cls.tile(g, runs, length) for runs in (64, 128) for length in (16, 32, 64) if is_band(g)]

    def add_launches(self, b: Builder) -> None:
        g, constants = as_plain(b.g), {"T": self, "REVERSED": b.g.layer.transposed}
        runs = g.pixels // g.out[2] * ceil_div(g.out[2], self.length)
        grid = (ceil_div(runs, self.runs) * g.all_filters, 1)
        b.add(Launch(toeplitz, grid, b.tensors | g.arguments | constants, warps=4, stages=3))

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        return contiguous_verdict(g, quick=g.layer.taps <= 9 or is_aligned_band(g))
