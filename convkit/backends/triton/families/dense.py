"""What the families share that run a layer as a GEMM of pixels × filters × (taps · channels).

Their estimates' constants are fitted to timings of 500 layers on an H100 and 1,000 on an H200, each on several tiles.
Times are in microseconds, and rates are for each microsecond and multiprocessor.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, gcd, prod

from ..config import Gpu
from ..heuristics.estimate import packing
from ..kernels.reduce import reduce
from ..planning.builder import Builder, Operands, packed_channels
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.launch import Launch, Pointer
from .family import Config

_MMA_RATE = 6.23e6  # pixels × filters × bytes of depth
_STORE_TIME = 6.37e-5  # for each result
_SCATTER_TIME = 4.48e-5  # more, where lines are no whole vectors
_TILE_TIME = 0.156
_REDUCE_LAUNCH = 1.69
_REDUCE_TIME = 1.61e-6  # for each partial sum
_CROWDED_START = 0.4  # more, if no multiprocessor is left free for the next kernel to start on
_SINGLE_LOAD_RATE = 1.37e6  # bytes of the whole GPU: more time, to pack planes that are no whole vectors

# Loading a row of a box.
_ROW_TIME, _PARTIAL_ROW_TIME = 5e-4, 1.36e-3  # TMA's; more if the channels end within the row
_SHARED_LOAD_RATE = 8.73e4  # bytes, when every multiprocessor loads at once
_SPLIT_LINE_COST, _SPLIT_SECTOR_COST = 0.674, 0.619  # how much more a row costs that starts within one

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True)
class Dense(Config):
    takes_slices = True

    pixels: int
    filters: int
    depth: int  # how much of the reduction one step takes

    @property
    def operands(self) -> Operands:
        return Operands()

    def packing_time(self, g: Geometry) -> float:
        layer, operands = g.layer, self.operands
        if not operands.packed:
            return 0
        padded = packed_channels(g, operands) != layer.channels * operands.merge
        copies_input, copies_weight = padded or not layer.x_last, padded or not layer.w_last or layer.w_swapped
        size = g.input_bytes * copies_input + g.weight_bytes * copies_weight
        singly = not layer.x_last and prod(g.size) % 8 != 0
        return (packing(size) if size else 0) + (g.input_bytes / _SINGLE_LOAD_RATE if singly else 0)

    def row_time(self, g: Geometry, busy: float) -> float:
        """The mean time to load `depth` of a pixel's channels, while a share `busy` of the multiprocessors do so."""
        pitch, size = packed_channels(g, self.operands) * g.item_bytes, self.depth * g.item_bytes
        issuing = _ROW_TIME + (pitch % size != 0) * _PARTIAL_ROW_TIME / ceil_div(pitch, size)
        misalignment = _SPLIT_LINE_COST * (1 - gcd(pitch, size) / size) + _SPLIT_SECTOR_COST * (pitch % 32 != 0)
        return max(issuing, busy * size / _SHARED_LOAD_RATE) * (1 if self.operands.gathered else 1 + misalignment)

    def multiplying_time(self, g: Geometry) -> float:
        """The tensor cores' time for one step."""
        return self.pixels * self.filters * self.depth * g.item_bytes / _MMA_RATE

    def store_time(self, g: Geometry) -> float:
        singly = not g.layer.y_last and g.out[2] % g.vector != 0
        return self.pixels * self.filters * (_STORE_TIME + singly * _SCATTER_TIME) + _TILE_TIME

    def reduce_time(self, g: Geometry) -> float:
        return _REDUCE_LAUNCH + _REDUCE_TIME * self.splits * g.pixels * g.all_filters if self.splits > 1 else 0

    def splits_in_one_wave(self, tiles: int, steps: float, blocks: int) -> Iterator[Config]:
        """This tile, and every split of it whose `tiles` still fit in the `blocks` that run at once."""
        yield self
        for splits in _SPLITS:
            if tiles * splits <= blocks and steps >= 3 * splits:
                yield replace(self, splits=splits)  # type: ignore[call-arg]


def crowding(items: int, gpu: Gpu) -> float:
    return _CROWDED_START * min(1, items / gpu.multiprocessors)


def planes_of_busiest(planes: float, waves: int) -> float:
    """The planes in a tile of the block that ends last, given those in an average tile."""
    return ceil(planes * waves) / waves


def add_reduce(b: Builder, partial: Pointer, splits: int) -> None:
    g = b.g
    filters = power_of_two(g.all_filters, most=64 if g.layer.y_last else 16)
    pixels = 512 // filters
    args = b.result | {"partial": partial, "batch": g.batch, "out": g.out, "splits": splits}
    args |= {"L": g.layer, "PIXELS": pixels, "FILTERS": filters}
    b.add(Launch(reduce, (ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters), 1), args, warps=4))
