"""Any depthwise layer, tap by tap. The other depthwise families are quicker on the layers that they take."""

from dataclasses import dataclass
from typing import Any

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped
from ..kernels.collect import collect
from ..kernels.depthwise import depthwise
from ..planning.builder import Builder
from ..planning.geometry import Geometry, as_plain, ceil_div, fills_gpu, power_of_two, round_up
from ..planning.launch import Launch
from .family import Config, Verdict


@dataclass(frozen=True)
class DepthwiseCosts(Costs):
    """The constants of the estimate. A time for each value is time on one multiprocessor."""

    start: float = 1.5
    tap_latency: float = 0.03
    round_latency: float = 0.3  # more, for each round of unrolled taps
    tap_time: float = 1e-4  # for each tap of each result
    index_time: float = 1e-4  # more, for each tap of each pixel
    contiguous_cost: float = 1.5  # a factor


@dataclass(frozen=True)
class Depthwise(Config):
    name = "depthwise"

    pixels: int
    filters: int
    unrolled_taps: int

    @classmethod
    def tile(cls, g: Geometry, pixels: int, filters: int) -> "Depthwise":
        taps, width = g.layer.phase_taps, g.layer.phase_kernel[2]
        unrolled = taps if taps <= 27 else width if 4 < width <= 16 else 8
        return cls(pixels, power_of_two(g.all_filters, most=filters), unrolled)

    @classmethod
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        if g.layer.x_last:
            # With several filters to a channel, the input does not load as vectors, and the larger tile is slow.
            return [cls.tile(g, pixels, 32) for pixels in ((64, 32) if g.layer.filters == 1 else (32,))]
        # With few taps the index arithmetic is most of the work, and a thread with four filters does it once.
        shares_indices = g.layer.taps <= 9 and fills_gpu(g, gpu, 1024, 4)
        return [cls.tile(g, 128, 4) if shares_indices else cls.tile(g, 256, 1)]

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        sizes = [(32, 32), (64, 32), (128, 32), (32, 64)] if g.layer.x_last else [(256, 1), (512, 1), (128, 4)]
        return [cls.tile(g, *size) for size in sizes] if g.layer.is_depthwise else []

    def add_launches(self, b: Builder) -> None:
        b.add(self.launch(b.g, b.tensors))

    def launch(self, g: Geometry, tensors: dict[str, Any]) -> Launch:
        grid = (ceil_div(g.pixels, self.pixels) * ceil_div(g.all_filters, self.filters), 1)
        return Launch(collect if g.layer.transposed else depthwise, grid, tensors | g.arguments | {"T": self}, warps=4)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, taps = DepthwiseCosts.of(gpu), g.layer.phase_taps
        blocks = ceil_div(ceil_div(g.pixels, self.pixels) * ceil_div(g.all_filters, self.filters), gpu.multiprocessors)
        each = self.pixels * taps * (self.filters * costs.tap_time + costs.index_time)
        working = blocks * each * (1 if g.layer.x_last else costs.contiguous_cost)
        waiting = taps * costs.tap_latency + ceil_div(taps, self.unrolled_taps) * costs.round_latency
        return costs.start + overlapped(waiting, working, memory_time(g, gpu))

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        layer, results = g.layer, g.pixels * g.all_filters
        if not layer.x_last:
            along_one_axis = layer.taps == max(layer.kernel) <= 31
            return contiguous_verdict(g, quick=layer.taps <= 9 or along_one_axis or is_aligned_band(g))
        if layer.groups % 4 and layer.groups > 16:  # no kernel of ours loads those as vectors
            wins = layer.taps <= 27 and results < 1e5
        elif max(layer.dilation) > 1 or (layer.rank == 1 and layer.taps > 27):  # cuDNN has no quick kernel for those
            return Verdict.WINS
        else:
            wins = layer.taps <= 27 and not ties_with_cudnn(g)
        if not wins:
            return Verdict.LOSES
        return Verdict.WINS if g.bias or layer.phases > 1 or results < 3e5 else Verdict.CLOSE


def is_band(g: Geometry) -> bool:
    """Whether a contiguous layer is a banded matrix for tensor cores. torch never rounds fp32 ones to TF32."""
    layer = as_plain(g).layer
    dense_band = not layer.transposed and layer.kernel[2] > 1 and max(layer.stride[2], layer.dilation[2]) <= 4
    return layer.is_depthwise and not layer.x_last and not layer.y_last and g.item_bytes == 2 and dense_band


def is_aligned_band(g: Geometry) -> bool:
    return is_band(g) and (g.layer.rank == 1 or g.size[2] % 8 == 0) and filter_over_input(g) <= 2


def filter_over_input(g: Geometry) -> float:
    """How many times as long as the input the filter reaches, on the axis where that is most.

    On a contiguous input torch skips the taps that fall into the padding, and our kernels do not.
    """
    axes = zip(g.layer.kernel, g.layer.dilation, g.size, strict=True)
    return max(((taps - 1) * dilation + 1) / size for taps, dilation, size in axes)


def ties_with_cudnn(g: Geometry) -> bool:
    """Whether cuDNN is as fast on this large channels-last layer, as it wastes our tiles or is bound by memory."""
    layer = g.layer
    ragged = layer.groups > 16 and round_up(layer.groups, 32) > 1.5 * layer.groups  # a tile has 32 channels
    level = (ragged and layer.taps <= 9) or (max(layer.input_stride) > 1 and layer.taps <= 49)
    return level and not g.bias and g.pixels * g.all_filters > 2e6


def contiguous_verdict(g: Geometry, quick: bool) -> Verdict:
    """Returns the verdict on a contiguous layer. `quick` says whether the layer is one that suits the kernel."""
    layer = g.layer
    # cuDNN has kernels of its own for small filters over contiguous images of many channels.
    if layer.rank == 2 and g.item_bytes == 2 and layer.groups >= 32 and layer.taps <= 9 and not layer.transposed:
        quick = g.pixels * g.all_filters < 2e5
    if not quick:
        return Verdict.LOSES
    safe = g.bias or layer.phases > 1 or layer.rank == 1 or not 9 < layer.taps <= 25
    return Verdict.WINS if safe else Verdict.CLOSE
