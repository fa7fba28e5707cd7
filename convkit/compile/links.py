"""Reads links from a Dynamo graph.

A link is one call, or a few, that turn a tensor into another of the same shape, such as a ReLU or a norm. A sequence of
links is a run.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..steps import activations, pixel_norm
from ..steps.affine import Affine
from ..steps.calls import bind, is_constant, spelling
from ..steps.normalization import Moments, Normalize, NormCall
from ..steps.prelu import Prelu
from ..steps.residual import Residual
from ..steps.snake import Snake
from ..torch_internals import surely_equal
from .graph import alike, is_tensor, storage, value
from .runs import Arithmetic, ByChannel, PixelNormTerm, RunningNorm, SnakeTerm, Term

_MAY_RETURN_THEIR_INPUT = ("reshape", "view", "to", "type_as", "contiguous")


class Link(NamedTuple):
    what: str  # for the log
    option: str  # the option that switches its fusion off
    input: Node
    nodes: list[Node]  # the last gives its result
    term: Term | None  # None if it changes no value
    operands: tuple[Node | None, ...] = ()
    obstacle: str = ""  # why it cannot be fused, if it cannot


def read(node: Node) -> Link | None:
    """Returns the link that ends in this node, or None."""
    if not is_tensor(node) or not node.args or value(node).requires_grad or not value(node).is_floating_point():
        return None
    link = _identity(node) or _activation(node) or _prelu(node) or _norm(node) or _snake(node) or _arithmetic(node)
    if not link or not all(map(is_tensor, [link.input, *filter(None, link.operands)])):
        return None
    return link if _has_shape_of(link.input, node) and value(link.input).is_floating_point() else None


def step_after(source: Node, node: Node) -> Link | None:
    """Returns the activation or residual addition that the node applies to `source`. Both also fuse in training."""
    if not (terms := Residual.match(node)):
        return _activation(node)
    other = terms[1] if terms[0] is source else terms[0]
    link = Link("residual", "residual", source, [node], Residual(), (other,))
    if other is source or not (is_tensor(other) and alike(other, source)):
        return link._replace(what="addition", obstacle="it does not add another tensor of the result's shape and dtype")
    if spelling(node) == "add_" and terms[0] is not source:
        return link._replace(obstacle="it is added to in place")
    return link


def pixel_norm_of(source: Node) -> Link | None:
    """The layer or RMS norm over the channels of that tensor."""
    found = pixel_norm.match(source, value)
    if not found or not all(map(is_tensor, [*found.nodes, *filter(None, (found.weight, found.bias))])):
        return None
    term = PixelNormTerm(found.norm, bool(found.weight or found.bias))
    what = "layer norm" if found.norm.centred else "RMS norm"
    return Link(what, "norms", source, found.nodes, term, (found.weight, found.bias))


def is_identity(node: Node) -> bool:
    """Whether the node changes no value: dropout that drops nothing, multiplying or dividing by 1, or adding 0."""
    if given := bind(node, ("dropout", "dropout1d", "dropout2d", "dropout3d"), input=None, p=0.5, training=True):
        return given["training"] is False or given["p"] == 0
    if given := bind(node, ("add",), input=None, other=None):
        return bool(given["other"] == 0)
    given = bind(node, ("div", "mul"), input=None, other=None)
    return given is not None and given["other"] == 1


def moments_of(norm: NormCall) -> Moments:
    group = int(value(norm.input).size(1)) // norm.groups if norm.groups else 1
    moments = Moments(norm.kind != "batch", group, _eps(norm), norm.weight is not None, norm.bias is not None)
    types = {value(node).dtype for node in (norm.input, norm.weight, norm.bias) if is_tensor(node)}
    return replace(moments, has_narrow_parameters=moments.parameters > 0 and types in ({torch.half}, {torch.bfloat16}))


def _eps(norm: NormCall) -> float:
    """Returns the norm's eps. A dynamic eps is fixed to its present value, as in torch's own norms."""
    return float(value(norm.eps) if isinstance(norm.eps, Node) else norm.eps)


def _identity(node: Node) -> Link | None:
    source: Any = node.args[0]
    if not is_tensor(source) or value(source).dtype != value(node).dtype:
        return None
    is_itself = spelling(node) in _MAY_RETURN_THEIR_INPUT and storage(node) == storage(source)
    return Link("", "", source, [node], None) if is_itself or is_identity(node) else None


def _activation(node: Node) -> Link | None:
    source: Any = node.args[0] if node.args else node.kwargs.get("input")
    found = activations.match(node)
    return Link(found.name, "activation", source, [node], found) if found else None


def _prelu(node: Node) -> Link | None:
    given = bind(node, ("prelu",), input=None, weight=None)
    return Link("prelu", "activation", given["input"], [node], Prelu(), (given["weight"],)) if given else None


def _norm(node: Node) -> Link | None:
    norm = Normalize.match(node)
    if not norm or not is_tensor(norm.input):
        return None
    if not norm.measures:
        return Link("batch norm", "batch_norm", norm.input, [node], RunningNorm(_eps(norm)), norm.parameters)
    if norm.kind == "batch":  # in training mode
        return None
    operands = tuple(filter(None, (norm.weight, norm.bias)))
    return Link(f"{norm.kind} norm", "norms", norm.input, [node], moments_of(norm), operands)


def _snake(node: Node) -> Link | None:
    found = Snake.match(node)
    if not found:
        return None
    operands = (found.frequency, found.gain)
    if not all(_is_by_channel(each, node) and not _is_per_sample(each, node) for each in operands):
        return None
    if storage(found.nodes[0]) == storage(found.input):  # the angle was written over the input
        return None
    return Link("snake", "activation", found.input, found.nodes, SnakeTerm(found.divides), operands)


def _arithmetic(node: Node) -> Link | None:
    """Reads arithmetic whose other operand is a constant, or has one number for each channel."""
    given = bind(node, ("add", "sub", "mul", "div"), input=None, other=None)
    if not given:
        return None
    arithmetic, (x, other) = Arithmetic[str(spelling(node)).removesuffix("_").upper()], given.values()
    if arithmetic in (Arithmetic.ADD, Arithmetic.MUL) and not _has_shape_of(x, node):
        x, other = other, x
    what = "scale" if arithmetic in (Arithmetic.MUL, Arithmetic.DIV) else "shift"
    if is_constant(other) and type(other) in (int, float) and 1e-30 < abs(other) < 1e30:
        steps = {"ADD": Affine(1.0, other), "SUB": Affine(1.0, -other), "MUL": Affine(other), "DIV": Affine(1 / other)}
        return Link(what, "scaling", x, [node], steps[arithmetic.name])
    if _is_by_channel(other, node) and not _has_shape_of(other, node):
        return Link(what, "scaling", x, [node], ByChannel(arithmetic, _is_per_sample(other, node)), (other,))
    return None


def _has_shape_of(argument: Any, node: Node) -> bool:
    return is_tensor(argument) and surely_equal(value(argument).shape, value(node).shape)


def _is_by_channel(operand: Any, node: Node) -> bool:
    """Whether `operand` is a tensor that broadcasts over all the node's pixels."""
    if not is_tensor(operand) or value(node).dim() < 3:
        return False
    tensor, pixels = value(operand), value(operand).shape[2 - value(node).dim() :]
    plain = tensor.device == value(node).device and tensor.is_floating_point() and tensor.dtype != torch.float64
    return plain and surely_equal(pixels, [1] * len(pixels))


def _is_per_sample(operand: Node, node: Node) -> bool:
    return bool(value(operand).dim() == value(node).dim() and not surely_equal(value(operand).shape[:1], [1]))
