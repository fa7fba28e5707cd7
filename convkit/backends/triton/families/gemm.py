"""The portable implicit GEMM, which runs any layer on any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from ..config import Gpu, Layer
from ..heuristics.estimate import memory_time, overlapped, pixel_distance
from ..kernels.gemm import gemm
from ..planning.builder import Builder, Operands, intermediate, packed_channels
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.launch import Launch
from .dense import Dense, DenseCosts, add_reduce, start_time
from .family import Config, most_promising
from .hopper import Hopper

MAX_UNROLLED = 192  # the longest reduction that the kernel unrolls
_BYTES_IN_FLIGHT = 384  # of a pixel's reduction, that fit in a thread's registers


@dataclass(frozen=True)
class GemmCosts(DenseCosts):
    step_latency: float = 0.1  # which the blocks on a multiprocessor hide from each other
    unrolled_step_latency: float = 0.4  # instead, for a step that no pipeline loads ahead of
    store_latency: float = 1e-4  # for each result of a tile, and hidden in the same way
    # For each value of the input.
    gather_time: float = 1e-4  # if it is loaded singly
    unrolled_gather_time: float = 2e-5
    long_unrolled_gather_time: float = 1e-4  # instead, if a pixel's loads are too many to be in flight at once
    stride_time: float = 1e-6  # more, for each byte between the inputs of neighbouring pixels
    transpose_time: float = 1e-4  # if it is fp32 and contiguous, which tensor cores cannot read


@dataclass(frozen=True)
class Gemm(Dense):
    name = "gemm"

    warps: int = 4
    stages: int = 1  # with one, the reduction is unrolled
    splits: int = 1
    pack: bool = True  # first copy the arguments to channels-last with aligned rows
    merge: int = 1  # groups that run as one, with block-diagonal weights

    @classmethod
    def tile(
        cls, g: Geometry, gpu: Gpu, pixels: int, filters: int, step_bytes: int = 128, pack: bool = True, merge: int = 1
    ) -> "Gemm":
        """The config of this size, with the steps, warps and stages that suit the layer."""
        filters = power_of_two(g.layer.filters * merge, 16, filters)
        channels = packed_channels(g, Operands(pack, merge, gathered=True))
        reduction, area = channels * g.layer.phase_taps, pixels * filters
        depth = power_of_two(reduction, 16, max(16, step_bytes // g.item_bytes))
        stages = max(2, min(3 if area > 64 * 128 else 4, gpu.shared_bytes // ((pixels + filters) * step_bytes)))
        if not pack and not g.layer.pointwise and reduction <= MAX_UNROLLED and g.on_tensor_cores:
            stages = 1
        # Plain multiply-adds and narrow loads both need more registers for a tile of the same size.
        lean = g.on_tensor_cores and (g.layer.pointwise or channels % g.vector == 0)
        warps = 8 if area > 128 * (128 if lean else 64) else 4
        if not gpu.is_hopper and (area > 128 * 64 or (merge > 1 and pixels > 64)):
            warps = 8  # without wgmma the operands pass through registers too
        return cls(pixels, filters, depth, warps, stages, pack=pack, merge=merge)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        layer = g.layer
        if layer.is_depthwise:
            return
        if layer.channels <= 16:
            for pixels in (64, 128):
                yield cls.tile(g, gpu, pixels, 64, 64, pack=False)
                for channels in (16, 32):
                    yield cls.tile(g, gpu, pixels, 64, merge=mergeable_groups(layer, channels))
            yield cls.tile(g, gpu, 128, 64, 128, pack=False)
            yield cls.tile(g, gpu, 128, 64, 64)
            yield cls.tile(g, gpu, 128, 128)
        if layer.pointwise:
            for size in [(64, 32, 256), (64, 64, 256), (64, 64, 128), (128, 128, 128), (128, 128, 64)]:
                yield cls.tile(g, gpu, *size, pack=layer.x_last)
        if Hopper.takes(g, gpu) and layer.channels >= 8:
            if layer.filters <= 16:
                yield cls.tile(g, gpu, 64, 16)
        elif layer.channels > 16:
            sizes = [(64, 32), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 64)]
            menu = [cls.tile(g, gpu, *size) for size in sizes]
            yield from most_promising(g, gpu, [*menu, *(replace(c, depth=max(16, c.depth // 2)) for c in menu[3:])], 8)

    @property
    def operands(self) -> Operands:
        return Operands(self.pack, self.merge, gathered=True)

    def add_launches(self, b: Builder) -> None:
        split = self.splits > 1
        b.pack(self.operands)
        partial = b.partial_sums(self.splits * b.g.pixels * b.g.all_filters if split else 0)
        b.add(self.launch(b, {"bias": b.bias} | (intermediate(partial) if split else b.result)))
        if split:
            add_reduce(b, partial, self.splits)

    def launch(self, b: Builder, tensors: dict[str, Any]) -> Launch:
        """Returns the main kernel's launch, for arguments that are packed already. `tensors` are bias and result."""
        g, layer = b.g, b.g.layer
        pixel_tiles = ceil_div(g.batch * prod(g.phase_out), self.pixels) * layer.phases
        blocks = pixel_tiles * layer.groups * ceil_div(layer.filters, self.filters)
        args = tensors | g.arguments | b.prefetching(blocks)
        args |= {"x": b.x, "T": replace(self, splits=1), "ALIGN": pixel_alignment(g), "SPLIT": self.splits > 1}
        return Launch(gemm, (blocks, self.splits), args, self.warps, self.stages)

    def with_splits(self, g: Geometry, gpu: Gpu) -> Iterator[Config]:
        if self.stages == 1:  # an unrolled reduction has no loop whose steps could be shared
            return iter([self])
        if g.layer.pointwise and Hopper.takes(g, gpu):  # hopper's splits are as quick, and need no kernel of their own
            return iter([self])
        return self.splits_in_one_wave(*self._count_work(g), gpu.multiprocessors)

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, (tiles, steps) = GemmCosts.of(gpu), self._count_work(g)
        items = tiles * self.splits
        waves = ceil_div(items, gpu.multiprocessors)
        by_registers = 4 if self.pixels * self.filters <= 64 * 128 else 2 if self.warps == 4 else 1
        by_shared_memory = gpu.shared_bytes // (self.stages * (self.pixels + self.filters) * self.depth * g.item_bytes)
        together = max(1, min(waves, by_registers, by_shared_memory))
        loading = (self.pixels + self.filters) * self.row_time(g, costs, items / waves / gpu.multiprocessors)
        loading = loading + self.pixels * self.depth * self._value_time(g, costs)
        latency = costs.step_latency if self.stages > 1 else costs.unrolled_step_latency
        step = overlapped(self.multiplying_time(g, costs), loading, latency / together)
        store = overlapped(self.store_time(g, costs), self.pixels * self.filters * costs.store_latency / together)
        running = waves * (steps / self.splits * step + store) + self.reduce_time(g, costs)
        return self.packing_time(g, gpu) + start_time(items, gpu, costs) + overlapped(running, memory_time(g, gpu))

    def _value_time(self, g: Geometry, costs: GemmCosts) -> float:
        """What each value of the input costs beyond loading its row."""
        contiguous = not (self.pack or g.layer.x_last)
        loads_singly = pixel_alignment(g) == 1 if contiguous else packed_channels(g, self.operands) % 4 != 0
        if not loads_singly:
            return (contiguous and g.item_bytes == 4) * costs.transpose_time
        striding = pixel_distance(g) * costs.stride_time
        if self.stages > 1:
            return costs.gather_time + striding
        is_long = g.layer.phase_reduction * g.item_bytes > _BYTES_IN_FLIGHT
        return (costs.long_unrolled_gather_time if is_long else costs.unrolled_gather_time) + striding

    def _count_work(self, g: Geometry) -> tuple[int, int]:
        """The number of tiles, and the steps in the reduction of each."""
        layer = g.layer
        columns = layer.groups // self.merge * ceil_div(layer.filters * self.merge, self.filters)
        reduction = layer.phase_taps * packed_channels(g, self.operands)
        return ceil_div(g.pixels, self.pixels) * columns, ceil_div(reduction, self.depth)


def mergeable_groups(layer: Layer, channels: int) -> int:
    """How many small groups to run as one, so that together they have up to `channels` channels."""
    return max((n for n in range(1, channels // layer.channels + 1) if layer.groups % n == 0), default=1)


def pixel_alignment(g: Geometry) -> int:
    """How many pixels of a contiguous input the kernel can load at once."""
    run = gcd(g.size[2], g.vector)
    return run if g.layer.pointwise and not g.layer.x_last and run >= 4 else 1
