"""How long torch takes for a call on a GPU, in microseconds.

cuDNN's choice of kernel is hard to foresee. So the constants are fitted to its better cases, and only `correction`
learns where it is slower. What torch adds is sure: a pass for the bias, and copies of tensors that cuDNN cannot read.
"""

from dataclasses import dataclass
from math import prod

from ..config import Gpu
from ..planning.geometry import Geometry, round_up
from .estimate import Costs, memory_time, overlapped


@dataclass(frozen=True)
class CudnnCosts(Costs):
    start: float = 5
    pointwise_start: float = 2.5
    multiply_rate: float = 3.5e8  # in half precision, given 128 filters or more
    tf32_cost: float = 2  # a factor
    memory_cost: float = 1  # a factor on the time that our kernels take to move the tensors
    pointwise_memory_cost: float = 1
    term_time: float = 1e-3  # for each term of a result's sum, however few results there are
    phase_cost: float = 1.2  # a factor, for a strided transposed layer
    few_channel_cost: float = 2  # a factor on the arithmetic
    misaligned_cost: float = 1.5  # a factor, for a pointwise layer whose rows are no whole vectors
    bias_start: float = 2
    bias_rate: float = 1e6  # bytes of the result
    copy_start: float = 3
    copy_rate: float = 1e6  # bytes of all three tensors


@dataclass(frozen=True)
class ConvolutionCosts(CudnnCosts):
    pass


@dataclass(frozen=True)
class WeightGradientCosts(CudnnCosts):
    pass


def microseconds(g: Geometry, gpu: Gpu) -> float:
    costs = (WeightGradientCosts if g.gradient else ConvolutionCosts).of(gpu)
    bias = costs.bias_start + g.result_bytes / costs.bias_rate
    copies = costs.copy_start + (g.input_bytes + g.weight_bytes + g.result_bytes) / costs.copy_rate
    return _cudnn(g, gpu, costs) + g.bias * bias + _count_copies(g) * copies


def _cudnn(g: Geometry, gpu: Gpu, costs: CudnnCosts) -> float:
    layer = g.layer
    # cuDNN loads the input again for each tap, which few filters do not repay.
    filters = round_up(layer.filters, 32) if layer.taps == 1 else max(round_up(layer.filters, 32), 128)
    channels = round_up(layer.channels, 32 if layer.channels > 8 else 8)
    products = g.pixels * layer.groups * filters * channels * layer.taps / layer.phases
    arithmetic = products / costs.multiply_rate * (costs.tf32_cost if g.item_bytes == 4 else 1)
    if layer.channels <= 8:
        arithmetic = arithmetic * costs.few_channel_cost
    memory = memory_time(g, gpu) * (costs.pointwise_memory_cost if layer.taps == 1 else costs.memory_cost)
    terms = min(g.pixels, 2048) if g.gradient else layer.phase_reduction
    running = overlapped(arithmetic, memory, terms * costs.term_time) * (costs.phase_cost if layer.phases > 1 else 1)
    if layer.pointwise and _is_misaligned(g) and g.pixels > 1:
        running = running * costs.misaligned_cost
    return (costs.pointwise_start if layer.taps == 1 else costs.start) + running


def _is_misaligned(g: Geometry) -> bool:
    layer = g.layer
    rows = (layer.channels, layer.filters) if layer.x_last else (layer.channels, prod(g.size))
    return any(row % g.vector for row in rows)


def _count_copies(g: Geometry) -> int:
    """torch first makes a 1D input contiguous, and cuDNN then makes it channels-last again."""
    layer = g.layer
    if layer.pointwise and not g.gradient:
        return 0
    if layer.rank == 1 and not layer.pointwise:
        return 1 + layer.x_last
    return not layer.x_last or _is_misaligned(g)
