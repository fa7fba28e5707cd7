"""Whether the untuned choice is expected to be faster than torch, which decides what `auto` does.

cuDNN's choice of kernel is hard to foresee, so a dense layer is compared with cuDNN at about its best. What torch adds
to that is sure: a pass for the bias, and copies of contiguous tensors. The constants are fitted to H100 timings of 620
layers of image models, to lose on as few as can be rather than to win on the most.
"""

from ..config import Gpu
from ..planning.geometry import Geometry, round_up
from . import gradient_rule, rule, tiles
from .estimate import memory_time, microseconds, overlapped

# Times are in microseconds, and rates are for each.
_QUICKER_THAN_ANY = 5.0  # calls that we estimate at less are all latency, of which ours has less
_LEVEL = 0.97  # estimates closer than this are a tie, which goes to torch
_POINTWISE_START, _START, _GRADIENT_START = 2.5, 5.5, 3.0
_RATE, _GRADIENT_RATE = 3.5e8, 2.8e8  # half-precision multiply-adds, given 128 filters or more
_TERM_TIME = 1.5e-3  # for each term of a result's sum, however few results there are
_BIAS_START, _BIAS_RATE = 2.0, 7.5e5  # bytes of the result
_COPY_START, _COPY_RATE = 3.0, 1.1e6  # bytes of all three tensors


def beats_torch(g: Geometry, gpu: Gpu) -> bool:
    """Whether the untuned kernel should be the faster. Never on a GPU other than Hopper, the only one measured."""
    layer = g.layer
    if not gpu.is_hopper:
        return False
    if g.gradient:
        return _gradient_wins(g, gpu)
    if tiles.is_depthwise(layer):
        return _depthwise_wins(g)
    if not tiles.on_tensor_cores(g):
        return False
    bare = layer.x_last and not g.bias  # torch then runs cuDNN and nothing else
    if layer.phases > 1:
        return not bare or layer.groups > 1 or min(layer.channels, layer.filters) <= 16
    if layer.groups > 1:
        small_groups = layer.channels <= 16 and g.item_bytes == 2 and not layer.w_swapped
        return not (bare and small_groups) or g.pixels * g.all_filters < 1e6
    config = rule.choose(g, gpu)
    if layer.channels <= 16 or config.family == "overlap" or (layer.rank == 1 and not layer.pointwise):
        return True
    if layer.pointwise and layer.y_last and layer.filters % 8 and not layer.channels % 8:
        return True  # cuDNN is slow to store rows that are not aligned
    start, memory = (_POINTWISE_START, 0.75 * memory_time(g)) if layer.taps == 1 else (_START, memory_time(g))
    cudnn = start + overlapped(_arithmetic(g, _RATE), memory, layer.reduction * _TERM_TIME)
    torchs = cudnn + _around_cudnn(g, copies=not layer.x_last and layer.taps > 1)
    return microseconds(g, config, gpu) < max(_LEVEL * torchs, _QUICKER_THAN_ANY)


def _depthwise_wins(g: Geometry) -> bool:
    layer = g.layer
    if layer.x_last:
        ragged = layer.groups > 16 and round_up(layer.groups, 32) > 1.5 * layer.groups  # a tile has 32 channels
        level = (ragged and layer.taps <= 9) or max(layer.input_stride) > 1  # or memory is the limit of both
        if level and not g.bias and g.pixels * g.all_filters > 2e6:
            return False
        return layer.taps <= 27 or rule.strips_pay(g)
    # cuDNN has kernels of its own for small filters over contiguous images of many channels.
    if layer.rank == 2 and g.item_bytes == 2 and layer.groups >= 32 and layer.taps <= 9 and not layer.transposed:
        return g.pixels * g.all_filters < 2e5
    return layer.taps <= 9 or (tiles.toeplitz_takes(g) and (layer.rank == 1 or g.size[2] % 8 == 0))


def _gradient_wins(g: Geometry, gpu: Gpu) -> bool:
    layer = g.layer
    if g.item_bytes > 2:
        return False
    if layer.groups > 1:
        return layer.channels > 1 or layer.taps <= 9
    cudnn = _GRADIENT_START * (1 + (layer.taps > 1)) + overlapped(_arithmetic(g, _GRADIENT_RATE), 0.9 * memory_time(g))
    torchs = cudnn + _around_cudnn(g, copies=not layer.x_last)
    return layer.channels <= 4 or gradient_rule.microseconds(g, gradient_rule.choose(g, gpu), gpu) < torchs


def _arithmetic(g: Geometry, rate: float) -> float:
    """cuDNN's time for the multiply-adds. cuDNN loads the input again for each tap, which few filters do not repay."""
    filters = g.layer.filters if g.layer.taps == 1 else max(g.layer.filters, 128)
    return g.pixels * filters * g.layer.reduction * g.item_bytes / 2 / rate


def _around_cudnn(g: Geometry, copies: bool) -> float:
    copying = _COPY_START + (g.input_bytes + g.weight_bytes + g.result_bytes) / _COPY_RATE
    return g.bias * (_BIAS_START + g.result_bytes / _BIAS_RATE) + copies * copying
