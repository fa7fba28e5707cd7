"""Put fusions into the graph in place of their nodes.

Each result is copied back to the layout that eager torch gave it, since the user's next call may be a `view`. Inductor
fuses such a copy with its neighbours, and another fusion reads the channels-last tensor behind it.
"""

from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from . import operators, with_torch
from .fusion import Fusion, Norm
from .graph import Effects, memory_format, value
from .normalization import BATCH
from .passes import batch_norm, statistics, upsampling
from .passes.concatenation import Concatenation


def emit(
    graph: Graph, effects: Effects, fusions: list[Fusion], lone_norms: list[Norm], joins: list[Concatenation]
) -> None:
    writer, replaced = _Writer(graph, effects), []
    by_end = {fusion.end: fusion for fusion in fusions}
    by_norm: dict[Node, tuple[Norm, Fusion | None]] = {norm.node: (norm, None) for norm in lone_norms}
    by_norm |= {norm.node: (norm, fusion) for fusion in fusions for norm in fusion.norms}
    concatenations = {found.node: found for found in joins}
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node in by_end:
                writer.replace(node, writer.convolution(by_end[node]))
                replaced += by_end[node].nodes
            elif node in by_norm:
                writer.replace(node, writer.norm(*by_norm[node]))
                replaced.append(node)
            elif node in concatenations:
                writer.replace(node, writer.concatenation(*concatenations[node]))
                replaced.append(node)
    for node in sorted(replaced, key=effects.position.__getitem__, reverse=True):
        graph.erase_node(node)


class _Writer:
    def __init__(self, graph: Graph, effects: Effects) -> None:
        self._tracer, self._effects = GraphAppendingTracer(graph), effects
        self._replacements: dict[Node, Node] = {}
        self._results: dict[Node, list[Any]] = {}  # channels-last, and their statistics

    def replace(self, node: Node, result: Any) -> None:
        self._replacements[node] = result.to(value(node).dtype).clone(memory_format=memory_format(node)).node
        node.replace_all_uses_with(self._replacements[node])

    def convolution(self, fusion: Fusion) -> Any:
        spec, dtype = fusion.spec, value(fusion.convolution).dtype
        x, w, bias, residual = (
            self._read(node, fusion.end) for node in (fusion.x, fusion.w, fusion.bias, fusion.residual)
        )
        if fusion.upsampling:
            w = upsampling.weight(w.float(), value(fusion.w).shape, fusion.upsampling, spec.groups)
        if fusion.folded:
            norm = self._with_proxies(fusion.folded, fusion.end)
            w, bias = batch_norm.fold(norm, w, bias, spec.rank, spec.groups * spec.transposed)
        x, w, bias = (None if tensor is None else tensor.to(dtype) for tensor in (x, w, bias))  # as autocast does
        if fusion.ours:
            x, w, residual = (None if t is None else with_torch.channels_last(t, spec.rank) for t in (x, w, residual))
            if fusion.training:
                both = self._call(operators.differentiable_convolution, x, w, bias, spec.text, fusion.our_gradients)
            else:
                packed = (
                    self._call(operators.packed_weight, w, bias is not None, spec.text) if spec.packed_for else None
                )
                both = self._call(operators.fused_convolution, x, w, bias, residual, spec.text, packed)
            self._results[fusion.end] = [both[index] for index in range(1 + spec.epilogue.statistics)]
        elif fusion.linear:
            self._results[fusion.end] = [self._linear(fusion, x, w, bias, residual)]
        else:
            self._results[fusion.end] = [with_torch.convolve(spec, x, w, bias, residual)]
        return self._results[fusion.end][0]

    def _linear(self, fusion: Fusion, x: Any, w: Any, bias: Any, residual: Any) -> Any:
        (batch, filters, *size), epilogue = value(fusion.convolution).shape, fusion.spec.epilogue
        x, residual = (None if t is None else t.movedim(1, -1).flatten(0, -2).contiguous() for t in (x, residual))
        packed = self._call(operators.packed_matrix, w.flatten(1), batch * prod(size))
        y = self._call(operators.packed_linear, x, packed, bias, residual, epilogue.activation, epilogue.parameters)
        return y.view(batch, *size, filters).movedim(-1, 1)

    def norm(self, norm: Norm, fusion: Fusion | None) -> Any:
        if fusion:
            y, moments = self._results[fusion.end]
        else:
            moments = statistics.moments(y := self._read(norm.node.args[0], norm.node))
        given = self._with_proxies(norm, norm.node)
        mean, scale = statistics.mean_and_scale(given, y, moments)
        groups = {"batch": BATCH, "group": norm.groups, "instance": int(value(norm.node).shape[1])}[norm.kind]
        return self._call(operators.normalize, y, mean, scale, given.weight, given.bias, groups)

    def concatenation(self, node: Node, parts: list[Node], dim: int) -> Any:
        axes = [0, *range(2, value(node).dim()), 1]
        moved = [self._read(part, node).permute(axes).contiguous() for part in parts]
        self._results[node] = [self._call(torch.cat, moved, axes.index(dim % len(axes))).movedim(-1, 1)]
        return self._results[node][0]

    def _call(self, operator: Any, *arguments: Any) -> Any:
        return self._tracer.create_proxy("call_function", operator, arguments, {})

    def _read(self, argument: Any, reader: Node) -> Any:
        if not isinstance(argument, Node):
            return argument
        if argument in self._results and self._effects.keep([argument], argument, reader):
            return self._results[argument][0]
        return Proxy(self._replacements.get(argument, argument), self._tracer)

    def _with_proxies(self, norm: Norm, reader: Node) -> Norm:
        return Norm(norm.node, *(self._read(field, reader) for field in norm[1:]))
