"""A result that is a small part of a large tensor is copied, so that it does not keep all of that alive.

Inductor drops a `clone` that changes no stride, and returns a view. A video decoder clones the last frames of each
layer's input for its next call, and would so keep every one of those inputs whole. A copy that Inductor does make is
moved up, so that it is made as soon as its source exists.
"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..torch_internals import size_hint, surely_equal
from .lifetimes import base_of

_MAX_SHARE = 1 / 3  # of the tensor. The copy of a larger part costs more time, and frees less
_MIN_FREED_BYTES = 2**20
_CLONE = torch.ops.aten.clone.default


def copy_small(graph: Graph) -> None:
    """Leaves alone a view of an input, and results that share their memory: the caller could see the difference."""
    output = graph.output_node()
    bases = {result: base_of(result) for result in output.all_input_nodes}
    sharers = Counter(bases.values())
    for result, base in bases.items():
        if result.target is _CLONE and _is_small_part(result, whole := base_of(result.args[0])):
            _move_up(result, whole)
        if sharers[base] > 1 or not _is_small_part(result, base):
            continue
        copied = result.meta["val"].clone()
        if surely_equal(copied.stride(), result.meta["val"].stride()):
            _move_up(result, base)
            with graph.inserting_after(result):
                copy = graph.call_function(_CLONE, (result,))
            copy.meta["val"] = copied
            output.replace_input_with(result, copy)


def _is_small_part(part: Node, base: Node) -> bool:
    is_small = 0 < _bytes(part) <= _MAX_SHARE * _bytes(base)
    return base.op == "call_function" and is_small and _bytes(base) - _bytes(part) >= _MIN_FREED_BYTES


def _move_up(view: Any, base: Node) -> None:
    """Inductor puts a result just before the graph's end, and would need the base of a view or a copy until then."""
    if view is not base:
        _move_up(view.args[0], base)
        latest = max(view.all_input_nodes)
        if latest.next is not view:
            latest.append(view)


def _bytes(node: Node) -> int:
    tensor = node.meta.get("val")
    return size_hint(tensor.numel()) * tensor.itemsize if isinstance(tensor, Tensor) else 0
