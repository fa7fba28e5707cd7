"""The quick way from a folded convolution through one of torch's own batch norms.

Without it the result is the same: the norm's `forward` runs as far as `F.batch_norm`, where the provisional tensor
steps in. But that takes as long as a small convolution.
"""

import sys
from functools import cache, partial
from threading import get_ident
from typing import Any

from torch import Tensor, nn

from ..torch_internals import CALL_OVERRIDE, subclass_without_memory
from .provisional import Provisional
from .speculation import Speculation

_TORCHS_NORMS = {nn.BatchNorm1d: 3, nn.BatchNorm2d: 4, nn.BatchNorm3d: 5}  # with their input's dimensions
_SEQUENTIAL = nn.Sequential.forward.__code__


def provisional_for(speculation: Speculation) -> Provisional:
    """A tensor to hand out for the speculation. The norm's next call will look for it, and then be itself again."""
    y, pack = speculation.like, speculation.pack
    shape, norm = y.shape, pack.norm
    if _TORCHS_NORMS.get(type(norm)) == len(shape):
        norm.__dict__.setdefault(CALL_OVERRIDE, partial(_call_norm, norm))
    tensor = pack.spare.pop((shape, get_ident()), None)
    return subclass_without_memory(Provisional, y) if tensor is None else tensor


def remove(module: nn.Module) -> None:
    """Takes the shortcut off a norm whose call never came."""
    if getattr(vars(module).get(CALL_OVERRIDE), "func", None) is _call_norm:
        del vars(module)[CALL_OVERRIDE]


def _call_norm(norm: nn.Module, *args: Any, **kwargs: Any) -> Any:
    attributes = norm.__dict__
    attributes.pop(CALL_OVERRIDE, None)
    if len(args) == 1 and type(args[0]) is Provisional and not kwargs and "forward" not in attributes:
        kept = sys.getrefcount(args[0]) > _usual_references()
        result = args[0]._result
        if type(result) is Speculation and result.value is None and (y := result.claim(norm, kept)) is not None:
            if not kept and sys._getframe(2).f_code is _SEQUENTIAL:  # which now overwrites the only reference to it
                del args[0]._result
                result.pack.spare = {(y.shape, get_ident()): args[0]}  # another thread could take it too early
            return y
    return norm._call_impl(*args, **kwargs)


@cache
def _usual_references() -> int:
    """How many references `_call_norm` counts to an argument that only one variable of its caller holds."""
    maker, probe = nn.Module(), nn.Module()
    vars(maker)[CALL_OVERRIDE] = lambda _: Tensor()
    vars(probe)[CALL_OVERRIDE] = partial(lambda _, *args, **kwargs: sys.getrefcount(args[0]), None)
    return int(nn.Sequential(maker, probe).forward(None))
