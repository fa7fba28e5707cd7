"""Channels-last depthwise layers, a strip of neighbouring outputs to a thread."""

from dataclasses import dataclass

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped
from ..kernels.strips import strips
from ..planning.builder import Builder
from ..planning.geometry import Geometry, as_plain, ceil_div, round_up
from ..planning.launch import Launch
from .depthwise import ties_with_cudnn
from .family import Config, Verdict


@dataclass(frozen=True)
class StripsCosts(Costs):
    """The constants of the estimate. A time for each value is time on one multiprocessor."""

    start: float = 2.5  # with the launch that transposes the weight
    row_latency: float = 0.3  # for each row of the filter that is not unrolled
    product_time: float = 1e-5
    load_time: float = 3e-5
    memory_cost: float = 1.1  # a factor


@dataclass(frozen=True)
class Strips(Config):
    name = "strips"

    strips: int  # in a block
    channels: int
    length: int  # outputs in a strip
    unrolled_rows: int = 1  # of the filter

    @staticmethod
    def takes(g: Geometry) -> bool:
        """Whether the kernel can run the call. A strip's inputs must overlap, load as vectors and fit in registers."""
        layer = as_plain(g).layer
        overlapping = layer.dilation[2] == 1 and layer.stride[2] <= 2 and 3 <= layer.kernel[2] <= 31
        vectors = layer.x_last and layer.y_last and layer.filters == 1 and layer.groups % 4 == 0
        return layer.is_depthwise and not layer.transposed and overlapping and vectors

    @classmethod
    def tile(cls, g: Geometry, strips: int, channels: int, length: int) -> "Strips":
        """The config of this size. A small filter's rows are unrolled, so that their loads are in flight together.

        A 7×7 filter would gain 5% from that, and take 9 s to compile.
        """
        return cls(strips, channels, length, g.layer.kernel[1] if g.layer.taps <= 9 else 1)

    @classmethod
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        layer = as_plain(g).layer
        if not cls.takes(g):
            return []
        length = min((8, 7), key=lambda length: round_up(g.out[2], length))
        if layer.groups <= 16:
            return [cls.tile(g, 32, 16, length)]
        # Two channels a thread where memory is the limit or registers are short, and otherwise four.
        narrow = layer.taps <= 9 or layer.kernel[2] > 7 or g.item_bytes == 4
        return [cls.tile(g, 8 if narrow else 16, 32, length)]

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        sizes = [(8, 32), (16, 32), (8, 64)] if cls.takes(g) else []
        return [cls.tile(g, *size, length) for size in sizes for length in (4, 7, 8)]

    def add_launches(self, b: Builder) -> None:
        g, constants = as_plain(b.g), {"T": self, "REVERSED": b.g.layer.transposed}
        b.put_taps_first()
        b.add(Launch(strips, (self._count_blocks(g), 1), b.tensors | g.arguments | constants, warps=4))

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, layer = StripsCosts.of(gpu), as_plain(g).layer
        rows, width = layer.taps // layer.kernel[2], layer.kernel[2]
        loaded = (self.length - 1) * layer.stride[2] + 2 * width
        each_row = self.length * width * costs.product_time + loaded * g.item_bytes / 2 * costs.load_time
        working = ceil_div(self._count_blocks(g), gpu.multiprocessors) * self.strips * self.channels * rows * each_row
        waiting = rows / self.unrolled_rows * costs.row_latency
        return costs.start + overlapped(waiting, working, memory_time(g, gpu) * costs.memory_cost)

    def _count_blocks(self, g: Geometry) -> int:
        count = g.pixels // g.out[2] * ceil_div(g.out[2], self.length)
        return ceil_div(count, self.strips) * ceil_div(g.all_filters, self.channels)

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        if ties_with_cudnn(g):
            return Verdict.LOSES
        return Verdict.WINS if g.bias or max(g.layer.stride) == 1 or g.layer.taps > 49 else Verdict.CLOSE
