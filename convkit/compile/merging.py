"""Merge our operators with their neighbours, in the forward and backward graphs that autograd made.

A pass before a convolution becomes its prologue, and one after it becomes its epilogue. So does an addition, such as
that of two gradients. These graphs are functional: hooks, views and writes are all plain data flow in them. Whether
a step then runs in the convolution's kernel is the planner's choice. In any case the host makes one call for all.
"""

import operator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from ..backends.triton import ahead
from ..steps import PLAIN, Chain
from ..steps.residual import Residual
from ..torch_internals import size_hint, surely_equal
from .operators import elementwise, fused_convolution, weight_gradient
from .spec import Spec
from .text import parse, write


@dataclass(frozen=True)
class _Bound:
    """A chain with its operands."""

    chain: Chain = PLAIN
    operands: tuple[Node, ...] = ()

    def then(self, other: "_Bound") -> "_Bound":
        ours, theirs = self.chain.tensors, other.chain.tensors
        operands = (*self.operands[:ours], *other.operands[:theirs], *self.operands[ours:], *other.operands[theirs:])
        return _Bound(Chain(self.chain.steps + other.chain.steps, other.chain.statistics), operands)


@dataclass(frozen=True)
class _Call:
    """A call of one of our two operators that run steps. A pass has no convolution, and its chain is the epilogue."""

    x: Node
    epilogue: _Bound
    prologue: _Bound = field(default_factory=_Bound)
    convolution: tuple[Node, Node | None, Spec, Node | None] | None = None  # weight, bias, spec and packed weight

    @property
    def outputs(self) -> list[str]:
        given = {
            "result": self.convolution or self.epilogue.chain.steps,
            "statistics": self.epilogue.chain.statistics,
            "kept": self.prologue.chain.steps,
        }
        return [name for name, present in given.items() if present]

    def arguments(self) -> tuple[Any, tuple[Any, ...]]:
        """The operator, and what it takes."""
        operands = [*self.prologue.operands, *self.epilogue.operands]
        if self.convolution is None:
            return elementwise, (self.x, operands, write(self.epilogue.chain))
        w, bias, spec, packed = self.convolution
        spec = replace(spec, epilogue=self.epilogue.chain, prologue=self.prologue.chain)
        return fused_convolution, (self.x, w, bias, operands, write(spec), packed)


def merge(graph: Graph) -> None:
    for rule in (_addition_after, _addition_before, _epilogue, _prologue):
        for node in list(graph.nodes):
            if node.users:  # one that an earlier merge erased has none
                rule(node)


def _addition_after(node: Node) -> None:
    """An addition that has to be stored anyway becomes the last step of the operator that gives one of its terms."""
    if not _is_addition(node) or not any(user.target in _OURS for user in node.users):
        return
    for term, other in (node.all_input_nodes, node.all_input_nodes[::-1]):
        found = _producer(term)
        if found and len(term.users) == 1 and not found[1].epilogue.chain.statistics:
            producer, call = found
            merged = replace(call, epilogue=call.epilogue.then(_Bound(Chain((Residual(),)), (other,))))
            if _join(producer, node, merged, _outputs(producer, call) | {"result": node}):
                return


def _addition_before(node: Node) -> None:
    """An addition that only a pass reads becomes the first step of that."""
    call = _read(node)
    if call and not call.convolution and call.epilogue.chain.steps and _is_addition(call.x) and len(call.x.users) == 1:
        x, other = call.x.all_input_nodes
        if call.x not in call.epilogue.operands:
            merged = _Call(x, _Bound(Chain((Residual(),)), (other,)).then(call.epilogue))
            _join(call.x, node, merged, _outputs(node, call))


def _epilogue(node: Node) -> None:
    call = _read(node)
    if not call or call.convolution or not (found := _producer(call.x)):
        return
    producer, before = found
    steps = call.epilogue.chain.steps
    if not before.convolution or before.epilogue.chain.statistics or any(step.by_sample for step in steps):
        return
    if call.x not in call.epilogue.operands and (not steps or len(call.x.users) == 1):
        merged = replace(before, epilogue=before.epilogue.then(call.epilogue))
        _join(producer, node, merged, _outputs(producer, before) | _outputs(node, call))


def _prologue(node: Node) -> None:
    call = _read(node)
    if not call or not call.convolution or call.prologue.chain.steps or not (found := _producer(call.x)):
        return
    producer, before = found
    if not before.convolution and not before.epilogue.chain.statistics:
        merged = replace(call, x=before.x, prologue=before.epilogue)
        _join(producer, node, merged, _outputs(node, call) | {"kept": call.x})


def _join(first: Node, last: Node, merged: _Call, outputs: dict[str, Node]) -> bool:
    """Puts one call in the place of two nodes, if that is possible. `outputs` says what each of its own stands for."""
    between, delayed = _between(first, last), {first: None}
    for node in between:
        if not delayed.keys().isdisjoint(node.all_input_nodes):
            delayed[node] = None
    target, arguments = merged.arguments()
    inputs: list[Node] = []
    map_arg(arguments, inputs.append)
    if any(node.is_impure() for node in between) or not delayed.keys().isdisjoint(inputs):
        return False

    graph, values = last.graph, map_arg(arguments, lambda node: node.meta["val"])
    with merged.x.meta["val"].fake_mode:
        results = target(*values)
    with graph.inserting_before(last):
        joined = graph.call_function(target, arguments)
        joined.meta.update(last.meta, val=results, eager_input_vals=(values, {}))
        for index, name in enumerate(merged.outputs):
            if name in outputs:
                item = graph.call_function(operator.getitem, (joined, index))
                item.meta["val"] = results[index]
                outputs[name].replace_all_uses_with(item)
    for node in list(delayed)[1:]:
        last.prepend(node)
    for node in (last, first):
        for item in list(node.users):
            graph.erase_node(item)
        graph.erase_node(node)
    return True


def _between(first: Node, last: Node) -> list[Node]:
    nodes = []
    while (first := first.next) is not last:
        nodes.append(first)
    return nodes


def _read(node: Any) -> _Call | None:
    if node.target not in (elementwise, fused_convolution) or len({item.args for item in node.users}) < len(node.users):
        return None  # the latter has an output that two nodes stand for
    if node.target is elementwise:
        x, operands, chain = node.args
        return _Call(x, _Bound(parse(chain), tuple(operands)))
    x, w, bias, operands, text, packed = node.args
    spec, operands = parse(text), tuple(operands)
    count = spec.prologue.operands
    epilogue, prologue = _Bound(spec.epilogue, operands[count:]), _Bound(spec.prologue, operands[:count])
    return _Call(x, epilogue, prologue, (w, bias, spec, packed))


def _producer(node: Any) -> tuple[Node, _Call] | None:
    """The call of ours whose result the node is."""
    call = _read(node.args[0]) if node.target is operator.getitem else None
    return (node.args[0], call) if call and call.outputs[node.args[1]] == "result" else None


def _outputs(node: Node, call: _Call) -> dict[str, Node]:
    return {call.outputs[item.args[1]]: item for item in node.users}  # type: ignore[index]


def _is_addition(node: Node) -> bool:
    """Whether it adds two tensors that are laid out as its result is."""
    if node.target is not torch.ops.aten.add.Tensor or node.kwargs or len(node.all_input_nodes) != 2:
        return False
    total, *terms = (part.meta.get("val") for part in (node, *node.all_input_nodes))
    return all(
        isinstance(term, torch.Tensor)
        and isinstance(total, torch.Tensor)
        and (term.dtype, term.device) == (total.dtype, total.device)
        and surely_equal((*term.shape, *term.stride()), (*total.shape, *total.stride()))
        for term in terms
    )


def request_kernels(graph: Graph) -> None:
    """Starts compiling the kernels that the graph will launch."""
    for node in graph.nodes:
        if node.target not in _OURS:
            continue
        given: Any = map_arg(node.args, lambda argument: argument.meta["val"])
        if node.target is elementwise:
            x, _, chain = given
            ahead.request_elementwise(tuple(map(size_hint, x.shape)), x.dtype, x.device, parse(chain))
        elif node.target is fused_convolution:
            x, w, bias, _, text, packed = given
            spec = parse(text)
            call = spec.call(x.shape, w.shape, bias is not None, x.dtype, x.device)
            ahead.request_fused(call, spec.epilogue, spec.prologue, frozen=packed is not None)
        else:
            x, _, shape, bias, text = given
            call = parse(text).call(x.shape, shape, False, x.dtype, x.device)
            ahead.request(call.for_weight_gradient(bias), only_if_faster=False)


_OURS = (fused_convolution, elementwise, weight_gradient)
