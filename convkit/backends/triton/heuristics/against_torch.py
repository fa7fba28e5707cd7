"""Whether the untuned choice is faster than torch. On a GPU that has no fitted model it never is.

For a dense layer, two fitted estimates are compared. The other layers have a rule for each family, which counts only
where calibration has borne it out.
"""

from ..config import Gpu
from ..families.family import Config, Verdict
from ..families.grouped import suits_cudnn
from ..families.rolling import RollingGradient
from ..planning.geometry import Geometry
from . import rule, torch_estimate
from .correction import corrected

_LIKELY, _SURE = 1.0, 0.8  # our expected time as a share of torch's


def beats_torch(g: Geometry, gpu: Gpu, head_start: float = 0) -> bool:
    """Whether the untuned kernel is likely the faster. `head_start` is the microseconds that it saves elsewhere."""
    return _verdict(g, gpu, head_start) is not Verdict.LOSES


def surely_beats_torch(g: Geometry, gpu: Gpu) -> bool:
    """As `beats_torch`, less the close calls. It decides what `auto` does."""
    return _verdict(g, gpu, 0) is Verdict.WINS


def _verdict(g: Geometry, gpu: Gpu, head_start: float) -> Verdict:
    if gpu.model is None:
        return Verdict.LOSES
    config = rule.choose(g, gpu)
    if verdict := by_rule(g, gpu, config):
        return verdict if config.name in gpu.model.winners else Verdict.LOSES
    ours = corrected(config.microseconds(g, gpu), config, g, gpu)
    torchs = corrected(torch_estimate.microseconds(g, gpu), None, g, gpu)
    share = (ours - head_start) / torchs
    return Verdict.WINS if share < _SURE else Verdict.CLOSE if share < _LIKELY else Verdict.LOSES


def by_rule(g: Geometry, gpu: Gpu, config: Config) -> Verdict | None:
    """The verdict on a call for which there is no estimate of torch's time, and None on any other."""
    layer = g.layer
    if verdict := config.verdict(g, gpu):
        return verdict
    if not g.on_tensor_cores:
        return Verdict.LOSES
    if layer.groups == 1:
        return None
    wins = _wins_grouped_gradient(g, gpu) if g.gradient else _wins_grouped(g)
    return Verdict.WINS if wins else Verdict.LOSES


def _wins_grouped(g: Geometry) -> bool:
    """Whether our general kernels win a grouped layer. They lose only large calls that cuDNN has a good kernel for."""
    layer = g.layer
    if g.pixels * g.all_filters < 1e6:
        return True
    if g.item_bytes == 4:
        return not (layer.channels <= 16 and max(layer.dilation) > 1 and layer.x_last and not g.bias)
    return not (suits_cudnn(g) and (layer.channels <= 16 or layer.rank == 3) and not layer.w_swapped)


def _wins_grouped_gradient(g: Geometry, gpu: Gpu) -> bool:
    layer = g.layer
    if layer.is_depthwise:
        rolling = RollingGradient.best(g, gpu)  # which was expected to be slower, if it can run the call
        rolling_wins = rolling is not None and rolling.verdict(g, gpu) is Verdict.WINS
        gemm_wins = g.item_bytes == 2 and layer.taps > 1 and (layer.taps <= 9 or (layer.rank == 1 and not layer.x_last))
        return rolling_wins or gemm_wins
    if not suits_cudnn(g):
        if g.item_bytes == 2:
            return not _cudnn_sums_wide_groups_faster(g)
        is_long_gemm = layer.channels >= 64 and g.pixels >= 4096  # which cuDNN's TF32 kernels run faster
        return layer.x_last and not is_long_gemm
    if layer.groups * layer.channels <= 64:  # too few to fill the GPU with cuDNN's blocks
        return True
    # With a stride, the input is most of the bytes, and our warps read it in short rows.
    return max(layer.stride) == 1 and (layer.channels == 4 or g.pixels * g.all_filters >= 3e6)


def _cudnn_sums_wide_groups_faster(g: Geometry) -> bool:
    """Whether cuDNN has a good half-precision kernel for the weight's gradient, and torch launches nothing else."""
    layer = g.layer
    has_kernel = layer.channels >= 256 or layer.channels == layer.filters >= 64
    return has_kernel and layer.x_last and not g.bias and g.pixels >= 512
