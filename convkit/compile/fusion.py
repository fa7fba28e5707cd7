"""A convolution in the graph, with the nodes around it that it has absorbed so far."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..describe import explicit_padding, per_axis
from ..problem import Shape
from . import graph
from .graph import Effects, bind, is_tensor, value
from .spec import Spec

_PLAIN = {torch.conv1d: 1, torch.conv2d: 2, torch.conv3d: 3}
_TRANSPOSED = {torch.conv_transpose1d: 1, torch.conv_transpose2d: 2, torch.conv_transpose3d: 3}
CONVOLUTIONS: dict[Any, int] = _PLAIN | _TRANSPOSED


class LeftAloneError(Exception):
    """Inductor gets the convolution as it is. The message says why."""


class Norm(NamedTuple):
    node: Node
    kind: str  # "batch", "group" or "instance"
    weight: Node | None
    bias: Node | None
    eps: float | Node
    running_mean: Node | None = None
    running_var: Node | None = None
    momentum: float | Node = 0.0
    groups: int = 0


@dataclass
class Context:
    """What the fusions of one graph share."""

    effects: Effects
    frozen: bool  # whatever is computed from weights alone is computed once
    linear: bool = False  # its 1×1 layers may run on oneDNN's linear operator
    claimed: set[Node] = field(default_factory=set)


@dataclass
class Fusion:
    """`nodes` are replaced, all at once, in the place of the last of them."""

    context: Context
    ours: bool  # it runs on our kernels
    convolution: Node
    x: Node
    w: Node
    bias: Node | None
    spec: Spec
    nodes: list[Node]
    our_gradients: bool = False  # its backward pass runs on our kernels too, where they are faster
    linear: bool = False  # it runs on oneDNN's linear operator
    upsampling: Shape = ()
    folded: Norm | None = None
    residual: Node | None = None
    norms: list[Norm] = field(default_factory=list)  # that take its statistics
    fused: list[str] = field(default_factory=list)  # for the log, as is the next
    refused: list[str] = field(default_factory=list)

    @property
    def end(self) -> Node:
        return self.nodes[-1]

    @property
    def training(self) -> bool:
        return bool(value(self.convolution).requires_grad)

    @property
    def inputs(self) -> list[Node]:
        every = (self.x, self.w, self.bias, self.residual, *(self.folded[2:] if self.folded else ()))
        return [node for node in every if isinstance(node, Node)]

    def with_epilogue(self, **changes: Any) -> None:
        self.spec = replace(self.spec, epilogue=replace(self.spec.epilogue, **changes))

    def absorb_before(self, what: str, nodes: list[Node], source: Node) -> bool:
        """Takes over `nodes`, which lead from `source` to the input, if the result stays the same."""
        if any(len(node.users) > 1 or node in self.context.claimed for node in nodes):
            return self.refuse(what, "its result is also used elsewhere")
        if not is_tensor(source):
            return self.refuse(what, "its input is no plain tensor")
        if not all(self.context.effects.keep([source], a, b) for a, b in pairwise([*nodes, *self.nodes])):
            return self.refuse(what, "its input or a setting may change before the convolution")
        self.nodes, self.x = nodes + self.nodes, source
        self.fused.append(what)
        return True

    def absorb_after(self, what: str, node: Node) -> bool:
        """Takes over `node`, which reads the result, if the result stays the same."""
        if node in self.context.claimed:
            return self.refuse(what, "another convolution has taken it")
        if len(self.end.users) > 1:
            return self.refuse(what, "its input is also used elsewhere")
        if not (is_tensor(node) and graph.alike(node, self.end) and graph.memory_format(node)):
            return self.refuse(what, "it changes the shape, dtype or layout")
        if value(node).requires_grad or self.training:
            return self.refuse(what, "the backward pass needs its input")
        if not self.context.effects.keep(self.inputs, self.end, node):
            return self.refuse(what, "the convolution's arguments or a setting may change before it")
        self.nodes.append(node)
        self.fused += [what] if what else []
        return True

    def refuse(self, what: str, why: str) -> bool:
        self.refused += [f"{what} ({why})"] if what else []
        return False


def start(node: Node, context: Context, ours: bool) -> Fusion:
    """The convolution by itself. Raises LeftAloneError."""
    rank, transposed = CONVOLUTIONS[node.target], node.target in _TRANSPOSED
    last = {"output_padding": 0, "groups": 1, "dilation": 1} if transposed else {"dilation": 1, "groups": 1}
    given = bind(node, CONVOLUTIONS, input=None, weight=None, bias=None, stride=1, padding=0, **last) or {}
    x, w, bias = (given.pop(key, None) for key in ("input", "weight", "bias"))
    if not all(map(is_tensor, (node, x, w, bias or w))):
        raise LeftAloneError("its arguments are not plain tensors")
    if not graph.is_constant(given) or not all(type(size) is int for size in value(w).shape):
        raise LeftAloneError("its options or its weight's shape are dynamic")
    if value(x).dim() != rank + 2 or not graph.memory_format(node):
        raise LeftAloneError("it has no batch dimension, or an unusual layout")
    if value(node).dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise LeftAloneError(f"it is in {value(node).dtype}")
    stride, dilation, extra = (per_axis(given.get(key, 0), rank) for key in ("stride", "dilation", "output_padding"))
    padding, appended = explicit_padding(given["padding"], value(w).shape[2:], stride, dilation)
    end = tuple(map(int.__add__, padding, appended[::-2])) if appended else padding
    spec = Spec(stride, padding, end, dilation, extra, given["groups"], transposed)
    return Fusion(context, ours, node, x, w, bias, spec, [node])
