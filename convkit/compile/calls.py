"""Read and write the calls of our operators that run steps, in the graphs that autograd made."""

import operator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch.fx import Node

from ..backends.call import Call
from ..steps import PLAIN, Chain
from .operators import elementwise, fused_convolution
from .spec import Spec
from .text import parse, write


@dataclass(frozen=True)
class Bound:
    """A chain with its operands."""

    chain: Chain = PLAIN
    operands: tuple[Node, ...] = ()

    @property
    def tensors(self) -> tuple[Node, ...]:
        return self.operands[: self.chain.tensors]

    def then(self, other: "Bound") -> "Bound":
        ours, theirs = self.chain.tensors, other.chain.tensors
        operands = (*self.tensors, *other.tensors, *self.operands[ours:], *other.operands[theirs:])
        return Bound(Chain(self.chain.steps + other.chain.steps, other.chain.statistics), operands)


class Convolution(NamedTuple):
    w: Node
    bias: Node | None
    spec: Spec  # its steps are ignored: `OperatorCall` holds them
    packed: Node | None
    history: tuple[Node, ...]  # one tensor or none

    def with_access(self, **changes: Any) -> "Convolution":
        return self._replace(spec=replace(self.spec, access=replace(self.spec.access, **changes)))


@dataclass(frozen=True)
class OperatorCall:
    """A call of `fused_convolution` or `elementwise`. The latter has only its chain, as the `epilogue`."""

    x: Node
    epilogue: Bound
    prologue: Bound = field(default_factory=Bound)
    convolution: Convolution | None = None

    @property
    def outputs(self) -> list[str]:
        given = {
            "result": self.convolution or self.epilogue.chain.steps,
            "statistics": self.epilogue.chain.statistics,
            "rebuilt": self.epilogue.chain.rebuilds,
            "kept": self.prologue.chain.steps and self.convolution and self.convolution.spec.access.keeps,
        }
        return [name for name, present in given.items() if present]

    @property
    def for_kernels(self) -> tuple[Call, Chain, Chain]:
        """A convolution's call, epilogue and prologue."""
        assert self.convolution
        x, w, has_bias = self.x.meta["val"], self.convolution.w.meta["val"], self.convolution.bias is not None
        call = self.convolution.spec.call(x.shape, w.shape, has_bias, x.dtype, x.device)
        return call, self.epilogue.chain, self.prologue.chain

    def arguments(self) -> tuple[Any, tuple[Any, ...]]:
        """Returns the operator and the arguments of a node that makes this call."""
        operands = [*self.prologue.operands, *self.epilogue.operands]
        if self.convolution is None:
            return elementwise, (self.x, operands, write(self.epilogue.chain))
        w, bias, spec, packed, history = self.convolution
        spec = replace(spec, epilogue=self.epilogue.chain, prologue=self.prologue.chain)
        return fused_convolution, (self.x, w, bias, [*operands, *history], write(spec), packed)


def read(node: Any) -> OperatorCall | None:
    if node.target not in (elementwise, fused_convolution):
        return None
    if len({item.args for item in node.users}) < len(node.users):  # two nodes stand for one of its outputs
        return None
    if node.target is elementwise:
        x, operands, chain = node.args
        return OperatorCall(x, Bound(parse(chain), tuple(operands)))
    return convolution_of(*node.args)


def convolution_of(x: Node, w: Node, bias: Any, operands: Any, text: str, packed: Any) -> OperatorCall:
    """Builds the call from the arguments of `fused_convolution`."""
    spec = parse(text)
    before, after, history = map(tuple, spec.split(operands))
    convolution = Convolution(w, bias, spec, packed, history)
    return OperatorCall(x, Bound(spec.epilogue, after), Bound(spec.prologue, before), convolution)


def producer(node: Any) -> tuple[Node, OperatorCall] | None:
    """If the node is the result of one of our operators, returns that operator's node and call."""
    call = read(node.args[0]) if node.target is operator.getitem else None
    return (node.args[0], call) if call and call.outputs[node.args[1]] == "result" else None


def outputs(node: Node, call: OperatorCall) -> dict[str, Node]:
    return {call.outputs[item.args[1]]: item for item in node.users}  # type: ignore[index]
