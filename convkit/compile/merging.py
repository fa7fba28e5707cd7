"""Merge our operators with their neighbours, in the forward and backward graphs that autograd made.

A pass before a convolution becomes its prologue, and one after it becomes its epilogue. So does an addition, such as
that of two gradients. These graphs are functional: hooks, views and writes are all plain data flow in them. Whether
a step then runs in the convolution's kernel is the planner's choice. In any case the host makes one call for all.
"""

import operator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from ..backends import triton
from ..backends.triton import ahead
from ..steps import PLAIN, Chain
from ..steps.normalization import MeasureAndNormalize, Moments, Normalize, NormalizedResidual, NormSums
from ..steps.residual import Residual
from ..torch_internals import size_hint, surely_equal
from . import calls
from .calls import Bound, OperatorCall
from .operators import elementwise, fused_convolution, fused_convolution_into, weight_gradient
from .text import parse


def merge(graph: Graph) -> None:
    for rule in (
        _merge_recomputed_norm,
        _merge_shortcut_norm,
        _merge_addition_after,
        _merge_addition_before,
        _merge_epilogue,
        _merge_prologue,
    ):
        for node in list(graph.nodes):
            if node.users:  # a node that an earlier merge erased has no users
                rule(node)


def _merge_recomputed_norm(node: Node) -> None:
    """Merges a recomputed norm into the pass that sums its gradient, which reads and normalizes the same input."""
    call = calls.read(node)
    sums = call.epilogue.chain.statistics if call else None
    if not call or not isinstance(sums, NormSums) or call.epilogue.chain.steps:
        return
    y, table = call.epilogue.operands
    for other in list(y.users):
        if (again := calls.read(other)) == OperatorCall(y, Bound(sums.forward, (table,))):
            if other > node:
                node.prepend(other)
            merged = replace(call, epilogue=Bound(Chain(statistics=replace(sums, rebuilds=True)), (y, table)))
            _join(other, node, merged, calls.outputs(node, call) | {"rebuilt": calls.outputs(other, again)["result"]})
            return


def _merge_shortcut_norm(node: Node) -> None:
    """Merges a shortcut's norm into the pass that adds the shortcut."""
    call = calls.read(node)
    if not call or call.convolution or call.epilogue.chain.steps[1:2] != (Residual(),):
        return
    (first, _, *later), operands = call.epilogue.chain.steps, call.epilogue.operands
    if type(first) is not Normalize or len(operands) != 2 or len(operands[0].users) > 1 or operands[0] is call.x:
        return
    found = calls.producer(operands[0])
    if not found:
        return
    producer, shortcut = found
    if not shortcut.convolution and shortcut.epilogue.chain == Chain((first,)):
        chain = Chain((first, NormalizedResidual(first.per_sample), *later))
        merged = replace(call, epilogue=Bound(chain, (shortcut.x, operands[1], *shortcut.epilogue.operands)))
        _join(producer, node, merged, calls.outputs(node, call))


def _merge_addition_after(node: Node) -> None:
    """Merges an addition whose result must be stored anyway into the operator that produces one of its terms."""
    if not _is_addition(node) or not any(user.target in _OURS for user in node.users):
        return
    for term, other in (node.all_input_nodes, node.all_input_nodes[::-1]):
        found = calls.producer(term)
        if found and len(term.users) == 1 and not found[1].epilogue.chain.statistics:
            producer, call = found
            merged = replace(call, epilogue=call.epilogue.then(Bound(Chain((Residual(),)), (other,))))
            if _join(producer, node, merged, calls.outputs(producer, call) | {"result": node}):
                return


def _merge_addition_before(node: Node) -> None:
    """Merges an addition into the pass that is its only reader, as the first step."""
    call = calls.read(node)
    if call and not call.convolution and call.epilogue.chain.steps and _is_addition(call.x) and len(call.x.users) == 1:
        x, other = call.x.all_input_nodes
        if call.x not in call.epilogue.operands and not call.epilogue.chain.spans_pixels:
            merged = OperatorCall(x, Bound(Chain((Residual(),)), (other,)).then(call.epilogue))
            _join(call.x, node, merged, calls.outputs(node, call))


def _merge_epilogue(node: Node) -> None:
    call = calls.read(node)
    if not call or call.convolution or not (found := calls.producer(call.x)):
        return
    producer, before = found
    steps = call.epilogue.chain.steps
    if not before.convolution or before.epilogue.chain.statistics or any(step.by_sample for step in steps):
        return
    if call.epilogue.chain.spans_channels and not _pays_for_whole_pixels(before, call.epilogue.chain):
        return
    if call.x not in call.epilogue.operands and (not steps or len(call.x.users) == 1):
        merged = replace(before, epilogue=before.epilogue.then(_with_vector_pitch(call.epilogue)))
        _join(producer, node, merged, calls.outputs(producer, before) | calls.outputs(node, call))


def _pays_for_whole_pixels(call: OperatorCall, chain: Chain) -> bool:
    """Whether the convolution should run a chain with a `PixelNorm`, which limits its choice of tile."""
    norm = Chain((chain.steps[chain.pixel_norm],))  # the other steps would cost as much in a pass
    return not call.epilogue.chain.spans_channels and triton.time_saved(call.for_kernels[0], norm, PLAIN) > 0


def _with_vector_pitch(bound: Bound) -> Bound:
    """Records the stride of a norm's shift, which may be a slice of a wider tensor.

    That happens when Inductor's freezing joins the linear layers that make time embeddings.
    """
    chain = bound.chain
    norm = next(iter(chain))
    moments = norm.moments if isinstance(norm, MeasureAndNormalize) else norm
    if not isinstance(moments, Moments) or not moments.shifted:
        return bound
    shift = bound.operands[chain.tensors].meta["val"]
    pitch = shift.stride(1)
    if shift.is_contiguous() or type(pitch) is not int or shift.stride(2) != 1 or pitch < shift.size(2):
        return bound
    moments = replace(moments, vector_pitch=pitch)
    if chain.steps:
        return replace(bound, chain=Chain((MeasureAndNormalize(moments), *chain.steps[1:])))
    return replace(bound, chain=Chain(statistics=moments))


def _merge_prologue(node: Node) -> None:
    call = calls.read(node)
    if not call or not call.convolution or call.prologue.chain.steps or not (found := calls.producer(call.x)):
        return
    producer, before = found
    chain = before.epilogue.chain
    if not (before.convolution or chain.statistics or chain.spans_channels or call.convolution.history):
        convolution = call.convolution.with_access(keeps=len(call.x.users) > 1)
        merged = replace(call, x=before.x, prologue=_with_vector_pitch(before.epilogue), convolution=convolution)
        _join(producer, node, merged, calls.outputs(node, call) | {"kept": call.x})


def _join(first: Node, last: Node, merged: OperatorCall, outputs: dict[str, Node]) -> bool:
    """Replaces two nodes by the `merged` call, and returns whether that was possible.

    `outputs` maps the name of each of the new call's outputs to the node that it replaces.
    """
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


def _is_addition(node: Node) -> bool:
    """Whether the node adds two tensors that are laid out as its result is."""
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
    """Starts compiling the kernels that the graph will launch, after tuning them if its mode asks for that."""
    for node in graph.nodes:
        if node.target not in _OURS:
            continue
        given: Any = map_arg(node.args, lambda argument: argument.meta["val"])
        if node.target is elementwise:
            x, _, chain = given
            ahead.request_elementwise(tuple(map(size_hint, x.shape)), x.dtype, x.device, parse(chain))
        elif node.target in (fused_convolution, fused_convolution_into):
            arguments: Any = node.args[-6:]
            for prepare in (triton.tune, ahead.request_fused):
                prepare(*calls.convolution_of(*arguments).for_kernels, frozen=arguments[-1] is not None)
        else:
            x, _, shape, bias, text = given
            call = parse(text).call(x.shape, shape, False, x.dtype, x.device).for_weight_gradient(bias)
            triton.tune(call)
            ahead.request(call, only_if_faster=False)


_OURS = (fused_convolution, fused_convolution_into, elementwise, weight_gradient)
