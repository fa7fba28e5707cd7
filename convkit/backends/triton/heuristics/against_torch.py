"""Whether the untuned choice is faster than torch.

cuDNN's choice of kernel is hard to foresee, so a dense layer is compared with cuDNN at about its best. What torch adds
to that is sure: a pass for the bias, and copies of contiguous tensors. The constants are fitted to H100 timings of
1,300 layers of image models.
"""

from math import prod

from ..config import Config, Gpu
from ..planning.geometry import Geometry, round_up
from . import gradient_rule, rule, tiles
from .estimate import memory_time, microseconds, overlapped

# Times are in microseconds, and rates are for each.
_QUICKER_THAN_ANY = 5.0  # calls that we estimate at less are all latency, of which ours has less
_LEVEL = 0.97  # estimates closer than this are a tie, which goes to torch
_SURELY_QUICK, _SURELY_QUICK_CONTIGUOUS = 4.0, 3.3
_SURE_SHARE, _SURE_POINTWISE_SHARE, _SURE_MISALIGNED_SHARE = 0.9, 0.85, 0.6  # of torch's estimated time
_POINTWISE_START, _START, _GRADIENT_START = 2.5, 5.5, 3.0
_RATE, _GRADIENT_RATE = 3.5e8, 2.8e8  # half-precision multiply-adds, given 128 filters or more
_HALO_LAYER_COST = 1.25  # on the layers that suit the halo kernel, cuDNN takes at least this much longer
_TERM_TIME = 1.5e-3  # for each term of a result's sum, however few results there are
_BIAS_START, _BIAS_RATE = 2.0, 7.5e5  # bytes of the result
_COPY_START, _COPY_RATE = 3.0, 1.1e6  # bytes of all three tensors


def beats_torch(g: Geometry, gpu: Gpu, head_start: float = 0) -> bool:
    """Whether the untuned kernel should be the faster. Never on a GPU other than Hopper, the only one measured.

    `head_start` is the microseconds that it saves elsewhere, or if negative, those that it must gain.
    """
    layer = g.layer
    if not gpu.is_hopper or memory_time(g) + _arithmetic(g, _RATE) < -head_start:
        return False
    if g.gradient:
        return _gradient_wins(g, gpu, head_start)
    if tiles.is_depthwise(layer):
        return _depthwise_wins(g)
    if not tiles.on_tensor_cores(g):
        return False
    if layer.phases > 1:
        return not _is_bare(g) or layer.groups > 1 or min(layer.channels, layer.filters) <= 16
    if layer.groups > 1:
        small_groups = layer.channels <= 16 and g.item_bytes == 2 and not layer.w_swapped
        return not (_is_bare(g) and small_groups) or g.pixels * g.all_filters < 1e6
    config = rule.choose(g, gpu)
    if layer.channels <= 16 or config.family == "overlap" or (layer.rank == 1 and not layer.pointwise):
        return True
    if _defeats_cudnn(g, config):
        return True
    return microseconds(g, config, gpu) - head_start < max(_LEVEL * _torchs_time(g, config), _QUICKER_THAN_ANY)


def surely_beats_torch(g: Geometry, gpu: Gpu) -> bool:
    """As `beats_torch`, less the kinds of layer on which cuDNN is sometimes well ahead. It decides what `auto` does."""
    layer = g.layer
    if not beats_torch(g, gpu):
        return False
    if g.gradient or layer.phases > 1:
        return True
    if tiles.is_depthwise(layer):
        return g.bias or _depthwise_is_safe(g)
    config = rule.choose(g, gpu)
    if layer.groups > 1 or config.family == "overlap" or _defeats_cudnn(g, config):
        return True
    ours = microseconds(g, config, gpu)
    if layer.taps > 1:
        return layer.channels <= 16 or layer.rank == 1 or ours < _SURE_SHARE * _torchs_time(g, config)
    # A GEMM, at which cuBLAS is very good. Our lead is in latency, which a second launch gives away.
    aligned = not (layer.channels % g.vector or layer.filters % g.vector)
    one_launch = config.splits == 1 and not layer.w_swapped and (layer.x_last or not config.pack)
    quick = ours < (_SURELY_QUICK if layer.x_last else _SURELY_QUICK_CONTIGUOUS) or layer.channels <= 16
    share = _SURE_POINTWISE_SHARE if aligned and (layer.x_last or g.bias) else _SURE_MISALIGNED_SHARE
    return (aligned and one_launch and quick) or ours < share * _torchs_time(g, config)


def _is_bare(g: Geometry) -> bool:
    """Whether torch runs cuDNN and nothing else."""
    return g.layer.x_last and not g.bias


def _defeats_cudnn(g: Geometry, config: Config) -> bool:
    """Whether it is a pointwise layer with rows that our gemm kernel loads as vectors, but cuDNN does not."""
    layer = g.layer
    if not layer.pointwise or config.family != "gemm" or layer.channels % 8:
        return False
    return layer.filters % 8 > 0 if layer.x_last else prod(g.size) % 8 == 4 and layer.filters % 8 == 0


def _torchs_time(g: Geometry, config: Config) -> float:
    layer = g.layer
    start, memory = (_POINTWISE_START, 0.75 * memory_time(g)) if layer.taps == 1 else (_START, memory_time(g))
    cudnn = start + overlapped(_arithmetic(g, _RATE), memory, layer.reduction * _TERM_TIME)
    if config.family == "halo" and layer.taps > 1 and layer.x_last and not layer.w_swapped:
        cudnn *= _HALO_LAYER_COST
    return cudnn + _around_cudnn(g, copies=not layer.x_last and layer.taps > 1)


def _depthwise_wins(g: Geometry) -> bool:
    layer, results = g.layer, g.pixels * g.all_filters
    if layer.x_last:
        if layer.groups % 4 and layer.groups > 16:  # no kernel of ours loads those as vectors
            return layer.taps <= 27 and results < 1e5
        ragged = layer.groups > 16 and round_up(layer.groups, 32) > 1.5 * layer.groups  # a tile has 32 channels
        level = (ragged and layer.taps <= 9) or max(layer.input_stride) > 1  # or memory is the limit of both
        if level and not g.bias and results > 2e6:
            return False
        return layer.taps <= 27 or rule.strips_pay(g)
    # cuDNN has kernels of its own for small filters over contiguous images of many channels.
    if layer.rank == 2 and g.item_bytes == 2 and layer.groups >= 32 and layer.taps <= 9 and not layer.transposed:
        return results < 2e5
    return layer.taps <= 9 or (tiles.toeplitz_takes(g) and (layer.rank == 1 or g.size[2] % 8 == 0))


def _depthwise_is_safe(g: Geometry) -> bool:
    layer = g.layer
    if not layer.x_last:
        return layer.rank == 1 or not 9 < layer.taps <= 25
    return max(layer.stride) == 1 if rule.strips_pay(g) else g.pixels * g.all_filters < 3e5


def _gradient_wins(g: Geometry, gpu: Gpu, head_start: float) -> bool:
    layer = g.layer
    if g.item_bytes > 2:
        return False
    if layer.groups > 1:
        return layer.channels > 1 or layer.taps <= 9
    cudnn = _GRADIENT_START * (1 + (layer.taps > 1)) + overlapped(_arithmetic(g, _GRADIENT_RATE), 0.9 * memory_time(g))
    torchs = cudnn + _around_cudnn(g, copies=not layer.x_last)
    return layer.channels <= 4 or gradient_rule.microseconds(g, gradient_rule.choose(g, gpu), gpu) < torchs + head_start


def _arithmetic(g: Geometry, rate: float) -> float:
    """cuDNN's time for the multiply-adds. cuDNN loads the input again for each tap, which few filters do not repay."""
    filters = g.layer.filters if g.layer.taps == 1 else max(g.layer.filters, 128)
    return g.pixels * filters * g.layer.reduction * g.item_bytes / 2 / rate


def _around_cudnn(g: Geometry, copies: bool) -> float:
    copying = _COPY_START + (g.input_bytes + g.weight_bytes + g.result_bytes) / _COPY_RATE
    return g.bias * (_BIAS_START + g.result_bytes / _BIAS_RATE) + copies * copying
