"""Plan a fusion for each convolution and norm of a Dynamo graph, say what was decided, and put them in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..compiled_layers import Outcome
from ..torch_internals import real_input
from . import convolutions, effects, graph, guards, placement, pooling, report
from .convolutions import LeftAloneError
from .emission import emit
from .fusion import Context, ConvolutionFusion
from .graph import RealTensors, value
from .library import warn_of_failure
from .passes import absorb_all, concatenation, counters, low_resolution, norms, pixel_norms, resampling, spellings
from .report import label, log
from .spec import Runner


def rewrite(
    module: GraphModule, inputs: Sequence[Any], frozen: bool, off: frozenset[str] = frozenset(), tuned: bool = False
) -> bool:
    """Rewrites the graph in place, and the bodies of its activation checkpoints. Says whether anything changed."""
    changed = False
    for part, real, can_fuse in _parts(module, inputs, can_fuse=True):
        changed |= _guard(part, real)
        if not can_fuse:
            _leave_all(part, real, "it lies in control flow or in a custom autograd function")
        elif obstacle := effects.obstacle(part.graph):
            _leave_all(part, real, f"its graph calls {graph.name(obstacle)}")
        elif any(map(convolutions.is_convolution, part.graph.nodes)):
            changed |= spellings.shorten(part.graph, off)
            for node in [] if "upsampling" in off else low_resolution.move_layers(part.graph):
                log.info("%s: it runs before the upsampling", label(node))
                changed = True
            changed |= _fuse(part, Context(effects.Effects(part.graph), real, frozen, off, tuned))
        part.graph.lint()
        part.recompile()
    return changed


def guard_only(module: GraphModule, inputs: Sequence[Any], reason: str) -> bool:
    """Changes only the calls that Inductor would get wrong, and says whether there were any."""
    changed = False
    for part, real, _ in _parts(module, inputs, can_fuse=False):
        changed |= _guard(part, real)
        _leave_all(part, real, reason)
        part.recompile()
    return changed


def _parts(
    module: GraphModule, inputs: Sequence[Any], can_fuse: bool
) -> Iterator[tuple[GraphModule, RealTensors, bool]]:
    """Yields the graph and its subgraphs, each with its inputs' real tensors and whether its layers can be fused."""
    placeholders = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=False)
    given = {node: real_input(node, argument) for node, argument in placeholders}
    given |= {node: attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")}
    for node, body in list(given.items()):
        if isinstance(body, GraphModule):
            caller = next(iter(node.users), node)
            is_checkpoint = graph.name(caller) == "tag_activation_checkpoint"
            arguments = [given.get(argument) for argument in caller.args[1:]] if is_checkpoint else []
            yield from _parts(body, arguments, can_fuse and is_checkpoint)
    yield module, {node: tensor for node, tensor in given.items() if isinstance(tensor, Tensor)}, can_fuse


def _guard(module: GraphModule, real: RealTensors) -> bool:
    guarded = guards.guard_upsampling(module.graph)
    for node in guarded:
        log.info("%s: eager torch's kernel, since Inductor can pick other pixels for a fraction", label(node))
    for node in filter(convolutions.is_convolution, module.graph.nodes):
        weight = convolutions.arguments(node).get("weight")
        if reason := guards.guard_convolution(node):
            report.convolution(node, weight, real, Outcome("auto", fallback_reason=reason))
            guarded.append(node)
    return bool(guarded)


def _leave_all(module: GraphModule, real: RealTensors, reason: str) -> None:
    for node in filter(convolutions.is_convolution, module.graph.nodes):
        report.left_alone(node, real, reason)


def _fuse(module: GraphModule, context: Context) -> bool:
    fusions, reasons = [], []
    for node in filter(convolutions.is_convolution, module.graph.nodes):
        try:
            fusion, reason = _plan(node, context)
        except LeftAloneError as error:
            report.left_alone(node, context.real, str(error))
        except Exception as error:
            warn_of_failure(label(node), error)
            report.left_alone(node, context.real, f"its rewrite failed with {type(error).__name__}")
        else:
            fusions.append(fusion)
            reasons.append(reason)
            context.claimed.update(fusion.nodes)
            if fusion.runner is Runner.OURS:
                context.results.add(fusion.end)
    resampled = [] if context.off & {"resampling", "kernels"} else resampling.find(module.graph, context.claimed)
    pooled = {found.input for found in resampled if found.operator is pooling.max_pool}
    normed = [] if "norms" in context.off else norms.plan(module.graph, context, fusions, pooled)
    runs = [] if "norms" in context.off else pixel_norms.plan(module.graph, context, fusions)
    joins = [] if "concatenation" in context.off else concatenation.find(module.graph, context, fusions)
    report.fusions(fusions, reasons, normed)
    for run in runs:
        log.info("%s: a pass of ours; fused: %s", label(run.after[0].nodes[-1]), ", ".join(run.fused))
    for found in resampled:
        log.info("%s: its gradient is ours", label(found.node))
    for join in joins:
        log.info("%s: its concatenation is %s", label(join.node), "made in place" if join.in_place else "channels-last")
    emit(module.graph, context, [*fusions, *normed, *runs, *joins, *resampled])
    count = 0 if "counters" in context.off else counters.merge(module.graph, context.effects)
    if count:
        log.info("%d batch counters are incremented together", count)
    return bool(fusions or normed or resampled or count)


def _plan(node: Node, context: Context) -> tuple[ConvolutionFusion, str | None]:
    """Returns the layer's fusion, and the reason if torch's kernel is to run it. May raise `LeftAloneError`."""
    fusion = _start(node, context, Runner.OURS)
    absorb_all(fusion)
    reason = placement.why_torch_runs(fusion)
    if reason:
        fusion = _start(node, context, Runner.TORCH)  # torch's runner can absorb less
        absorb_all(fusion)
        if not placement.is_worth_rewriting(fusion):
            raise LeftAloneError(reason)
    elif not fusion.training:
        placement.request_later_frames(fusion)
        if context.frozen:
            placement.prepare_frozen(fusion)
    return fusion, reason


def _start(node: Node, context: Context, runner: Runner) -> ConvolutionFusion:
    """Returns a fusion of the convolution alone. Raises `LeftAloneError` if it cannot be rewritten."""
    x, w, bias, spec = convolutions.read(node)
    if graph.is_empty(x) or graph.is_empty(node):
        raise LeftAloneError("its size is 0, or depends on data")
    if value(x).dim() != spec.rank + 2 or not graph.memory_format(node):
        raise LeftAloneError("it has no batch dimension, or an unusual layout")
    if value(node).dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise LeftAloneError(f"it is in {value(node).dtype}")
    return ConvolutionFusion(
        context=context,
        runner=runner,
        node=node,
        nodes=[node],
        x=x,
        w=w,
        bias=bias,
        geometry=replace(spec, tuned=context.tuned),
    )
