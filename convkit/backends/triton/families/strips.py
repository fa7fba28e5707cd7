"""Channels-last depthwise layers, a strip of neighbouring outputs to a thread."""

from dataclasses import dataclass

from ..config import Gpu
from ..kernels.strips import strips
from ..planning.builder import Builder
from ..planning.geometry import Geometry, as_plain, ceil_div, round_up
from ..planning.launch import Launch
from .depthwise import is_level_with_cudnn
from .family import Config, Verdict


@dataclass(frozen=True)
class Strips(Config):
    name = "strips"

    strips: int  # in a block
    channels: int
    length: int  # outputs in a strip
    unrolled_rows: int = 1  # of the filter

    @staticmethod
    def takes(g: Geometry) -> bool:
        """A strip's inputs must overlap, load as vectors and fit in registers."""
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
    def claim(cls, g: Geometry, gpu: Gpu) -> Config | None:
        layer = as_plain(g).layer
        # A small call of few taps is over sooner than the launch that transposes its weight.
        if not cls.takes(g) or (layer.taps <= 9 and g.pixels * g.all_filters < 1e6):
            return None
        length = min((8, 7), key=lambda length: round_up(g.out[2], length))
        if layer.groups <= 16:
            return cls.tile(g, 32, 16, length)
        # Two channels a thread where memory is the limit or registers are short, and otherwise four.
        narrow = layer.taps <= 9 or layer.kernel[2] > 7 or g.item_bytes == 4
        return cls.tile(g, 8 if narrow else 16, 32, length)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        sizes = [(8, 32), (16, 32), (8, 64)] if cls.takes(g) else []
        return [cls.tile(g, *size, length) for size in sizes for length in (4, 7, 8)]

    def add_launches(self, b: Builder) -> None:
        g, constants = as_plain(b.g), {"T": self, "REVERSED": b.g.layer.transposed}
        b.put_taps_first()
        count = g.pixels // g.out[2] * ceil_div(g.out[2], self.length)
        grid = (ceil_div(count, self.strips) * ceil_div(g.all_filters, self.channels), 1)
        b.add(Launch(strips, grid, b.tensors | g.arguments | constants, warps=4))

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        if is_level_with_cudnn(g):
            return Verdict.LOSES
        return Verdict.WINS if g.bias or max(g.layer.stride) == 1 else Verdict.CLOSE
