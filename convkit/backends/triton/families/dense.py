"""What the families share that run a layer as a GEMM of pixels × filters × (taps · channels)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, gcd

from ..config import Gpu
from ..heuristics.estimate import Costs, MemoryCosts, overlapped, packing, single_inputs
from ..kernels.reduce import reduce
from ..planning.builder import Builder, Operands, copies_input, copies_weight, packed_channels
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.launch import Launch, Pointer
from .family import Config

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True)
class DenseCosts(Costs):
    """The constants of a dense family's estimate. Each family fits its own. Rates are for one multiprocessor."""

    start: float = 1.5
    crowded_start: float = 0.4  # more, if no multiprocessor is left free for the next kernel to start on
    multiply_rate: float = 6e6  # pixels × filters × bytes of depth
    tile_time: float = 0.2
    store_time: float = 3e-5  # for each result of a tile
    write_time: float = 3e-5  # more, for each that is inside the tensor
    scatter_time: float = 5e-5  # more, where lines are no whole vectors
    step_time: float = 1e-5  # more, for each instruction of the epilogue
    phase_time: float = 2e-3  # more, for each pixel of a strided transposed layer, whose neighbours other blocks store
    # Loading a row of a box.
    row_time: float = 5e-4
    byte_time: float = 3e-6  # more, for each of its bytes
    partial_row_time: float = 1e-3  # more, if the channels end within the row
    load_rate: float = 9e4  # bytes, when every multiprocessor loads at once
    split_line_cost: float = 0.6  # how much more a row costs that starts within a cache line
    split_sector_cost: float = 0.6
    # Adding up a split reduction.
    reduce_start: float = 1.7
    reduce_time: float = 1.6e-6  # for each partial sum
    reduce_scatter_time: float = 1e-6  # more, if the result is contiguous
    split_time: float = 0.03  # for each split, however few sums it has


@dataclass(frozen=True)
class Dense(Config):
    takes_slices = True

    pixels: int
    filters: int
    depth: int  # how much of the reduction one step takes

    @property
    def operands(self) -> Operands:
        return Operands()

    def with_passes(self, g: Geometry, gpu: Gpu) -> float:
        moments = g.pixels / self.pixels * g.all_filters if g.epilogue.statistics and self.takes_statistics(g) else 0
        return super().with_passes(g, gpu) + moments * MemoryCosts.of(gpu).merge_time

    def copied_bytes(self, g: Geometry) -> int:
        """How much of the input and the weight each call first copies, in a launch of its own."""
        size = g.input_bytes if copies_input(g, self.operands) else 0
        if copies_weight(g, self.operands) and not g.frozen:
            size += g.weight_bytes
        return size

    def packing_time(self, g: Geometry, gpu: Gpu) -> float:
        size = self.copied_bytes(g) if self.operands.packed else 0
        return packing(size, gpu, single_inputs(g)) if size else 0

    def row_time(self, g: Geometry, costs: DenseCosts, busy: float) -> float:
        """The mean time to load `depth` of a pixel's channels, while a share `busy` of the multiprocessors do so."""
        pitch, size = packed_channels(g, self.operands) * g.item_bytes, self.depth * g.item_bytes
        partial = (pitch % size != 0) * costs.partial_row_time / ceil_div(pitch, size)
        issuing = costs.row_time + size * costs.byte_time + partial
        misalignment = costs.split_line_cost * (1 - gcd(pitch, size) / size) + costs.split_sector_cost * (
            pitch % 32 != 0
        )
        return overlapped(issuing, busy * size / costs.load_rate) * (1 + misalignment)

    def multiplying_time(self, g: Geometry, costs: DenseCosts) -> float:
        """The tensor cores' time for one step."""
        return self.pixels * self.filters * self.depth * g.item_bytes / costs.multiply_rate

    def store_time(self, g: Geometry, costs: DenseCosts, singly: bool | None = None) -> float:
        if singly is None:
            singly = (g.all_filters if g.layer.y_last else g.out[2]) % g.vector != 0
        instructions = g.epilogue.cost if self.takes_statistics(g) else sum(step.cost for step in g.epilogue.steps)
        each = costs.store_time + singly * costs.scatter_time + instructions * costs.step_time
        results = self.pixels * self.filters
        interleaving = (g.layer.phases > 1) * self.pixels * costs.phase_time
        return results * each + self.live_results(g) * costs.write_time + interleaving + costs.tile_time

    def live_results(self, g: Geometry) -> float:
        """Returns how many results of an average tile lie inside the tensor."""
        filters = g.layer.filters * self.operands.merge
        return min(self.pixels, g.pixels) * filters / ceil_div(filters, self.filters)

    def reduce_time(self, g: Geometry, costs: DenseCosts) -> float:
        each_sum = costs.reduce_time + (not g.layer.y_last) * costs.reduce_scatter_time
        each_split = costs.split_time + each_sum * g.pixels * g.all_filters
        return costs.reduce_start + self.splits * each_split if self.splits > 1 else 0

    def splits_in_one_wave(self, tiles: int, steps: float, blocks: int) -> Iterator[Config]:
        """This tile, and every split of it whose `tiles` still fit in the `blocks` that run at once."""
        yield self
        for splits in _SPLITS:
            if tiles * splits <= blocks and steps >= 3 * splits:
                yield replace(self, splits=splits)  # type: ignore[call-arg]


def start_time(items: int, gpu: Gpu, costs: DenseCosts) -> float:
    return costs.start + costs.crowded_start * min(1, items / gpu.multiprocessors)


def planes_of_busiest(planes: float, waves: int) -> float:
    """Returns the planes per tile of the block that ends last, given the `planes` of an average tile."""
    return ceil(planes * waves) / waves


def add_reduce(b: Builder, partial: Pointer, splits: int) -> None:
    g = b.g
    filters = power_of_two(g.all_filters, most=64 if g.layer.y_last else 16)
    pixels = 512 // filters
    args = b.result | {"partial": partial, "batch": g.batch, "out": g.out, "splits": splits}
    args |= {"L": g.layer, "PIXELS": pixels, "FILTERS": filters}
    b.add(Launch(reduce, (ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters), 1), args, warps=4))
