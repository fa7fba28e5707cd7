"""Whether the untuned choice is faster than torch. On a GPU that has no fitted model it never is.

For a dense layer, two fitted estimates are compared. The other layers have a rule for each family, which counts only
where calibration has borne it out.
"""

from ..config import Gpu
from ..families.family import Config, Verdict
from ..planning.geometry import Geometry
from . import rule, torch_estimate

# Our time as a share of torch's. That estimate is of torch's better cases, so a little more is still likely to win.
_LIKELY, _SURE = 1.05, 0.87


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
    share = (config.microseconds(g, gpu) - head_start) / torch_estimate.microseconds(g, gpu)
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
    if g.gradient:
        wins = g.item_bytes == 2 and (layer.channels > 1 or layer.taps <= 9)
    else:  # cuDNN has kernels of its own for large calls of small groups
        small_groups = layer.channels <= 16 and (g.item_bytes == 2 or max(layer.dilation) > 1) and not layer.w_swapped
        wins = not (small_groups and layer.x_last and not g.bias) or g.pixels * g.all_filters < 1e6
    return Verdict.WINS if wins else Verdict.LOSES
