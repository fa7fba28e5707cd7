"""MKLDNN or THNN: by stored measurement where there is one, and otherwise by rule."""

from math import prod

import torch

from ..problem import CHANNELS_LAST
from . import cpu_tuning, mkldnn
from .call import Call


def instead_of_torch(call: Call) -> str | None:
    """The backend that `auto` runs, or None where torch's own choice is not known to be beaten."""
    if mkldnn.missing(call.device) or not torch.backends.mkldnn.enabled:
        return None
    if tuned := cpu_tuning.load(call):
        return None if tuned.winner == "torch" else tuned.winner
    return _by_rule(call)


def _by_rule(call: Call) -> str | None:
    return None


def packing_pays(call: Call) -> bool:
    """Packed weights work only on channels-last activations, and turning those may cost more than it saves."""
    p = call.problem
    return bool(torch.backends.mkldnn.enabled) and (p.layout == CHANNELS_LAST or prod(p.w) > prod(p.x) + prod(p.y))
