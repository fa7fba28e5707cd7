"""What every family's estimate of its time is made of. Times are in microseconds, and rates are for each."""

from dataclasses import dataclass, fields
from functools import lru_cache
from math import prod
from typing import Any, Self, cast

from ....calibration.gpu import GpuModel, shipped
from ..config import H100, Gpu
from ..planning.geometry import Geometry

_SHARPNESS = 4


@dataclass(frozen=True)
class Costs:
    """A subclass has the constants of one estimate. Its defaults are rough guesses, from which a fit starts.

    The fit passes arrays in their place, so an estimate may do arithmetic on them but never compare them.
    """

    @classmethod
    def of(cls, gpu: Gpu) -> Self:
        """The fitted constants. A GPU that has none ranks its tiles by Hopper's."""
        return _fitted(cast(Any, cls), gpu.model or shipped(H100.capability))


@lru_cache(maxsize=64)
def _fitted(kind: Any, model: GpuModel | None) -> Any:
    fitted = model.costs.get(kind.__name__, {}) if model else {}
    return kind(**{field.name: fitted[field.name] for field in fields(kind) if field.name in fitted})


@dataclass(frozen=True)
class MemoryCosts(Costs):
    read_rate: float = 3e6  # bytes
    write_rate: float = 3e6
    pack_start: float = 1.3
    pack_rate: float = 1.2e6
    single_load_time: float = 1e-6  # more for each value, to pack planes that are no whole vectors
    pass_start: float = 1.5
    pass_rate: float = 3e6
    merge_start: float = 2  # of the kernel that finishes statistics
    merge_time: float = 5e-5  # for each filter of each tile that left moments
    sum_start: float = 1.5  # of the kernel that adds up a weight's partial gradients
    sum_time: float = 2e-6  # for each partial sum
    split_time: float = 0.005  # for each split, however few sums it has


def memory_time(g: Geometry, gpu: Gpu) -> float:
    """The time to move each tensor once. A stride longer than the kernel leaves input unread."""
    costs = MemoryCosts.of(gpu)
    share = prod(min(1, taps / stride) for taps, stride in zip(g.layer.kernel, g.layer.input_stride, strict=True))
    operands = sum(step.tensors for step in g.epilogue.steps)
    read = g.input_bytes * share + g.weight_bytes + g.result_bytes * operands
    return read / costs.read_rate + g.result_bytes / (costs.read_rate if g.gradient else costs.write_rate)


def pass_time(size: float, gpu: Gpu) -> float:
    """The time of an elementwise kernel that moves this many bytes."""
    costs = MemoryCosts.of(gpu)
    return costs.pass_start + size / costs.pass_rate


def pass_over_input(g: Geometry, gpu: Gpu) -> float:
    """The time to copy the input, with the prologue on the way."""
    return pass_time(g.input_bytes * (2 + g.prologue.tensors), gpu)


def summing_time(g: Geometry, gpu: Gpu, splits: int) -> float:
    """The time to add up the partial gradients that a sweep leaves."""
    costs = MemoryCosts.of(gpu)
    return costs.sum_start + splits * (costs.split_time + g.all_filters * g.layer.reduction * costs.sum_time)


def packing(size: int, gpu: Gpu, single_values: int = 0) -> float:
    """The time to pack this many bytes, of which some values cannot be loaded as vectors."""
    costs = MemoryCosts.of(gpu)
    return costs.pack_start + size / costs.pack_rate + single_values * costs.single_load_time


def single_inputs(g: Geometry) -> int:
    """The values of the input that packing loads one by one."""
    return g.input_bytes // g.item_bytes if not g.layer.x_last and prod(g.size) % 8 else 0


def pixel_distance(g: Geometry) -> int:
    """The bytes between the inputs of neighbouring pixels, up to a cache line. Gathering them is slower with more."""
    layer = g.layer
    return min(128, layer.input_stride[2] * g.item_bytes * (layer.x_pitch if layer.x_last else 1))


def overlapped(*times: float) -> float:
    """The time of things that run at once. Those that take about as long as the longest get in its way."""
    return sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS)
