"""convkit's class for each of torch's convolution modules, and for any subclass of one."""

import re
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from torch import nn
from torch.compiler import is_compiling

from . import nn as ours
from .rerouting import Reroute

CLASSES: dict[Any, Any] = {getattr(nn, name): getattr(ours, name) for name in ours.__all__}
_METHODS = ("forward", "_conv_forward")


@cache
def converted_class(cls: Any) -> type:
    """Returns the class that `convert` gives to a module of class `cls`.

    A user's subclass keeps its own methods. What it inherited from torch's class, it now inherits from ours.
    """
    if cls in CLASSES:
        return CLASSES[cls]
    torchs = next(base for base in CLASSES if issubclass(cls, base))
    base = CLASSES[torchs]

    def reduce(module: Any, protocol: int) -> tuple[Any, ...]:
        return blank, (cls,), module.__getstate__()  # pickle cannot find this class by its name

    members: dict[str, Any] = {"_convkit_original": cls, "__reduce_ex__": reduce, "__module__": cls.__module__}
    names = _names_in_methods(cls, torchs)
    members["_convkit_writes_data"] = any("data" in used for used in names)
    if any(map(_may_call_functional, names)):
        # Every way through the layer then ends in torch's function, and so is rerouted exactly once.
        base = type(base.__name__, (base,), {name: _torchs_method(torchs, name) for name in _METHODS})
        members["forward"] = _rerouted(cls)
    return type(cls)(cls.__name__, (cls, base), members)


def blank(cls: type) -> Any:
    """Returns an empty instance of the converted class, for pickle to fill."""
    return object.__new__(converted_class(cls))


def _names_in_methods(cls: type, torchs: type) -> list[set[str]]:
    """Returns the global and attribute names used by each `forward` and `_conv_forward` that the subclass defines."""
    owners = [vars(owner) for owner in cls.__mro__ if owner not in torchs.__mro__]
    methods = [owner[name] for owner in owners for name in _METHODS if name in owner]
    return [set(getattr(getattr(method, "__code__", None), "co_names", ())) for method in methods]


def _may_call_functional(names: set[str]) -> bool:
    """Whether a method may do more than hand the convolution on to the inherited one.

    A wrong guess changes no result: it leaves a call to torch, or costs the microseconds of rerouting.
    """
    return names.isdisjoint(_METHODS) or any(re.search(r"(?i)conv.*[123]d", name) for name in names)


def _torchs_method(torchs: type, name: str) -> Callable[..., Any]:
    """Returns a method that looks up torch's method on every call, since someone may patch it later."""

    @wraps(getattr(torchs, name))
    def method(layer: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(torchs, name)(layer, *args, **kwargs)

    return method


def _rerouted(cls: Any) -> Callable[..., Any]:
    @wraps(cls.forward)
    def forward(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return cls.forward(layer, *args, **kwargs)
        with Reroute(partial(ours.convolve_as, layer)):
            return cls.forward(layer, *args, **kwargs)

    return forward


def is_convolution(module: nn.Module) -> bool:
    return isinstance(module, tuple(CLASSES))
