"""Read a call in a Dynamo graph, however it was spelled.

`F.relu(x)`, `torch.relu_(x)`, `x.relu()` and an exported program's `aten.relu.default(x)` are all "relu".
"""

import inspect
import operator
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch.fx import Node

from ..torch_internals import is_operator, leaves

_TORCHS_MODULES = ("torch", "torch.functional", "torch.nn.functional", "torch._C", "torch._C._nn")
# The operators that early rewrites leave in the graph, which are as plain as torch's. Our group norm differs from
# torch's only in that it keeps its input's type, whatever that of the parameters.
_OURS = ("group_norm", "spread")
CONCATENATIONS = ("cat", "concat", "concatenate")
_PYTHONS = {operator.add: "add", operator.iadd: "add_", operator.mul: "mul", operator.truediv: "div"}
_PYTHONS |= {operator.sub: "sub", operator.imul: "mul_", operator.pow: "pow"}


def spelling(node: Node) -> str | None:
    """Returns the name of the torch function or method that the node calls. An in-place one may end in "_"."""
    target: Any = node.target
    if node.op == "call_method":
        return str(target)
    if node.op != "call_function":
        return None
    if is_operator(target):
        namespace, name = str(target).split(".")[:2]
        return name if namespace == "aten" or (namespace == "convkit" and name in _OURS) else None
    if getattr(target, "__module__", None) in _TORCHS_MODULES:
        return getattr(target, "__name__", None)
    return _PYTHONS.get(target)


def bind(node: Any, names: Container[str], **defaults: Any) -> dict[str, Any] | None:
    """Returns the node's arguments by name if it calls one of `names`, in place or not, and otherwise None.

    `defaults` lists the parameters in the order of ATen's operator. A call with any other parameter gives None. The
    parameters of torch's Python functions are matched by name.
    """
    if not isinstance(node, Node) or (spelling(node) or "").removesuffix("_") not in names:
        return None
    names_in_python = inspect.getfullargspec(node.target).args if inspect.isfunction(node.target) else []
    order = names_in_python or list(defaults)  # a function such as `F.max_pool2d` only hands its arguments on
    if len(node.args) > len(order):
        return None
    given = dict(zip(order, node.args, strict=False)) | dict(node.kwargs)
    given.pop("inplace", None)
    return defaults | given if given.keys() <= defaults.keys() else None


def input_of(node: Any, name: str) -> Any:
    """Returns the node's argument if it calls `name`, a function of one tensor such as "sin", and otherwise None."""
    given = bind(node, (name,), input=None)
    return given["input"] if given else None


def either_order(node: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Yields the two operands in both orders if the node calls `name`, such as "add" or "mul"."""
    if given := bind(node, (name,), input=None, other=None):
        yield given["input"], given["other"]
        yield given["other"], given["input"]


def moved_axes(node: Node, rank: int) -> tuple[int, ...] | None:
    """Returns the permutation if the node only reorders the axes of its first argument, and otherwise None."""
    called = spelling(node) or ""
    if called not in ("permute", "transpose", "movedim", "moveaxis") or not is_constant(node.args[1:], node.kwargs):
        return None
    numbered = torch.empty(tuple(range(rank)), device="meta")  # each axis has its number as its size
    return tuple(getattr(numbered, called)(*node.args[1:], **node.kwargs).shape)


def is_constant(*arguments: Any) -> bool:
    return not any(isinstance(leaf, Node) for leaf in leaves(arguments))
