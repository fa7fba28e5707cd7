"""Keeps torch's quantization, which looks modules up by their exact class, from skipping converted layers.

A fused or quantized layer could not run on convkit anyway, so eager quantization reverts it to torch's class.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from .reversion import needs_revert, revert_layer
from .torch_internals import classes_to_quantize, fuser_methods


def _get_qconfig(layer: nn.Module) -> Any:
    try:
        return vars(layer)["qconfig"]
    except KeyError:
        raise AttributeError("qconfig") from None


def _set_qconfig(layer: Any, value: Any) -> None:
    if value is not None:
        revert_layer(layer)
    elif "qconfig" not in vars(layer) and classes_to_quantize().get(layer._convkit_original):
        raise needs_revert("quantization by class")
    vars(layer)["qconfig"] = value


def _delete_qconfig(layer: nn.Module) -> None:
    _get_qconfig(layer)
    del vars(layer)["qconfig"]


# `prepare`, `prepare_qat` and `quantize_dynamic` set it on every module before they look at any class.
qconfig = property(_get_qconfig, _set_qconfig, _delete_qconfig)


def make_fusable(cls: Any) -> None:
    """Lets `fuse_modules` accept our class wherever it accepts the corresponding class of torch."""
    methods = fuser_methods()
    for (first, *others), method in list(methods.items()):
        if first is cls._convkit_original:
            methods[(cls, *others)] = partial(_fuse, method)


def _fuse(method: Callable[..., nn.Module], is_qat: bool, layer: nn.Module, *others: nn.Module) -> nn.Module:
    revert_layer(layer)
    return method(is_qat, layer, *others)
