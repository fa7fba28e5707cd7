"""Find the copies of some of a tensor's channels, as `chunk`, `split` and slicing leave them before a convolution."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..torch_internals import size_hint
from . import calls
from .operators import concatenation

aten = torch.ops.aten


class Chunk(NamedTuple):
    whole: Node  # channels-last, and stored anyway
    start: int
    end: int


def find(graph: Graph) -> dict[Node, Chunk]:
    """Maps each channels-last copy in the graph to the range of channels that it copies."""
    found = {}
    for copy in graph.find_nodes(op="call_function", target=aten.clone.default):
        if _is_channels_last(copy) and (chunk := _read(copy.args[0])):
            whole: Any = chunk.whole
            while whole.target is aten.clone.default:  # such as the one to eager torch's layout
                whole = whole.args[0]
            is_stored = whole.op == "placeholder" or whole.target is concatenation or calls.producer(whole)
            if is_stored and _is_channels_last(whole):
                found[copy] = chunk._replace(whole=whole)
    return found


def _read(view: Any) -> Chunk | None:
    is_part = view.target is operator.getitem
    call = view.args[0] if is_part else view
    if call.target not in (aten.slice.Tensor, aten.split.Tensor, aten.split_with_sizes.default) or call.kwargs:
        return None
    whole, *options = call.args
    x, width = whole.meta["val"], view.meta["val"].size(1)
    if type(x.size(1)) is not int or type(width) is not int or not width:
        return None
    if is_part:
        axis = options[1] if options[1:] else 0
        start = sum(part.size(1) for part in call.meta["val"][: view.args[1]])
    else:
        axis, first, _, step = options + [0, None, None, 1][len(options) :]
        if isinstance(first, Node) or step != 1:
            return None
        start = slice(first, None).indices(x.size(1))[0]
    return Chunk(whole, start, start + width) if axis % x.dim() == 1 else None


def _is_channels_last(node: Node) -> bool:
    """Whether the node's tensor is dense and channels-last. False if its size depends on data."""
    tensor = node.meta["val"]
    return bool(tensor.dim() > 2 and size_hint(tensor.numel()) and tensor.movedim(1, -1).is_contiguous())
