"""A layer or RMS norm over the channels of each pixel. Its weight and bias are a `Normalize` after it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from .calls import bind, is_constant, moved_axes, spelling
from .language import jit, tl
from .step import Step

_COPIES = ("to", "type_as", "float", "half", "bfloat16", "contiguous")


@dataclass(frozen=True)
class PixelNorm(Step):
    """Normalizes the channels of each pixel.

    It has no `kernel`. A kernel that holds whole pixels centres them itself, and multiplies by `factor_kernel`.
    """

    centred: bool = False  # a layer norm
    eps: float = 0.0
    to_unit_length: bool = False  # as `F.normalize`: it divides by the length, or by `eps` if that is more
    spans_channels = True
    cost = 5

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if self.centred:
            x = x - x.mean(1, keepdim=True)
        squares = x.square().sum(1, keepdim=True)
        if self.to_unit_length:
            return x / squares.sqrt().clamp(min=self.eps)
        return x * (squares / x.size(1) + self.eps).rsqrt()

    @jit
    def factor_kernel(squares: tl.tensor, channels: tl.tensor, S: tl.constexpr) -> tl.tensor:
        if S.to_unit_length:
            return 1 / tl.maximum(tl.sqrt(squares), S.eps, tl.PropagateNan.ALL)
        else:
            return tl.rsqrt(squares / channels + S.eps)


class PixelNormCall(NamedTuple):
    norm: PixelNorm
    weight: Node | None
    bias: Node | None
    nodes: list[Node]  # in order. The last gives the result, with the input's axes and type


class _Stage(Enum):
    INPUT = auto()
    MEAN = auto()
    SQUARES = auto()
    VARIANCE = auto()
    DEVIATION = auto()
    INVERSE = auto()  # of the deviation
    NORMALIZED = auto()


class _Known(NamedTuple):
    """What a node holds: how far it has got from the input towards the normalized value."""

    stage: _Stage
    axes: tuple[int, ...]  # the input's, in the node's order
    centred: bool = False
    eps: float = 0.0
    to_unit_length: bool = False
    weight: Node | None = None
    bias: Node | None = None

    def is_along_channels(self, dim: Any) -> bool:
        dims = list(dim) if isinstance(dim, list | tuple) else [dim]
        return len(dims) == 1 and type(dims[0]) is int and self.axes[dims[0]] == 1


def match(source: Node, value: Callable[[Node], Any]) -> PixelNormCall | None:
    """Finds a norm over the channels of `source`, or returns None. `value` gives a node's fake tensor.

    Models write these norms out in many ways, so this follows the tensor through each call that could be part of one.
    """
    x = value(source)
    axes = tuple(range(x.dim()))
    known, waiting = {source: _Known(_Stage.INPUT, axes)}, set(source.users)
    while waiting:
        waiting.remove(node := min(waiting))
        result = value(node)
        if not isinstance(result, Tensor) or result.device != x.device or result.dtype not in (x.dtype, torch.float32):
            continue
        if (spelling(node) or "_").endswith("_") or not (found := _follow(node, known, value)):
            continue
        known[node] = found
        waiting.update(node.users)
        if found.stage is _Stage.NORMALIZED and found.axes == axes and result.dtype == x.dtype:
            norm = PixelNorm(found.centred, found.eps, found.to_unit_length)
            return PixelNormCall(norm, found.weight, found.bias, list(known)[1:])
    return None


def _follow(node: Node, known: dict[Node, _Known], value: Callable[[Node], Any]) -> _Known | None:
    if given := bind(node, ("add", "sub", "mul", "div"), input=None, other=None):
        first, second = given.values()
        found = _arithmetic(node, first, second, known, value)
        return found or (_arithmetic(node, second, first, known, value) if spelling(node) in ("add", "mul") else None)
    if not node.args or not isinstance(node.args[0], Node) or not (x := known.get(node.args[0])):
        return None
    if spelling(node) in _COPIES:
        return x
    if order := moved_axes(node, len(x.axes)):
        return x._replace(axes=tuple(x.axes[axis] for axis in order))
    if x.stage is _Stage.VARIANCE and bind(node, ("sqrt", "rsqrt"), input=None):
        return x._replace(stage=_Stage.DEVIATION if spelling(node) == "sqrt" else _Stage.INVERSE)
    return _reduction(node, x) or (_whole_norm(node, x, value) if x.stage is _Stage.INPUT else None)


def _reduction(node: Node, x: _Known) -> _Known | None:
    """Follows a node that takes squares, a mean or a variance."""
    if given := bind(node, ("pow", "square"), input=None, exponent=2):
        return x._replace(stage=_Stage.SQUARES) if x.stage is _Stage.INPUT and given["exponent"] == 2 else None
    given = bind(node, ("mean",), input=None, dim=None, keepdim=False)
    given = given or bind(node, ("var",), input=None, dim=None, unbiased=True, keepdim=False, correction=1)
    if not given or given["keepdim"] is not True or not x.is_along_channels(given["dim"]):
        return None
    if spelling(node) == "var":
        is_biased = given["unbiased"] is False or given["correction"] == 0
        return x._replace(stage=_Stage.VARIANCE, centred=True) if x.stage is _Stage.INPUT and is_biased else None
    if x.stage is _Stage.SQUARES:
        return x._replace(stage=_Stage.VARIANCE)
    return x._replace(stage=_Stage.MEAN) if x.stage is _Stage.INPUT and not x.centred else None


def _whole_norm(node: Node, x: _Known, value: Callable[[Node], Any]) -> _Known | None:
    """Follows a call of `normalize`, `layer_norm` or `rms_norm`."""
    if given := bind(node, ("normalize",), input=None, p=2, dim=1, eps=1e-12, out=None):
        fits = given["p"] == 2 and given["out"] is None and x.is_along_channels(given["dim"])
        x = x._replace(to_unit_length=True)
    else:
        first = {"input": None, "normalized_shape": (), "weight": None}
        given = bind(node, ("layer_norm",), **first, bias=None, eps=1e-5, cudnn_enable=True)
        if not (given := given or bind(node, ("rms_norm",), **first, eps=None)):
            return None
        shape = given["normalized_shape"]
        fits = isinstance(shape, list | tuple) and len(shape) == 1 and x.is_along_channels(-1)
        x = x._replace(centred=x.centred or "bias" in given, weight=given["weight"], bias=given.get("bias"))
    eps = given["eps"]
    if eps is None and value(node).dtype == torch.float32:  # in other types, torch's releases differ on this default
        eps = torch.finfo(torch.float32).eps
    return x._replace(stage=_Stage.NORMALIZED, eps=float(eps)) if fits and _is_number(eps) else None


def _arithmetic(
    node: Node, first: Any, second: Any, known: dict[Node, _Known], value: Callable[[Node], Any]
) -> _Known | None:
    called = spelling(node)
    x, other = (known.get(each) if isinstance(each, Node) else None for each in (first, second))
    if not x:
        return None
    if other:
        return _of_two(called, x, other) if x.stage is _Stage.INPUT and x.axes == other.axes else None
    if x.stage is _Stage.VARIANCE and called == "add" and _is_number(second):
        return x._replace(eps=x.eps + second)
    if x.stage is not _Stage.NORMALIZED or x.bias or not isinstance(second, Node):
        return None
    if not _is_by_channel(value(second), x, value(first)):
        return None
    if called == "mul" and not x.weight:
        return x._replace(weight=second)
    return x._replace(bias=second) if called == "add" else None


def _of_two(called: str | None, x: _Known, other: _Known) -> _Known | None:
    """Follows arithmetic between the input and a value that was computed from it."""
    if called == "sub" and other.stage is _Stage.MEAN and not x.centred:
        return x._replace(centred=True)
    if called == "mul" and other == x:
        return x._replace(stage=_Stage.SQUARES)
    if (called, other.stage) in (("div", _Stage.DEVIATION), ("mul", _Stage.INVERSE)) and x.centred == other.centred:
        return other._replace(stage=_Stage.NORMALIZED)
    return None


def _is_by_channel(operand: Any, x: _Known, tensor: Tensor) -> bool:
    """Whether `operand` has one number for each of the tensor's channels."""
    if not isinstance(operand, Tensor) or operand.device != tensor.device or operand.dim() > tensor.dim():
        return False
    sizes = [1] * (tensor.dim() - operand.dim()) + list(operand.shape)
    return sizes == [tensor.size(place) if axis == 1 else 1 for place, axis in enumerate(x.axes)]


def _is_number(argument: Any) -> bool:
    return is_constant(argument) and type(argument) in (int, float) and argument >= 0
