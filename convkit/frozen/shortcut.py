"""The quick way from a folded convolution through one of torch's own batch norms.

Without it the result is the same: the norm's `forward` runs as far as `F.batch_norm`, where the provisional tensor
steps in. But that takes as long as a small convolution.
"""

from functools import partial
from typing import Any

from torch import nn

from ..patches import if_torchs_own
from ..torch_internals import CALL_OVERRIDE
from . import folding
from .provisional import Provisional

_TORCHS_NORMS = {3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}  # by their input's dimensions
_TORCHS_FORWARD = if_torchs_own(nn.BatchNorm2d.forward, nn.modules.batchnorm)


def offer(norm: nn.Module, dimensions: int) -> None:
    """Makes the norm's next call, and only that call, look for a folded result first."""
    cls, attributes = type(norm), norm.__dict__
    if cls is _TORCHS_NORMS[dimensions] and cls.forward is _TORCHS_FORWARD and "forward" not in attributes:
        attributes.setdefault(CALL_OVERRIDE, partial(_call_norm, norm))


def withdraw(norm: nn.Module) -> None:
    """Take the shortcut off a norm whose call never came."""
    if getattr(vars(norm).get(CALL_OVERRIDE), "func", None) is _call_norm:
        vars(norm).pop(CALL_OVERRIDE, None)


def _call_norm(norm: Any, *args: Any, **kwargs: Any) -> Any:
    norm.__dict__.pop(CALL_OVERRIDE, None)
    if len(args) == 1 and type(args[0]) is Provisional and not kwargs and not folding.norm_obstacle(norm):
        result = args[0]._result
        if not result.is_used and (y := result.batch_norm(folding.own_arguments(norm), False, norm.eps)) is not None:
            return y
    return norm._call_impl(*args, **kwargs)
