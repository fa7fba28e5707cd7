"""Replaces operators that a model writes out, such as `x * sigmoid(x)` for SiLU, by the one equivalent call.

This runs before the other passes, which know only the short form, and it changes the graph at once.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from ...steps.activations import Hardtanh
from ...steps.calls import bind, either_order, input_of, is_constant, spelling
from ...steps.normalization import Normalize
from ...torch_internals import surely_equal
from ..effects import Effects
from ..graph import alike, is_tensor, storage, value
from ..library import define_traced

aten = torch.ops.aten
_CASTS = ("to", "type", "type_as", "float", "half", "bfloat16")


class _WrittenOut(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]  # the input comes first
    nodes: list[Node]  # the last gives its result


class _Product(NamedTuple):
    constant: float
    factors: list[Any]
    nodes: list[Node]  # that multiply and divide


def shorten(graph: Graph, off: frozenset[str]) -> bool:
    """Rewrites each written-out operator in the graph, and returns whether there was any."""
    effects, changed = Effects(graph), False
    matchers = [match for kind, match in (("activation", _activation), ("norms", _group_norm)) if kind not in off]
    for node in filter(is_tensor, list(graph.nodes)):
        found = next(filter(None, (match(node) for match in matchers)), None)
        if found and _is_safe(found, effects):
            node.op, node.target, node.args, node.kwargs = "call_function", found.operator, found.arguments, {}
            for inner in sorted(found.nodes[:-1], key=effects.position.__getitem__, reverse=True):
                graph.erase_node(inner)
            changed = True
    return changed


def _is_safe(found: _WrittenOut, effects: Effects) -> bool:
    """Whether no other node reads an intermediate value, and the arguments stay unchanged until the last node."""
    x, (*inner, last) = found.arguments[0], found.nodes
    if any(len(node.users) > 1 for node in inner) or any(storage(node) == storage(x) for node in found.nodes):
        return False
    tensors = [argument for argument in found.arguments if isinstance(argument, Node)]
    return effects.stay_unchanged(tensors, min(inner, key=effects.position.__getitem__), last)


def _activation(node: Node) -> _WrittenOut | None:
    """Matches an activation that is written as `x * gate(x)`."""
    product = _product(node)
    if len(product.factors) != 2 or not all(map(is_tensor, product.factors)):
        return None
    for x, gate in (product.factors, reversed(product.factors)):
        for operator, constant, parts in _gates(x, gate):
            nodes = [*parts, *product.nodes]
            keeps_type = all(is_tensor(each) and alike(each, x) for each in nodes) and value(x).is_floating_point()
            if keeps_type and math.isclose(product.constant, constant):
                return _WrittenOut(operator, (x,), nodes)
    return None


def _gates(x: Node, gate: Node) -> Iterator[tuple[Any, float, list[Node]]]:
    """Yields each activation that `x * gate * constant` could be, with the constant it needs and the gate's nodes."""
    if input_of(gate, "sigmoid") is x:
        yield aten.silu.default, 1, [gate]
    if input_of(gate, "hardsigmoid") is x:
        yield aten.hardswish.default, 1, [gate]
    if Hardtanh.match(gate) == Hardtanh(0, 6):
        shifted = gate.all_input_nodes[0]
        if (x, 3) in either_order(shifted, "add"):
            yield aten.hardswish.default, 1 / 6, [shifted, gate]
    softplus = input_of(gate, "tanh")
    if bind(softplus, ("softplus",), input=None, beta=1, threshold=20) == {"input": x, "beta": 1, "threshold": 20}:
        yield aten.mish.default, 1, [softplus, gate]


def _product(term: Any, is_outermost: bool = True) -> _Product:
    """Splits the term into a constant and other factors. A part that is also used elsewhere stays whole."""
    if type(term) in (int, float):
        return _Product(term, [], [])
    given = bind(term, ("mul", "div"), input=None, other=None)
    if not given or not (is_outermost or len(term.users) == 1):
        return _Product(1, [term], [])
    left, right = (_product(side, is_outermost=False) for side in given.values())
    if str(spelling(term)).startswith("mul"):
        return _Product(left.constant * right.constant, left.factors + right.factors, [*left.nodes, *right.nodes, term])
    if right.factors or not right.constant:
        return _Product(1, [term], [])
    return _Product(left.constant / right.constant, left.factors, [*left.nodes, term])


def _group_norm(node: Node) -> _WrittenOut | None:
    """Matches `group_norm(x.float()).to(x.dtype)`, by which diffusion models keep their statistics in fp32."""
    normalized = _cast_from(node)
    norm = normalized and Normalize.match(normalized)
    if not (normalized and norm and norm.kind == "group" and is_constant(norm.eps)):
        return None
    x = _cast_from(norm.input)
    if not x or not alike(x, node) or value(x).dtype not in (torch.float16, torch.bfloat16):
        return None
    if not value(norm.input).dtype == value(normalized).dtype == torch.float32:
        return None
    return _WrittenOut(group_norm, (x, norm.groups, norm.weight, norm.bias, norm.eps), [norm.input, normalized, node])


def _cast_from(node: Any) -> Node | None:
    """Returns the node's input if the node only casts it, and otherwise None."""
    source: Any = node.args[0] if is_tensor(node) and spelling(node) in _CASTS and node.args else None
    if not is_tensor(source) or value(source).device != value(node).device:
        return None
    return source if surely_equal(value(source).stride(), value(node).stride()) else None


def _in_fp32(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    weight, bias = (None if each is None else each.float() for each in (weight, bias))
    return F.group_norm(x.float(), groups, weight, bias, eps).to(x.dtype)


group_norm = define_traced(
    "group_norm(Tensor input, int num_groups, Tensor? weight, Tensor? bias, float eps) -> Tensor", _in_fp32
)
