"""Plans the norms that compute their input's statistics: group and instance norms, and batch norms in training.

Where it can, the convolution before the norm computes the statistics. In training, a norm whose result goes on to a
convolution runs on our kernels, forward and backward, with its activation and residual. `merging` then joins those
passes to the convolutions on both sides. In inference the same goes for a small norm, which is a single launch.
"""

from math import prod

import torch
from torch.fx import Graph, Node

from ...backends import triton
from ...steps.normalization import Normalize, NormCall
from ...torch_internals import size_hint
from .. import placement
from ..fusion import Context, ConvolutionFusion, NormFusion
from ..graph import is_empty, is_read_as_rows, is_tensor, memory_format, storage, value
from ..links import moments_of
from ..spec import Runner
from . import steps

# In elements. Inductor normalizes a smaller group in a single kernel. It reduces a larger one a whole group at once,
# which on a channels-last tensor reads memory in small, scattered pieces.
_LARGE_GROUP = 8192


def plan_statistics(fusion: ConvolutionFusion) -> None:
    """Notes the first norm that will measure the convolution's result."""
    for node in fusion.end.users:
        norm = _read(node, fusion.context)
        if not norm or norm.input is not fusion.end or fusion.runner is Runner.TORCH or fusion.moments:
            continue
        if not value(node).requires_grad and placement.is_small_norm(norm.input, moments_of(norm)):
            continue
        what = f"statistics of {'an' if norm.kind == 'instance' else 'a'} {norm.kind} norm"
        if fusion.context.effects.stay_unchanged([fusion.end], fusion.end, node):
            fusion.moments = moments_of(norm)
            fusion.fused.append(what)
        else:
            fusion.refuse(what, "the result or a setting may change before the norm")


def plan(graph: Graph, context: Context, layers: list[ConvolutionFusion], pooled: set[Node]) -> list[NormFusion]:
    """The norms that are worth rewriting. `pooled` has the nodes that our max pooling reads."""
    givers, readers = {fusion.end: fusion for fusion in layers}, {fusion.nodes[0]: fusion for fusion in layers}
    results = set(map(storage, givers))
    planned: list[NormFusion] = []
    for norm in filter(None, (_read(node, context) for node in graph.nodes)):
        giver, result = givers.get(norm.input), value(norm.node)
        has_kernels = "kernels" not in context.off and triton.is_tested_on(result.device)
        trains = has_kernels and result.requires_grad
        ours = _start(norm, context, Runner.OURS, Runner.OURS)
        may_be_ours = trains or (has_kernels and placement.is_small_norm(norm.input, ours.moments))
        if may_be_ours:
            steps.absorb(ours)
        stored = pooled | {other.residual for other in planned if other.residual}
        if may_be_ours and (_feeds_convolution(ours, readers) or _is_stored_anyway(ours, stored)):
            planned.append(ours)
        elif giver and (trains or giver.moments):
            planned.append(_start(norm, context, Runner.TORCH, Runner.OURS))
        elif _is_large_group_norm(norm):
            is_rows = storage(norm.input) in results or value(norm.input).stride(1) == 1
            planned.append(
                _start(norm, context, Runner.TORCH, Runner.OURS if is_rows and has_kernels else Runner.TORCH)
            )
        else:
            continue
        context.claimed.update(planned[-1].nodes)
    return planned


def _read(node: Node, context: Context) -> NormCall | None:
    """Returns the node as a `NormCall` if it is a norm that computes statistics and can be rewritten."""
    norm = Normalize.match(node)
    if (
        not norm
        or node in context.claimed
        or not norm.measures
        or not (is_tensor(node) and is_tensor(norm.input) and memory_format(node))
    ):
        return None
    x = value(norm.input)
    if x.dim() not in (3, 4, 5) or x.dtype == torch.float64 or is_empty(norm.input) or triton.missing(x.device):
        return None
    if not all(tensor is None or is_tensor(tensor) for tensor in norm.parameters):
        return None
    # The backward pass reads the input again, where eager torch may have kept a copy.
    return None if value(node).requires_grad and context.effects.is_written_after(norm.input, node) else norm


def _start(norm: NormCall, context: Context, runner: Runner, measurer: Runner) -> NormFusion:
    node, moments = norm.node, moments_of(norm)
    return NormFusion(
        context=context, runner=runner, node=node, nodes=[node], norm=norm, moments=moments, measurer=measurer
    )


def _feeds_convolution(fusion: NormFusion, readers: dict[Node, ConvolutionFusion]) -> bool:
    """Whether the result has to be stored anyway, so that Inductor could not fuse the norm with what follows.

    Our kernels give it the input's type. Under autocast it may have a wider one, which only convolutions may read then.
    """
    dtype, end = value(fusion.norm.input).dtype, fusion.end
    reading = [user in readers and readers[user].x is end for user in end.users]
    if value(end).dtype == dtype:
        return any(reading)
    narrowing = all(reading) and all(value(readers[user].node).dtype == dtype for user in end.users)
    return bool(reading) and narrowing and fusion.residual is None and not any(readers[u].w is end for u in end.users)


def _is_stored_anyway(fusion: NormFusion, stored: set[Node]) -> bool:
    """Whether another kernel of ours reads the result, or in inference only linear layers do."""
    is_stored = fusion.end in stored or (not fusion.training and is_read_as_rows(fusion.end))
    return is_stored and value(fusion.end).dtype == value(fusion.norm.input).dtype


def _is_large_group_norm(norm: NormCall) -> bool:
    return norm.kind == "group" and size_hint(prod(value(norm.input).shape[1:])) >= _LARGE_GROUP * norm.groups
