"""Put fusions into the graph in place of their nodes.

Each result is copied back to the layout that eager torch gave it, since the user's next call may be a `view`. Inductor
fuses such a copy with its neighbours. Another fusion reads the channels-last tensor behind it, unless something may
change or watch the copy. A result that only linear layers read stays channels-last.

Every new node is an operator, since AOTAutograd's cache refuses a graph with other calls that Dynamo did not make.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..steps.calls import is_constant
from . import operators
from .fusion import Context, ConvolutionFusion, Fusion, NormFusion, RunFusion
from .graph import is_read_as_rows, memory_format, storage, value
from .layer import LayerPlan, layer
from .library import define_traced
from .links import Link
from .norm import NormPlan, moved, norm
from .passes.concatenation import Concatenation
from .passes.resampling import Resampling
from .runs import run
from .spec import Runner
from .text import write
from .with_torch import channels_last, in_format

aten = torch.ops.aten
Rewrite = ConvolutionFusion | NormFusion | RunFusion | Concatenation | Resampling


def emit(graph: Graph, context: Context, rewrites: list[Rewrite]) -> None:
    writer = _Writer(graph, context)
    replaced: list[Node] = []
    by_end = {found.end if isinstance(found, Fusion) else found.node: found for found in rewrites}
    for node in list(graph.nodes):
        if found := by_end.get(node):
            with graph.inserting_before(node):
                writer.replace(node, writer.write(found))
            replaced += found.nodes if isinstance(found, Fusion) else [node]
    with graph.inserting_before(graph.output_node()):
        writer.update_remaining_statistics()
    for node in sorted(replaced, key=context.effects.position.__getitem__, reverse=True):
        graph.erase_node(node)


class _Writer:
    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._effects, self._off = graph, context.effects, context.off
        self._replacements: dict[Node, Node] = {}
        self._behind: dict[Node, Node] = {}  # for each replaced node, the channels-last result that it is a copy of
        self._updates: dict[float, dict[Node, Node]] = {}  # for each momentum, running statistics and their new values

    def write(self, found: Rewrite) -> Node:
        if isinstance(found, ConvolutionFusion):
            return self._convolution(found)
        if isinstance(found, NormFusion):
            return self._norm(found)
        if isinstance(found, RunFusion):
            return self._run(self._read(found.node, found.nodes[0]), found.after)
        if isinstance(found, Resampling):
            return self._call(found.operator, self._read(found.input, found.node), *found.options)
        if found.in_place:
            return self._call(_joined, self._read_all(found.parts, found.node))
        return self._call(_concatenated, self._read_all(found.parts, found.node), found.dim, value(found.node).dtype)

    def update_remaining_statistics(self) -> None:
        for momentum, measured in self._updates.items():
            self._update(measured, momentum)

    def replace(self, node: Node, result: Node) -> None:
        self._behind[node] = result
        form = torch.preserve_format if is_read_as_rows(node) else memory_format(node)
        self._replacements[node] = self._call(_restored, result, value(node).dtype, form)
        self._replacements[node].meta.update(node.meta)
        node.replace_all_uses_with(self._replacements[node])

    def _convolution(self, fusion: ConvolutionFusion) -> Node:
        with_kernels = "kernels" not in self._off
        plan = LayerPlan(fusion.spec, fusion.runner, fusion.upsampling, fusion.scales_down, fusion.folds, with_kernels)
        found = fusion.batch_norm
        x, *history = self._read_all((fusion.x, *fusion.history), fusion.nodes[0])
        frames = self._replacements.get(fusion.x, fusion.x)
        if history and x is frames and memory_format(fusion.x) is not torch.channels_last_3d:
            # All that needs the frames reads one channels-last copy. Otherwise Inductor stores them in both layouts.
            with self._graph.inserting_before(fusion.nodes[0]):
                x = self._call(_stored_frames, frames)
            history = [self._slice_again(part, frames, x) for part in history]
            frames = x
        for tail in fusion.tails:
            _redirect(tail, frames)
        w, bias, residual = self._read_all((fusion.w, fusion.bias, fusion.residual), fusion.end)
        *parameters, eps = self._read_all((*found.parameters, found.eps) if found else (0.0,), fusion.end)
        x, dtype = self._run(x, fusion.before), value(fusion.node).dtype
        y = self._call(layer, x, history, w, bias, residual, parameters, eps, dtype, write(plan))
        return self._run(y, fusion.after)

    def _slice_again(self, part: Node, frames: Node, copy: Node) -> Node:
        """Returns the same slice of `copy` if `part` is a view of `frames`, and otherwise `part`."""
        is_view = part.target is operator.getitem and part.args[0] is frames and storage(part) == storage(frames)
        return self._call(operator.getitem, copy, part.args[1]) if is_view else part

    def _run(self, x: Node, links: list[Link]) -> Node:
        terms = tuple(link.term for link in links if link.term)
        operands = [operand for link in links for operand in self._read_all(link.operands, link.nodes[-1])]
        return self._call(run, x, operands, write(terms)) if terms else x

    def _norm(self, fusion: NormFusion) -> Node:
        call, at_once = fusion.norm, fusion.runner is Runner.OURS and not fusion.training
        plan = NormPlan(fusion.moments, tuple(fusion.steps), fusion.runner, fusion.measurer, at_once)
        tensors = self._read_all((call.input, call.weight, call.bias, fusion.residual), fusion.end)
        results = self._call(norm, *tensors, value(call.node).dtype, write(plan))
        running = enumerate((call.running_mean, call.running_var), 1)
        measured = {buffer: self._call(operator.getitem, results, index) for index, buffer in running if buffer}
        # Running statistics that nothing else uses are updated at the graph's end, all in one kernel.
        alone = all(
            self._effects.is_private_input(buffer) and value(buffer).dtype == torch.float32 for buffer in measured
        )
        if measured and alone and is_constant(call.momentum) and "counters" not in self._off:
            self._updates.setdefault(call.momentum, {}).update(measured)
        elif measured:
            self._update(measured, call.momentum)
        return self._call(operator.getitem, results, 0)

    def _update(self, measured: dict[Node, Node], momentum: Any) -> None:
        buffers = [self._replacements.get(buffer, buffer) for buffer in measured]
        values = self._call(moved, buffers, list(measured.values()), momentum)
        for index, buffer in enumerate(buffers):
            self._call(aten.copy_.default, buffer, self._call(operator.getitem, values, index))

    def _call(self, target: Any, *arguments: Any) -> Node:
        return self._graph.call_function(target, arguments)

    def _read_all(self, arguments: Any, reader: Node) -> list[Any]:
        return [self._read(argument, reader) if isinstance(argument, Node) else argument for argument in arguments]

    def _read(self, node: Node, reader: Node) -> Node:
        """Returns what `reader` should read for `node`: the channels-last result if that is safe, else the copy."""
        effects = self._effects
        if (
            node in self._behind
            and not effects.reaches_unknown_node(node)
            and effects.stay_unchanged([node], node, reader)
        ):
            return self._behind[node]
        return self._replacements.get(node, node)


def _redirect(tail: Node, frames: Node) -> None:
    """Makes `tail` slice `frames` instead, and keeps the layout that the copies of the slice had."""
    tail.update_arg(0, frames)
    for copy in list(tail.users):
        copy.update_kwarg("memory_format", memory_format(copy))


def _restore(y: Tensor, dtype: torch.dtype, form: torch.memory_format) -> Tensor:
    return in_format(y.to(dtype), form)


def _store_frames(frames: Tensor) -> Tensor:
    """Returns a channels-last copy. Without `as_strided`, Inductor would be free to store it in another layout."""
    copy = frames.clone(memory_format=torch.channels_last_3d)
    return copy.as_strided(copy.shape, copy.stride())


def _concatenate(parts: list[Tensor], dim: int, dtype: torch.dtype) -> Tensor:
    axes = [0, *range(2, parts[0].dim()), 1]
    moved = [part.to(dtype).permute(axes).contiguous() for part in parts]
    return torch.cat(moved, axes.index(dim % len(axes))).movedim(-1, 1)


def _join(parts: list[Tensor]) -> Tensor:
    return operators.concatenation([channels_last(part) for part in parts])


_joined = define_traced("joined(Tensor[] parts) -> Tensor", _join)
_restored = define_traced("restored(Tensor y, ScalarType dtype, MemoryFormat form) -> Tensor", _restore)
_stored_frames = define_traced("stored_frames(Tensor frames) -> Tensor", _store_frames)
_concatenated = define_traced("concatenated(Tensor[] parts, int dim, ScalarType dtype) -> Tensor", _concatenate)
