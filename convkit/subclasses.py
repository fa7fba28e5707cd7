"""convkit's class for each of torch's convolution modules, and for any subclass of one."""

import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from . import nn as ours

CLASSES: dict[Any, Any] = {getattr(nn, name): getattr(ours, name) for name in ours.__all__}
_METHODS = ("forward", "_conv_forward")


@cache
def converted_class(cls: Any) -> type:
    """The class that `convert` gives a module.

    A subclass keeps its own methods, and what they inherit from torch's class they now get from ours.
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
        base = type(base.__name__, (base,), {name: getattr(torchs, name) for name in _METHODS})
        members["forward"] = _rerouted(cls)
    return type(cls)(cls.__name__, (cls, base), members)


def blank(cls: type) -> Any:
    """An instance of the converted class for pickle to fill."""
    return object.__new__(converted_class(cls))


def _names_in_methods(cls: type, torchs: type) -> list[set[str]]:
    """The globals and attributes that each of the class's own `forward` and `_conv_forward` methods names."""
    owners = [vars(owner) for owner in cls.__mro__ if owner not in torchs.__mro__]
    methods = [owner[name] for owner in owners for name in _METHODS if name in owner]
    return [set(getattr(getattr(method, "__code__", None), "co_names", ())) for method in methods]


def _may_call_functional(names: set[str]) -> bool:
    """Whether a method may do more than hand the convolution on to the inherited one.

    A wrong guess changes no result: it leaves a call to torch, or costs the microseconds of rerouting.
    """
    return names.isdisjoint(_METHODS) or any(re.search(r"(?i)conv.*[123]d", name) for name in names)


def _rerouted(cls: Any) -> Callable[..., Any]:
    @wraps(cls.forward)
    def forward(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return cls.forward(layer, *args, **kwargs)
        with _Reroute(layer):
            return cls.forward(layer, *args, **kwargs)

    return forward


def _plain(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> tuple[Any, ...]:
    return input, (stride, padding, dilation, groups), (weight, bias)


def _transposed(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> tuple[Any, ...]:
    return input, (stride, padding, dilation, groups, output_padding), (weight, bias)


_FUNCTIONS = {
    getattr(torch, f"{name}{rank}d"): (rank, bind)
    for name, bind in (("conv", _plain), ("conv_transpose", _transposed))
    for rank in (1, 2, 3)
}


class _Reroute(TorchFunctionMode):
    """Gives the layer the calls of `F.conv2d` and its kin that this thread makes."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._layer = layer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _FUNCTIONS:
            return func(*args, **kwargs or {})
        rank, bind = _FUNCTIONS[func]
        return ours.convolve_as(self._layer, rank, *bind(*args, **kwargs or {}))
