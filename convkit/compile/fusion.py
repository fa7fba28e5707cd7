"""A convolution or a norm in the graph, with the nodes around it that it has absorbed so far.

A pass offers a node, and the fusion takes it only if the result is sure to stay the same, forward and backward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from torch.fx import Node

from ..problem import Shape
from ..steps import Chain, Step
from ..steps.activations import Activation
from ..steps.normalization import Moments, NormCall
from ..steps.residual import Residual
from . import graph
from .effects import Effects
from .graph import RealTensors, is_tensor, value
from .links import Link
from .runs import chain_of
from .spec import Runner, Spec


@dataclass
class Context:
    """What the fusions of one graph share."""

    effects: Effects
    real: RealTensors
    frozen: bool  # whatever is computed from weights alone is computed once
    off: frozenset[str]  # the kinds of rewrite that the user switched off
    tuned: bool = False  # as in `Spec`
    claimed: set[Node] = field(default_factory=set)
    results: set[Node] = field(default_factory=set)  # the results of the layers planned so far that run on our kernels


@dataclass(kw_only=True)
class Fusion:
    """A group of `nodes` that one operator will replace, at the position of the last of them."""

    context: Context
    runner: Runner
    node: Node  # the convolution or norm
    nodes: list[Node]
    steps: list[Step] = field(default_factory=list)  # the steps that follow `node`
    residual: Node | None = None
    after: list[Link] = field(default_factory=list)  # the run that follows the steps, in inference
    fused: list[str] = field(default_factory=list)  # this and `refused` are for the log
    refused: list[str] = field(default_factory=list)

    @property
    def end(self) -> Node:
        return self.nodes[-1]

    @property
    def training(self) -> bool:
        return bool(value(self.node).requires_grad)

    @property
    def inputs(self) -> list[Node]:
        """The tensors that it reads."""
        raise NotImplementedError

    def why_not_differentiable(self, step: Step) -> str | None:
        """Returns the reason why the backward pass could not handle `step` as the next step, or None."""
        raise NotImplementedError

    def can_wait_for(self, node: Node) -> bool:
        """Whether the fused operator would give the same result if it ran as late as `node`."""
        return self.context.effects.stay_unchanged(self.inputs, self.end, node)

    def absorb_after(self, what: str, node: Node, step: Step | None) -> bool:
        """Absorbs `node`, which applies `step` to the result, and returns whether it could. None is the identity."""
        if node in self.context.claimed:
            return self.refuse(what, "another layer has taken it")
        if len(self.end.users) > 1:
            return self.refuse(what, "its input is also used elsewhere")
        if not (is_tensor(node) and graph.alike(node, self.end) and graph.memory_format(node)):
            return self.refuse(what, "it changes the shape, dtype or layout")
        if value(node).requires_grad != self.training:
            return self.refuse(what, "only one of the two has a gradient")
        if self.training and step and (reason := self.why_not_differentiable(step)):
            return self.refuse(what, reason)
        if not self.can_wait_for(node):
            return self.refuse(what, "the layer's arguments or a setting may change before it")
        self.nodes.append(node)
        if step:
            self.steps.append(step)
            self.fused.append(what)
        return True

    def absorb_link(self, link: Link) -> bool:
        """Absorbs a link that reads the result, and returns whether it could."""
        *inner, last = link.nodes
        if any(node in self.context.claimed for node in link.nodes):
            return self.refuse(link.what, "another layer has taken it")
        if any(not set(link.nodes).issuperset(node.users) for node in inner):
            return self.refuse(link.what, "a part of it is also used elsewhere")
        if not (graph.alike(last, self.end) and graph.memory_format(last)) or value(last).requires_grad:
            return self.refuse(link.what, "it changes the dtype or layout, or has a gradient")
        operands = [operand for operand in link.operands if operand]
        if not self._stay_unchanged(self.inputs + operands, [self.end, *link.nodes]):
            return self.refuse(link.what, "the layer's arguments or a setting may change before it")
        self.nodes += link.nodes
        self.after.append(link)
        if link.term:
            self.fused.append(link.what)
        return True

    def _stay_unchanged(self, tensors: list[Node], path: list[Node]) -> bool:
        """Whether nothing but the path's own nodes may change the tensors between its first node and its last."""
        return all(self.context.effects.stay_unchanged(tensors, start, end) for start, end in pairwise(path))

    def refuse(self, what: str, why: str) -> bool:
        if what:
            self.refused.append(f"{what} ({why})")
        return False


@dataclass(kw_only=True)
class ConvolutionFusion(Fusion):
    x: Node
    w: Node
    bias: Node | None
    geometry: Spec  # without steps
    upsampling: Shape = ()
    scales_down: bool = False  # whether the weight is scaled down against overflow; the first step undoes that
    batch_norm: NormCall | None = None  # in evaluation mode
    folds: bool = False  # whether `batch_norm` goes into the weight and bias instead of being a step
    moments: Moments | None = None  # of a norm that follows, which `merging` will add to the epilogue
    packed_for: Shape = ()
    history: list[Node] = field(default_factory=list)  # a video's earlier frames, which come before those of `x`
    tails: list[Node] = field(default_factory=list)  # slices of the joined frames, which will be taken from `x` instead
    # the run before the convolution; `merging` turns it and `after` into steps
    before: list[Link] = field(default_factory=list)

    @property
    def foreseen(self) -> Chain:
        """The epilogue as it will be after merging."""
        return Chain((*self.steps, *chain_of([link.term for link in self.after if link.term]).steps), self.moments)

    @property
    def prologue(self) -> Chain:
        return chain_of([link.term for link in self.before if link.term])

    @property
    def spec(self) -> Spec:
        spec = replace(self.geometry, epilogue=Chain(tuple(self.steps)))
        return replace(spec, packed_for=self.packed_for, packed_with=self.foreseen) if self.packed_for else spec

    @property
    def inputs(self) -> list[Node]:
        every = [self.x, self.w, self.bias, self.residual, *self.history]
        every += self.batch_norm.parameters if self.batch_norm else ()
        every += [operand for link in self.before + self.after for operand in link.operands]
        return [node for node in every if isinstance(node, Node)]

    def why_not_differentiable(self, step: Step) -> str | None:
        return None if isinstance(step, Residual) else "the backward pass needs its input"

    def absorb_before(
        self,
        what: str,
        nodes: list[Node],
        source: Node,
        operands: Sequence[tuple[Node, Node]] = (),
        redirected: Sequence[Node] = (),
    ) -> bool:
        """Absorbs `nodes`, which lead from `source` to the convolution's input, and returns whether it could.

        `operands` pairs each further tensor with the node that reads it. The only outside users that the nodes may have
        are the `redirected` ones, which will be given something else to read.
        """
        effects, own = self.context.effects, [*nodes, *self.nodes]
        also_read = {self.w, self.bias, *(operand for operand, _ in operands)} | self.context.claimed
        if any(node in also_read or not {*own, *redirected}.issuperset(node.users) for node in nodes):
            return self.refuse(what, "its result is also used elsewhere")
        if not is_tensor(source) or graph.is_empty(source):
            return self.refuse(what, "its input is empty, or no plain tensor")
        if any(value(node).requires_grad != value(source).requires_grad for node in nodes):
            return self.refuse(what, "it stops the gradient")
        read = [(source, own[0]), *operands]
        if not all(self._stay_unchanged([tensor], own[own.index(reader) :]) for tensor, reader in read):
            return self.refuse(what, "its input or a setting may change before the convolution")
        # Eager torch would keep the copy for the weight's gradient. We keep the source, unless a cast copies it.
        if (
            self.training
            and value(source).dtype == value(self.node).dtype
            and not effects.lasts_until_backward(source, nodes[0])
        ):
            return self.refuse(what, "its input may change before the backward pass")
        self.nodes, self.x = nodes + self.nodes, source
        self.fused.append(what)
        return True


@dataclass(kw_only=True)
class RunFusion(Fusion):
    """A run that belongs to no convolution. Its `node` is its input, which it does not replace."""

    @property
    def end(self) -> Node:
        return self.nodes[-1] if self.nodes else self.node

    @property
    def inputs(self) -> list[Node]:
        return [self.node, *(operand for link in self.after for operand in link.operands if operand)]


@dataclass(kw_only=True)
class NormFusion(Fusion):
    """A norm that takes the statistics of its input."""

    norm: NormCall
    moments: Moments
    measurer: Runner  # who computes the statistics

    @property
    def inputs(self) -> list[Node]:
        return [node for node in (self.norm.input, self.residual, *self.norm.parameters) if isinstance(node, Node)]

    def why_not_differentiable(self, step: Step) -> str | None:
        if isinstance(step, Activation) and self.residual and not step.slope_shows_in_result:
            return "the backward pass needs its input"
        return None

    def can_wait_for(self, node: Node) -> bool:
        running = filter(None, (self.norm.running_mean, self.norm.running_var))
        return super().can_wait_for(node) and not self.context.effects.are_used(running, self.end, node)
