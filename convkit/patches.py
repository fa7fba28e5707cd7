"""Notice that someone has replaced a part of torch's convolution modules, as patches for LoRA or tiling do."""

from types import FunctionType, ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def if_torchs_own(method: Any, home: ModuleType) -> Any:
    """Returns the method if torch defined it, or None if it was replaced before convkit was imported.

    The test is on the function's globals, which `functools.wraps` does not copy.
    """
    return method if type(method) is FunctionType and method.__globals__ is vars(home) else None


def _parts_of(cls: Any, function: str) -> tuple[Any, ...]:
    methods = [if_torchs_own(method, nn.modules.conv) for method in (cls.forward, cls._conv_forward)]
    return *methods, function, getattr(torch, function)


_PARTS = {
    getattr(nn, f"{module}{rank}d"): _parts_of(getattr(nn, f"{module}{rank}d"), f"{function}{rank}d")
    for module, function in (("Conv", "conv"), ("ConvTranspose", "conv_transpose"))
    for rank in (1, 2, 3)
}


def replaced_function(layer: Any) -> str | None:
    """Returns the name of a patched function that torch would run this layer through, or None if there is none."""
    cls = layer._convkit_torchs
    forward, conv_forward, name, function = _PARTS[cls]
    if cls.forward is not forward:
        return f"{cls.__name__}.forward"
    if cls._conv_forward is not conv_forward:
        return f"{cls.__name__}._conv_forward"
    return None if getattr(F, name) is function else f"F.{name}"
