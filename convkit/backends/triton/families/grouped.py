"""Layers of small groups and their gradients on the rolling kernels, on tensor cores."""

from dataclasses import dataclass
from typing import Self

from ..config import Gpu
from ..planning.geometry import Geometry, power_of_two, round_up
from ..planning.sweep import WARP_FILTERS, Sweep, can_sweep
from .family import Verdict
from .gemm import mergeable_groups
from .hopper import Hopper
from .sweeping import SweepCosts, Sweeping, blocks_by_registers, filter_parts

_STRIPS = 16  # in a block: the smallest side of a product
_MAX_DEPTH = 32
_OTHER_REGISTERS, _MAX_REGISTERS = 36, 205  # Triton's operands on their way need the rest
_MAX_STEP_BYTES = 40 * 1024  # each stage of the pipeline holds a step in shared memory
_WARP_SHARED_BYTES = 6 * 1024  # for its weights and its changes of layout


@dataclass(frozen=True)
class TensorCoreCosts(SweepCosts):
    """Here a value is a matrix of 16 × 16, so each takes longer than in a depthwise layer."""

    product_work: float = 1.5e-3
    load_work: float = 6e-3
    contiguous_load_work: float = 2e-2
    weight_work: float = 5e-3
    lone_warp_cost: float = 2


@dataclass(frozen=True)
class GroupedCosts(TensorCoreCosts):
    pass


@dataclass(frozen=True)
class GroupedGradientCosts(TensorCoreCosts):
    pass


@dataclass(frozen=True)
class Grouped(Sweeping):
    name = "grouped"
    costs = GroupedCosts

    warps: int = 1

    @classmethod
    def menu(cls, g: Geometry) -> list[Self]:
        if not _has_small_groups(g):
            return []
        # The warps of a block read whole cache lines of a channels-last input between them.
        merged = g.layer.groups // _merge(g)
        warps = [power_of_two(merged, most=most) for most in (4, 2)] if g.layer.x_last else [1]
        tiles = [cls(length, g.out[1], count) for length in _lengths(g) for count in dict.fromkeys(warps)]
        return [tile for tile in tiles if _fits(tile, g)]

    @classmethod
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Self]:
        """Leaves out the layers on which the kernel is far slower than its estimate."""
        layer = g.layer
        # A dilated window leaves registers for short strips only. With a stride, the implicit GEMM is slower still.
        is_dilated = layer.x_last and max(layer.dilation) > 1 and max(layer.stride) == 1
        suits_hopper = layer.channels > 16 and max(layer.input_stride) > 1 and Hopper.takes(g, gpu)
        return [] if is_dilated or suits_hopper else super().rivals(g, gpu)

    def sweep(self, g: Geometry) -> Sweep:
        planes, lines, _ = g.layer.kernel
        return Sweep(g.layer, self.length, _STRIPS, self.warps, planes, lines, merge=_merge(g))

    def resident(self, g: Geometry, gpu: Gpu) -> int:
        t = self.sweep(g)
        shared_bytes = (t.stages - 1) * _step_bytes(t, g) + t.warps * _WARP_SHARED_BYTES
        return max(1, min(blocks_by_registers(_registers(t, g), t.warps), gpu.shared_bytes // shared_bytes))

    def tallest(self, g: Geometry) -> int:
        """Keeps pieces short where a strided, transposed layer writes a contiguous result, which is then faster."""
        return 10 if g.layer.output_stride[2] > 1 and not g.layer.x_last else super().tallest(g)

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        strided = max(g.layer.input_stride) > 1
        return Verdict.CLOSE if suits_cudnn(g) and strided and g.layer.channels > 16 else Verdict.WINS


@dataclass(frozen=True)
class GroupedGradient(Sweeping):
    name = "grouped_gradient"
    costs = GroupedGradientCosts
    weight_gradient = True

    lines: int  # of the filter, that one block sums
    planes: int = 1
    splits: int = 1

    @classmethod
    def menu(cls, g: Geometry) -> list[Self]:
        if not _has_small_groups(g):
            return []
        tiles = (cls(length, g.out[1], lines, planes) for planes, lines in filter_parts(g) for length in _lengths(g))
        return [tile for tile in tiles if _fits(tile, g)]

    def sweep(self, g: Geometry) -> Sweep:
        return Sweep(g.layer, self.length, _STRIPS, 1, self.planes, self.lines, merge=_merge(g))

    def resident(self, g: Geometry, gpu: Gpu) -> int:
        return blocks_by_registers(255, warps=1)  # the kernel uses nearly all 255 registers

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict | None:
        return None if suits_cudnn(g) else Verdict.WINS


def suits_cudnn(g: Geometry) -> bool:
    """Whether torch runs one of cuDNN's own kernels for small groups, and nothing else. Otherwise it is far slower."""
    layer = g.layer
    has_kernel = layer.channels == layer.filters and layer.channels in (4, 8, 16, 32) and layer.rank > 1
    return has_kernel and layer.x_last and g.item_bytes == 2 and not g.bias


def _merge(g: Geometry) -> int:
    return mergeable_groups(g.layer, 16)


def _has_small_groups(g: Geometry) -> bool:
    layer = g.layer
    if layer.is_depthwise or not (can_sweep(g) and g.on_tensor_cores):
        return False
    channels, filters = _merge(g) * layer.channels, _merge(g) * layer.filters
    in_vectors = channels % 4 == 0 and filters % 4 == 0
    return channels <= _MAX_DEPTH and filters <= 4 * WARP_FILTERS and (in_vectors or not layer.x_last)


def _lengths(g: Geometry) -> list[int]:
    """Returns the strip lengths to try. In a contiguous layer, a block's strips must be neighbouring pixels."""
    lengths = [4, 2, 1] if g.layer.x_last else [1]
    if g.gradient and g.item_bytes == 4:  # four columns would spill
        lengths = lengths[-2:]
    return list(dict.fromkeys(round_up(length, g.layer.output_stride[2]) for length in lengths))


def _registers(t: Sweep, g: Geometry) -> int:
    """Estimates a thread's registers. A warp's matrices are spread over its threads, 128 bytes to a register."""
    weight_bytes, window_bytes = (4, g.item_bytes) if g.gradient else (g.item_bytes, 4)
    held = t.taps * t.depth * WARP_FILTERS * weight_bytes + t.slots * t.length * t.strips * WARP_FILTERS * window_bytes
    loaded = t.step_values * t.strips * t.depth * 4 if t.stages == 1 else 0
    return (held + loaded) // 128 + _OTHER_REGISTERS


def _step_bytes(t: Sweep, g: Geometry) -> int:
    return t.step_values * t.strips * t.warps * t.depth * g.item_bytes


def _fits(tile: Sweeping, g: Geometry) -> bool:
    t = tile.sweep(g)
    return _registers(t, g) <= _MAX_REGISTERS and _step_bytes(t, g) <= _MAX_STEP_BYTES
