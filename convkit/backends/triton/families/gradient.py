"""The portable gradient of a weight: a GEMM of filters × (taps · channels), summed over the pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped, packing, single_inputs
from ..kernels.gradient import gradient
from ..planning.builder import Builder, Operands
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.gradient import add_sum, divisor, split_size
from ..planning.launch import Launch
from .family import Config
from .gemm import mergeable_groups

# filters, taps × channels, pixels in a step
_MENU = [(64, 64, 128), (128, 64, 64), (128, 128, 64), (64, 64, 64)]
_FLOAT32_MENU = [(64, 64, 128), (32, 32, 128)]
_MORE = [(64, 128, 64), (128, 256, 64), (64, 256, 32), (128, 128, 32)]

_MAX_PARTIAL_SUMS = 14e6


@dataclass(frozen=True)
class GradientCosts(Costs):
    start: float = 2
    load_rate: float = 9e4  # bytes of a multiprocessor
    split_line_cost: float = 0.3  # how much more a row costs that starts within a cache line
    # Of a block. Other blocks on its multiprocessor hide these two.
    step_latency: float = 0.2
    issue_rate: float = 1e5
    gather_time: float = 1e-4  # for each value of the result's gradient that is loaded singly
    input_gather_time: float = 1e-4
    window_time: float = 2e-5  # for each value of the input, whose place must be worked out unless the layer is 1×1
    transpose_time: float = 1e-5  # for each fp32 value, which tensor cores cannot transpose themselves
    store_time: float = 8e-5  # for each result of a block
    scatter_time: float = 1e-3  # more, for a contiguous weight, which is stored singly
    sum_start: float = 1.5
    sum_time: float = 2e-6  # for each partial sum
    sum_scatter_time: float = 1e-5  # for each value of a contiguous weight
    split_time: float = 0.003  # for each split, however few sums it has


@dataclass(frozen=True)
class Gradient(Config):
    name = "gradient"
    weight_gradient = True
    estimated = True

    pixels: int  # in a step
    filters: int
    columns: int  # of taps × channels
    warps: int = 4
    stages: int = 1
    splits: int = 1
    pack: bool = True  # first copy the input to channels-last
    merge: int = 1  # groups that run as one, of whose product only the diagonal is kept

    @classmethod
    def tile(cls, g: Geometry, gpu: Gpu, filters: int, columns: int, pixels: int) -> "Gradient":
        layer = g.layer
        merge = mergeable_groups(layer, 16)
        direct = layer.pointwise and _plane_alignment(g) > 1
        pack = not layer.x_last and not direct and layer.channels * merge % 4 == 0
        filters = power_of_two(layer.filters * merge, 16, filters)
        columns = power_of_two(layer.reduction * merge, 16, columns)
        if not g.on_tensor_cores or _gathers(g):  # a larger tile would spill
            filters, columns = min(filters, 64), min(columns, 64)
        vectors = direct or layer.channels * merge % 4 == 0
        pixels = max(16, pixels * 2 // g.item_bytes)
        stages = min(4, max(2, gpu.shared_bytes // 2 // ((filters + columns) * pixels * g.item_bytes)))
        warps = 8 if filters * columns > 128 * (128 if gpu.is_hopper and vectors and g.item_bytes == 2 else 32) else 4
        return cls(pixels, filters, columns, warps, stages, pack=pack, merge=merge)

    @classmethod
    def menu(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        """The tiles that an untuned call chooses from."""
        return [cls.tile(g, gpu, *sides) for sides in (_MENU if g.item_bytes == 2 else _FLOAT32_MENU)]

    @classmethod
    def without_scratch(cls, g: Geometry, gpu: Gpu) -> Config:
        return replace(cls.tile(g, gpu, 64, 64, 64), pack=False)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        """The two most promising splits of each tile."""
        for sides in dict.fromkeys(_MENU + _FLOAT32_MENU + _MORE):
            yield from sorted(cls.tile(g, gpu, *sides).with_splits(g, gpu), key=lambda c: c.microseconds(g, gpu))[:2]

    def with_splits(self, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        """Unsplit, and split to fill a part of the GPU or all of it several times."""
        weights = g.all_filters * (g.layer.reduction + 1)
        most = min(ceil_div(g.pixels, self.pixels), int(_MAX_PARTIAL_SUMS // weights))
        filling = (int(gpu.multiprocessors * share) // self._count_tiles(g) for share in (0, 0.25, 0.5, 1, 2, 3, 4))
        yield from (replace(self, splits=splits) for splits in dict.fromkeys(max(1, min(most, n)) for n in filling))

    def add_launches(self, b: Builder) -> None:
        unmerged, split, align, tiles = b.g.layer, self.splits > 1, _plane_alignment(b.g), self._count_tiles(b.g)
        b.pack(Operands(self.pack, self.merge, gathered=True))
        g = b.g
        partial = b.partial_sums(self.splits * split_size(unmerged) if split else 0)
        args: dict[str, Any] = {"x": b.x, "dy": b.w, "dw": partial if split else b.y}
        args |= {"db": partial if split and b.bias else b.bias} | g.arguments
        args |= {"by_plane": divisor(prod(g.out) // align), "by_width": divisor(g.out[2])}
        args |= {"by_height": divisor(g.out[1]), "T": replace(self, splits=1), "ALIGN": align, "SPLIT": split}
        share = b.spreading(tiles * self.splits)
        b.add(Launch(gradient, (tiles, self.splits), args, self.warps, self.stages, min_shared_bytes=share))
        if split:
            add_sum(b, partial, self.splits, unmerged)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        packed = packing(g.input_bytes, gpu, single_inputs(g)) if self.pack else 0
        return packed + GradientCosts.of(gpu).start + overlapped(self._running_time(g, gpu), memory_time(g, gpu))

    def _running_time(self, g: Geometry, gpu: Gpu) -> float:
        costs, layer = GradientCosts.of(gpu), g.layer
        blocks = ceil_div(self._count_tiles(g) * self.splits, gpu.multiprocessors)  # on one multiprocessor
        values, area = (self.filters + self.columns) * self.pixels, self.filters * self.columns
        loaded = values * g.item_bytes
        by_registers = 1 if self.warps == 8 else 2 if area >= 128 * 128 else 4
        together = min(blocks, by_registers, max(1, gpu.shared_bytes // (loaded * self.stages)))
        in_vectors = layer.channels * self.merge % 4 == 0 if layer.x_last or self.pack else layer.pointwise
        gathering = (
            _gathers(g) * self.filters * costs.gather_time + (not in_vectors) * self.columns * costs.input_gather_time
        )
        gathering = gathering + (not layer.pointwise) * self.columns * costs.window_time
        split_lines = 1 - gcd(layer.channels * g.item_bytes, 64) / 64 if layer.x_last else 0
        step = loaded / costs.load_rate * (1 + split_lines * costs.split_line_cost)
        rounds = ceil_div(blocks, together)  # the last takes as long as the others, even if it has fewer blocks
        step = step + (costs.step_latency + loaded / costs.issue_rate) * rounds / blocks
        is_transposed = g.item_bytes == 4 and (layer.x_last or self.pack)
        step = step + self.pixels * gathering + is_transposed * values * costs.transpose_time
        steps = ceil_div(ceil_div(g.pixels, self.pixels), self.splits)
        weights, scattered = g.all_filters * layer.reduction, not layer.w_last
        if self.splits == 1:
            return blocks * (steps * step + area * (costs.store_time + scattered * costs.scatter_time))
        adding = (
            self.splits * (costs.split_time + weights * costs.sum_time) + scattered * weights * costs.sum_scatter_time
        )
        return blocks * (steps * step + area * costs.store_time) + costs.sum_start + adding

    def _count_tiles(self, g: Geometry) -> int:
        layer = g.layer
        rows = layer.groups // self.merge * ceil_div(layer.filters * self.merge, self.filters)
        return rows * (ceil_div(layer.reduction * self.merge, self.columns) + g.bias)


def _plane_alignment(g: Geometry) -> int:
    """How many pixels of a contiguous tensor can be loaded at once."""
    run = gcd(prod(g.out), g.vector)
    return run if run >= 4 and not (g.layer.y_last and g.layer.x_last) else 1


def _gathers(g: Geometry) -> bool:
    """Whether the result's gradient cannot be loaded as vectors."""
    return g.all_filters % 4 != 0 if g.layer.y_last else _plane_alignment(g) == 1
