"""The portable gradient of a weight: a GEMM of filters × (taps · channels), summed over the pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from ..config import Gpu
from ..heuristics.estimate import memory_time, overlapped, packing
from ..kernels.gradient import gradient
from ..planning.builder import Builder, Operands
from ..planning.geometry import Geometry, ceil_div, power_of_two
from ..planning.gradient import add_sum, divisor, split_size
from ..planning.launch import Launch
from .family import Config
from .gemm import mergeable_groups

# filters, taps × channels, pixels in a step
_MENU = [(64, 64, 128), (128, 64, 64), (128, 128, 64)]
_MORE = [(64, 64, 64), (64, 128, 64), (128, 256, 64), (64, 256, 32), (128, 128, 32), (32, 32, 128)]

# Fitted to H100 timings of 48 layers. Rates are bytes a microsecond, and times are microseconds.
_LOAD_RATE = 8.5e4  # of a multiprocessor
_STEP_LATENCY, _ISSUE_RATE = 0.22, 1.1e5  # of a block; other blocks on its multiprocessor hide these
_STORE_TIME, _SCATTER_TIME = 8e-5, 1.5e-3  # for each result of a block; a contiguous weight is stored singly
_SUM_LAUNCH, _SUM_TIME, _SUM_SCATTER_TIME = 1.4, 1.6e-6, 1.1e-5  # the last two for each partial sum, and each weight
_START, _GATHER_TIME = 1.85, 9.57e-5  # the second for each gradient that is loaded singly

_MAX_PARTIAL_SUMS = 14e6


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
        return [cls.tile(g, gpu, *sides) for sides in (_MENU if g.item_bytes == 2 else _MENU[:1])]

    @classmethod
    def without_scratch(cls, g: Geometry, gpu: Gpu) -> Config:
        return replace(cls.tile(g, gpu, *_MORE[0]), pack=False)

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
        return self.pack * packing(g.input_bytes) + _START + overlapped(self._running_time(g, gpu), memory_time(g))

    def _running_time(self, g: Geometry, gpu: Gpu) -> float:
        blocks = ceil_div(self._count_tiles(g) * self.splits, gpu.multiprocessors)  # on one multiprocessor
        loaded, area = (self.filters + self.columns) * self.pixels * g.item_bytes, self.filters * self.columns
        by_registers = 1 if self.warps == 8 else 2 if area >= 128 * 128 else 4
        together = min(blocks, by_registers, max(1, gpu.shared_bytes // (loaded * self.stages)))
        step = loaded / _LOAD_RATE + (_STEP_LATENCY + loaded / _ISSUE_RATE) / together
        step += _gathers(g) * self.filters * self.pixels * _GATHER_TIME
        steps = ceil_div(ceil_div(g.pixels, self.pixels), self.splits)
        weights, scattered = g.all_filters * g.layer.reduction, not g.layer.w_last
        if self.splits == 1:
            return blocks * (steps * step + area * (_STORE_TIME + scattered * _SCATTER_TIME))
        adding = _SUM_LAUNCH + weights * (self.splits * _SUM_TIME + scattered * _SUM_SCATTER_TIME)
        return blocks * (steps * step + area * _STORE_TIME) + adding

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
