"""An activation goes into the epilogue."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from ..fusion import Fusion
from ..graph import bind, is_constant

# The epilogue's name for it, the functions and methods, and the parameters that follow the input.
_KNOWN: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = [
    ("relu", (F.relu, torch.relu, torch.relu_, "relu", "relu_"), {}),
    ("relu6", (F.relu6,), {}),
    ("hardtanh", (F.hardtanh, F.hardtanh_), {"min_val": -1.0, "max_val": 1.0}),
    ("leaky_relu", (F.leaky_relu, F.leaky_relu_), {"negative_slope": 0.01}),
    ("silu", (F.silu,), {}),
    ("hardswish", (F.hardswish,), {}),
    ("gelu", (F.gelu,), {"approximate": "none"}),
    ("sigmoid", (torch.sigmoid, torch.sigmoid_, F.sigmoid, "sigmoid", "sigmoid_"), {}),
    ("tanh", (torch.tanh, torch.tanh_, F.tanh, "tanh", "tanh_"), {}),
]


def absorb(fusion: Fusion) -> None:
    for node in list(fusion.end.users):
        if not (found := _read(node)):
            continue
        name, parameters = found
        if not is_constant(parameters):
            fusion.refuse(name, "its parameters are dynamic")
        elif fusion.absorb_after(name, node):
            fusion.with_epilogue(activation=name, parameters=tuple(map(float, parameters)))


def _read(node: Node) -> tuple[str, list[Any]] | None:
    for name, targets, defaults in _KNOWN:
        if given := bind(node, targets, input=None, **defaults, inplace=False):
            if name == "gelu":
                return "gelu_tanh" if given["approximate"] == "tanh" else name, []
            return ("hardtanh", [0, 6]) if name == "relu6" else (name, [given[key] for key in defaults])
    return None
