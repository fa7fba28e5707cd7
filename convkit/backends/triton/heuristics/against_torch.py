"""Whether the untuned choice is faster than torch.

A specialist family gives its own verdict. cuDNN's choice of kernel is hard to foresee, so a dense layer is compared
with cuDNN at about its best. What torch adds to that is sure: a pass for the bias, and copies of contiguous tensors.
The constants are fitted to H100 timings of 1,300 layers of image models.
"""

from math import prod

from ..config import Gpu
from ..families import Gemm, Halo
from ..families.dense import Dense
from ..families.family import Config, Verdict
from ..planning.geometry import Geometry
from . import rule
from .estimate import memory_time, overlapped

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
    config = rule.choose(g, gpu)
    if verdict := config.verdict(g, gpu):
        return verdict is not Verdict.LOSES
    if g.gradient:
        return _gradient_wins(g, config, gpu, head_start)
    if not g.on_tensor_cores:
        return False
    if layer.phases > 1:
        return not _is_bare(g) or layer.groups > 1 or min(layer.channels, layer.filters) <= 16
    if layer.groups > 1:
        small_groups = layer.channels <= 16 and g.item_bytes == 2 and not layer.w_swapped
        return not (_is_bare(g) and small_groups) or g.pixels * g.all_filters < 1e6
    if layer.channels <= 16 or not isinstance(config, Dense) or (layer.rank == 1 and not layer.pointwise):
        return True
    if _defeats_cudnn(g, config):
        return True
    return config.microseconds(g, gpu) - head_start < max(_LEVEL * _torchs_time(g, config), _QUICKER_THAN_ANY)


def surely_beats_torch(g: Geometry, gpu: Gpu) -> bool:
    """As `beats_torch`, less the kinds of layer on which cuDNN is sometimes well ahead. It decides what `auto` does."""
    layer = g.layer
    if not beats_torch(g, gpu):
        return False
    config = rule.choose(g, gpu)
    if verdict := config.verdict(g, gpu):
        return verdict is Verdict.WINS
    if not isinstance(config, Dense) or layer.phases > 1 or layer.groups > 1 or _defeats_cudnn(g, config):
        return True
    ours = config.microseconds(g, gpu)
    if layer.taps > 1:
        return layer.channels <= 16 or layer.rank == 1 or ours < _SURE_SHARE * _torchs_time(g, config)
    # A GEMM, at which cuBLAS is very good. Our lead is in latency, which a second launch gives away.
    aligned = not (layer.channels % g.vector or layer.filters % g.vector)
    one_launch = config.splits == 1 and not layer.w_swapped and (layer.x_last or not config.operands.packed)
    quick = ours < (_SURELY_QUICK if layer.x_last else _SURELY_QUICK_CONTIGUOUS) or layer.channels <= 16
    share = _SURE_POINTWISE_SHARE if aligned and (layer.x_last or g.bias) else _SURE_MISALIGNED_SHARE
    return (aligned and one_launch and quick) or ours < share * _torchs_time(g, config)


def _is_bare(g: Geometry) -> bool:
    """Whether torch runs cuDNN and nothing else."""
    return g.layer.x_last and not g.bias


def _defeats_cudnn(g: Geometry, config: Config) -> bool:
    """Whether it is a pointwise layer with rows that our gemm kernel loads as vectors, but cuDNN does not."""
    layer = g.layer
    if not layer.pointwise or not isinstance(config, Gemm) or layer.channels % 8:
        return False
    return layer.filters % 8 > 0 if layer.x_last else prod(g.size) % 8 == 4 and layer.filters % 8 == 0


def _torchs_time(g: Geometry, config: Config) -> float:
    layer = g.layer
    start, memory = (_POINTWISE_START, 0.75 * memory_time(g)) if layer.taps == 1 else (_START, memory_time(g))
    cudnn = start + overlapped(_arithmetic(g, _RATE), memory, layer.reduction * _TERM_TIME)
    if isinstance(config, Halo) and layer.taps > 1 and layer.x_last and not layer.w_swapped:
        cudnn *= _HALO_LAYER_COST
    return cudnn + _around_cudnn(g, copies=not layer.x_last and layer.taps > 1)


def _gradient_wins(g: Geometry, config: Config, gpu: Gpu, head_start: float) -> bool:
    layer = g.layer
    if g.item_bytes > 2:
        return False
    if layer.groups > 1:
        return layer.channels > 1 or layer.taps <= 9
    cudnn = _GRADIENT_START * (1 + (layer.taps > 1)) + overlapped(_arithmetic(g, _GRADIENT_RATE), 0.9 * memory_time(g))
    torchs = cudnn + _around_cudnn(g, copies=not layer.x_last)
    return layer.channels <= 4 or config.microseconds(g, gpu) < torchs + head_start


def _arithmetic(g: Geometry, rate: float) -> float:
    """cuDNN's time for the multiply-adds. cuDNN loads the input again for each tap, which few filters do not repay."""
    filters = g.layer.filters if g.layer.taps == 1 else max(g.layer.filters, 128)
    return g.pixels * filters * g.layer.reduction * g.item_bytes / 2 / rate


def _around_cudnn(g: Geometry, copies: bool) -> float:
    copying = _COPY_START + (g.input_bytes + g.weight_bytes + g.result_bytes) / _COPY_RATE
    return g.bias * (_BIAS_START + g.result_bytes / _BIAS_RATE) + copies * copying
