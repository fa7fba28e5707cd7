"""The portable gradient of a weight: a GEMM of filters × (taps · channels), summed over the pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from ..config import Gpu
from ..heuristics.estimate import Costs, memory_time, overlapped, packing, pixel_distance, single_inputs
from ..kernels.gradient import gradient
from ..planning.builder import Builder, Operands
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.gradient import add_sum, divisor, split_size
from ..planning.launch import Launch
from .family import Config
from .gemm import mergeable_groups

# filters, taps × channels, pixels in a step
_MENU = [(64, 64, 128), (128, 64, 64), (128, 128, 64), (64, 64, 64), (32, 32, 128), (128, 128, 32)]
_MORE = [(64, 128, 64), (128, 256, 64), (64, 256, 32)]

_MAX_PARTIAL_SUMS = 14e6
_MAX_THREAD_INPUTS = 32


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
    stride_time: float = 1e-6  # more, for each byte between the inputs of neighbouring pixels
    conflict_time: float = 3e-4  # more, in fp32 for wgmma: a warp then writes all its values to one bank
    spill_time: float = 5e-5  # more, if a thread loads too many in a step to keep their places in registers
    window_time: float = 2e-5  # for each value of the input, whose place must be worked out unless the layer is 1×1
    tap_time: float = 1e-4  # for each pixel of each tap that is loaded as vectors
    transpose_time: float = 1e-5  # for each fp32 value, which tensor cores cannot transpose themselves
    wgmma_transpose_time: float = 1e-4  # more, for each value of the input, which wgmma reads from shared memory
    wgmma_rate: float = 1e7  # filters × columns × bytes of pixels
    mma_rate: float = 2e6  # the same, for a tile that is too narrow for wgmma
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
        vectors = direct or layer.channels * merge % 4 == 0
        # A larger tile would spill, or be several times slower to fill with single fp32 values.
        if not g.on_tensor_cores or _gathers(g) or (g.item_bytes == 4 and not vectors):
            filters, columns = min(filters, 64), min(columns, 64)
        pixels = max(16, pixels * 2 // g.item_bytes)
        stages = min(4, max(2, gpu.shared_bytes // 2 // ((filters + columns) * pixels * g.item_bytes)))
        warps = 8 if filters * columns > 128 * (128 if gpu.is_hopper and vectors and g.item_bytes == 2 else 32) else 4
        return cls(pixels, filters, columns, warps, stages, pack=pack, merge=merge)

    @classmethod
    def menu(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        """The tiles that an untuned call chooses from."""
        return list(dict.fromkeys(cls.tile(g, gpu, *sides) for sides in _MENU))

    @classmethod
    def without_scratch(cls, g: Geometry, gpu: Gpu) -> Config:
        return replace(cls.tile(g, gpu, 64, 64, 64), pack=False)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        """The two most promising splits of each tile."""
        for sides in _MENU + _MORE:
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
        loaded, area = (self.filters + self.columns) * self.pixels * g.item_bytes, self.filters * self.columns
        by_registers = 1 if self.warps == 8 else 2 if area >= 128 * 128 else 4
        together = min(blocks, by_registers, max(1, gpu.shared_bytes // (loaded * self.stages)))
        rounds = ceil_div(blocks, together)  # the last takes as long as the others, even if it has fewer blocks
        waiting = (costs.step_latency + loaded / costs.issue_rate) * rounds / blocks
        step = waiting + self.pixels * (self._loading_time(g, gpu, costs) + self._multiplying_time(g, gpu, costs))
        steps = ceil_div(ceil_div(g.pixels, self.pixels), self.splits)
        weights, scattered = g.all_filters * layer.reduction, not layer.w_last
        if self.splits == 1:
            return blocks * (steps * step + area * (costs.store_time + scattered * costs.scatter_time))
        adding = (
            self.splits * (costs.split_time + weights * costs.sum_time) + scattered * weights * costs.sum_scatter_time
        )
        return blocks * (steps * step + area * costs.store_time) + costs.sum_start + adding

    def _loading_time(self, g: Geometry, gpu: Gpu, costs: GradientCosts) -> float:
        """The time to load one pixel's share of a step."""
        layer, channels = g.layer, g.layer.channels * self.merge
        split_lines = 1 - gcd(layer.channels * g.item_bytes, 64) / 64 if layer.x_last else 0
        size = (self.filters + self.columns) * g.item_bytes
        time = size / costs.load_rate * (1 + split_lines * costs.split_line_cost)
        if _gathers(g):
            time = time + self.filters * costs.gather_time
        if not layer.pointwise:
            time = time + self.columns * costs.window_time
        if (layer.x_last or self.pack) and channels % 4 == 0:
            return time + max(1, self.columns / channels) * costs.tap_time
        if layer.pointwise and not layer.x_last:
            return time
        each = costs.input_gather_time + pixel_distance(g) * costs.stride_time
        if g.item_bytes == 4 and gpu.is_hopper and self.filters >= 64 and _neighbours(g) == 1:
            each = each + costs.conflict_time
        if self.pixels * self.columns > _MAX_THREAD_INPUTS * 32 * self.warps:
            each = each + costs.spill_time
        return time + self.columns * each

    def _multiplying_time(self, g: Geometry, gpu: Gpu, costs: GradientCosts) -> float:
        """The time to multiply one pixel's share of a step."""
        is_wgmma, is_last = gpu.is_hopper and self.filters >= 64, g.layer.x_last or self.pack
        time = self.filters * self.columns * g.item_bytes / (costs.wgmma_rate if is_wgmma else costs.mma_rate)
        if g.item_bytes == 4 and is_last:
            time = time + (self.filters + self.columns) * costs.transpose_time
        if g.item_bytes == 4 and is_wgmma and (is_last or not g.layer.pointwise):
            time = time + self.columns * costs.wgmma_transpose_time
        return time

    def _count_tiles(self, g: Geometry) -> int:
        layer = g.layer
        rows = layer.groups // self.merge * ceil_div(layer.filters * self.merge, self.filters)
        return rows * (ceil_div(layer.reduction * self.merge, self.columns) + g.bias)


def _plane_alignment(g: Geometry) -> int:
    """How many pixels of a contiguous tensor can be loaded at once."""
    run = gcd(prod(g.out), g.vector)
    return run if run >= 4 and not (g.layer.y_last and g.layer.x_last) else 1


def _neighbours(g: Geometry) -> int:
    """How many columns in a row the compiler knows to be neighbours in the input."""
    layer = g.layer
    if layer.channels == 1 and layer.dilation[2] == 1:
        return gcd(layer.kernel[2], g.vector)
    return gcd(layer.channels, g.vector) if layer.x_last else 1


def _gathers(g: Geometry) -> bool:
    """Whether the result's gradient cannot be loaded as vectors."""
    return g.all_filters % 4 != 0 if g.layer.y_last else _plane_alignment(g) == 1
