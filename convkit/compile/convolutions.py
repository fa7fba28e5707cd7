"""Read a convolution in a Dynamo graph."""

from typing import Any, NamedTuple

from torch.fx import Node

from ..describe import explicit_padding, per_axis
from ..steps.calls import bind, is_constant, spelling
from .graph import is_tensor, value
from .spec import Spec

_PLAIN = ("conv1d", "conv2d", "conv3d")
_TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")


class LeftAloneError(Exception):
    """Inductor gets the convolution as it is. The message says why."""


class Convolution(NamedTuple):
    x: Node
    w: Node
    bias: Node | None
    spec: Spec


def is_convolution(node: Node) -> bool:
    return spelling(node) in (*_PLAIN, *_TRANSPOSED, "convolution")


def arguments(node: Node) -> dict[str, Any]:
    """Returns the call's arguments under the names of `torch.convolution`, or nothing if it has unknown ones."""
    first = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0}
    if given := bind(node, _PLAIN, **first, dilation=1, groups=1):
        return given | {"transposed": False, "output_padding": 0}
    if given := bind(node, _TRANSPOSED, **first, output_padding=0, groups=1, dilation=1):
        return given | {"transposed": True}
    return bind(node, ("convolution",), **first, dilation=1, transposed=False, output_padding=0, groups=1) or {}


def read(node: Node) -> Convolution:
    """Reads the node's tensors and options. Raises `LeftAloneError` if the convolution cannot be rewritten."""
    given = arguments(node)
    x, w, bias = (given.pop(key, None) for key in ("input", "weight", "bias"))
    if not all(map(is_tensor, (node, x, w, bias or w))):
        raise LeftAloneError("its arguments are not plain tensors")
    kernel = value(w).shape[2:]
    if not is_constant(given) or not all(type(size) is int for size in value(w).shape):
        raise LeftAloneError("its options or its weight's shape are dynamic")
    stride, dilation, extra = (per_axis(given[key], len(kernel)) for key in ("stride", "dilation", "output_padding"))
    padding, appended = explicit_padding(given["padding"], kernel, stride, dilation)
    end = tuple(map(int.__add__, padding, appended[::-2])) if appended else padding
    extra = extra if given["transposed"] else (0,) * len(kernel)
    return Convolution(x, w, bias, Spec(stride, padding, end, dilation, extra, given["groups"], given["transposed"]))
