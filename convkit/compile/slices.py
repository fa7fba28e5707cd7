"""Concatenate and split channels without a copy, in the graph that autograd made.

A concatenation becomes a buffer, and each convolution that gives a part writes straight into its slice. Any other part
is copied there, which Inductor fuses with whatever computes it. A shorter concatenation of neighbouring parts, as in a
dense block, is a slice too. Each slice is written once, before anything reads it. A convolution also reads a
chunk of a tensor's channels where it is.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy, map_arg
from torch.fx.proxy import GraphAppendingTracer

from ..backends import triton
from ..torch_internals import is_view_operator
from . import calls, chunks
from .buffers import Buffer, Slice, comes_before_buffer, lay_out, make_late, slices_of_parts
from .calls import OperatorCall
from .operators import concatenation, fused_convolution, fused_convolution_into

aten = torch.ops.aten


def place(graph: Graph) -> None:
    buffers, slices = lay_out(graph)
    # The values that will exist only as a slice. Any other part is also a tensor of its own, and any other short
    # concatenation is copied out of its buffer.
    living = {node: found for node, found in slices.items() if _can_be_slice(node, found)}
    make_late(graph, buffers, slices, living)
    living = {node: found for node, found in living.items() if not comes_before_buffer(node, found.buffer)}
    living |= _chunks_in_place(graph, living)
    convolutions = {node: call for node in graph.nodes if (call := calls.read(node)) and call.convolution}
    while refused := [each for node, call in convolutions.items() for each in _refused(node, call, living)]:
        living = {node: found for node, found in living.items() if node not in refused}
    _Writer(graph, buffers, slices, living).write(convolutions)


def _chunks_in_place(graph: Graph, living: dict[Node, Slice]) -> dict[Node, Slice]:
    """The copies of a chunk that could be views. The chunked tensor is then a buffer that has no parts."""
    found = {
        copy: Slice(Buffer(whole, []), start, end)
        for copy, (whole, start, end) in chunks.find(graph).items()
        if whole not in living
    }
    return {copy: each for copy, each in found.items() if _can_be_read(copy, each)}


def _can_be_slice(node: Node, found: Slice) -> bool:
    """Whether its producer and its users could work on a slice, if our kernels agree."""
    if node is found.buffer.whole:
        return False
    if node.target is not concatenation:
        giver = calls.producer(node)
        if not giver or not giver[1].convolution or not {"kept", "rebuilt"}.isdisjoint(giver[1].outputs):
            return False
    return _can_be_read(node, found)


def _can_be_read(node: Node, found: Slice) -> bool:
    return found.start % 8 == found.pitch % 8 == 0 and all(_reads_slice(user, node) for user in node.users)


def _reads_slice(user: Node, node: Node) -> bool:
    """A view would take the slice's strides for a dense tensor's, and so would the graph's caller."""
    if (call := calls.read(user)) and call.convolution:
        others = (*call.convolution[:2], *call.convolution.history, *call.prologue.operands)
        return node not in (*others, *call.epilogue.operands[call.epilogue.chain.tensors :])
    if user.target is concatenation:
        return True
    if getattr(user.target, "namespace", None) not in ("aten", "prims"):
        return False
    return not is_view_operator(user.target) and "as_strided" not in str(user.target)


def _refused(node: Node, call: OperatorCall, living: dict[Node, Slice]) -> Iterator[Node]:
    """The values that a convolution cannot take as slices.

    It gives up the epilogue's tensors, then the input, and then the result, until a kernel takes the call.
    """
    result = calls.outputs(node, call).get("result")
    living = {each: living[each] for each in (call.x, result, *call.epilogue.tensors) if each in living}
    for group in (call.epilogue.tensors, [call.x], [result]):
        alike = len({living[each].pitch if each in living else 0 for each in call.epilogue.tensors}) <= 1
        if not living or (alike and triton.takes(*_pitched(call, result, living).for_kernels)):
            return
        yield from (each for each in group if each in living)
        living = {each: found for each, found in living.items() if each not in group}


def _pitched(call: OperatorCall, result: Node | None, living: dict[Node, Slice]) -> OperatorCall:
    """The call with the pitches of its slices. The epilogue's tensors all have the same one."""
    assert call.convolution
    values = (call.x, result, next(iter(call.epilogue.tensors), None))
    x, y, operand = (living[each].pitch if each in living else 0 for each in values)
    return replace(call, convolution=call.convolution.with_access(x_pitch=x, y_pitch=y, operand_pitch=operand))


class _Writer:
    def __init__(
        self, graph: Graph, buffers: list[Buffer], slices: dict[Node, Slice], living: dict[Node, Slice]
    ) -> None:
        self._graph, self._slices, self._living = graph, slices, living
        self._tracer = GraphAppendingTracer(graph)
        self._new: dict[Node, Node] = {}  # what stands for an old node
        self._allocated: dict[Buffer, Node] = {}
        self._copies: dict[Node, list[tuple[Node, Slice]]] = {}  # the parts that are copied after each node
        for buffer in buffers:
            for part, found in zip(buffer.parts, slices_of_parts(buffer), strict=True):
                if living.get(part) != found:
                    self._copies.setdefault(max(buffer.parts) if buffer.late else part, []).append((part, found))

    def write(self, convolutions: dict[Node, OperatorCall]) -> None:
        """Adds the new nodes in order, and only then takes out the old ones."""
        nodes = list(self._graph.nodes)
        first_call = next(node for node in nodes if node.op != "placeholder")
        for node in nodes:
            with self._graph.inserting_before(first_call if node.op == "placeholder" else node.next):
                if node in convolutions:
                    self._convolution(node, convolutions[node])
                elif node.target is concatenation:
                    self._concatenation(node)
                elif (chunk := self._living.get(node)) and not chunk.buffer.parts:
                    whole = self._new.get(chunk.buffer.whole, chunk.buffer.whole)
                    self._new[node] = self._add(aten.slice.Tensor, whole, 1, chunk.start, chunk.end)
                for part, found in self._copies.get(node, ()):
                    source = self._new.get(part, part)
                    self._add(aten.copy_.default, self._view(found, self._shape(source)), source)
        for node, new in self._new.items():
            node.replace_all_uses_with(new)
        for node in reversed(nodes):
            if node in self._new:
                self._graph.erase_node(node)

    def _convolution(self, node: Node, call: OperatorCall) -> None:
        outputs = calls.outputs(node, call)
        result = outputs.get("result")
        pitched = _pitched(call, result, self._living)
        if pitched == call:
            return
        arguments = map_arg(pitched.arguments()[1], lambda given: self._new.get(given, given))
        if result not in self._living:
            self._new[node] = self._add(fused_convolution, *arguments)
            return
        assert call.convolution and result
        x = [Proxy(size, self._tracer) if isinstance(size, Node) else size for size in self._shape(arguments[0])]
        sizes = call.convolution.spec.result_shape(x, call.convolution.w.meta["val"].shape)  # arithmetic adds nodes
        shape = [self._evaluated(size.node) if isinstance(size, Proxy) else size for size in sizes]
        y = self._new[result] = self._view(self._living[result], shape)
        table = None
        if statistics := call.epilogue.chain.statistics:
            table = self._empty(
                [statistics.table, shape[0] if statistics.per_sample else 1, shape[1]], torch.float32, y
            )
            if "statistics" in outputs:
                self._new[outputs["statistics"]] = table
        self._new[node] = self._add(fused_convolution_into, y, table, *arguments)

    def _concatenation(self, node: Node) -> None:
        found = self._slices[node]
        self._new[node] = self._allocated[found.buffer] if node is found.buffer.whole else self._view(found, ())
        if node is not found.buffer.whole and node not in self._living:
            axes = [0, *range(2, node.meta["val"].dim()), 1]
            rows = self._add(aten.permute.default, self._new[node], axes)
            copy = self._add(aten.clone.default, rows, memory_format=torch.contiguous_format)
            self._new[node] = self._channels_second(copy)

    def _view(self, found: Slice, shape: Any) -> Node:
        """`shape` is that of any part. The buffer is allocated when its first part is written."""
        if found.buffer not in self._allocated:
            whole = found.buffer.whole
            rows = self._empty([shape[0], *shape[2:], found.pitch], whole.meta["val"].dtype, whole)
            self._allocated[found.buffer] = self._channels_second(rows)
        return self._add(aten.slice.Tensor, self._allocated[found.buffer], 1, found.start, found.end)

    def _channels_second(self, rows: Node) -> Node:
        last = rows.meta["val"].dim() - 1
        return self._add(aten.permute.default, rows, [0, last, *range(1, last)])

    def _empty(self, sizes: list[Any], dtype: torch.dtype, beside: Node) -> Node:
        with beside.meta["val"].fake_mode:
            return self._add(aten.empty.memory_format, sizes, dtype=dtype, device=beside.meta["val"].device)

    def _shape(self, node: Node) -> list[Any]:
        """Its dynamic sizes are nodes."""
        return [
            size if type(size) is int else self._add(aten.sym_size.int, node, axis)
            for axis, size in enumerate(node.meta["val"].shape)
        ]

    def _add(self, target: Any, *arguments: Any, **options: Any) -> Node:
        return self._evaluated(self._graph.call_function(target, arguments, options))

    def _evaluated(self, node: Node) -> Node:
        """The node, with the fake value that Inductor expects of each."""
        if "val" not in node.meta:
            values: Any = map_arg(node.args, lambda given: self._evaluated(given).meta["val"])
            node.meta["val"] = node.target(*values, **node.kwargs)  # type: ignore[operator]
            if node.target in (fused_convolution, fused_convolution_into):
                node.meta["eager_input_vals"] = (values, {})
        return node
