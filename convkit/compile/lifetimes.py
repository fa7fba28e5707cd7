"""Estimate the memory that a graph needs, from the tensors that our operators read and write.

Those are sure to be stored. Which of the others are is Inductor's choice, so they are left out.
"""

import operator
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Graph, Node

from ..torch_internals import is_view_operator, size_hint


class Lifetime(NamedTuple):
    first: int  # the position of the node that makes the tensor
    last: int  # and of the last that reads it
    bytes: int


def of_stored_tensors(graph: Graph) -> dict[Node, Lifetime]:
    position = {node: number for number, node in enumerate(graph.nodes)}
    last: dict[Node, int] = {}
    stored: set[Node] = set()
    for node in graph.nodes:
        for given in map(base_of, node.all_input_nodes):
            last[given] = position[node]
        if getattr(node.target, "namespace", None) == "convkit":
            results = [user for user in node.users if user.target is operator.getitem]
            stored.update(node.all_input_nodes, map(base_of, node.all_input_nodes), results or [node])
    found = {}
    for node in stored:
        if isinstance(tensor := node.meta.get("val"), Tensor):
            source: Any = node.args[0] if node.target is operator.getitem else node
            is_own = node.op == "call_function" and base_of(node) is node
            size = size_hint(tensor.numel()) * tensor.itemsize if is_own else 0
            found[node] = Lifetime(position[source], last.get(node, position[node]), size)
    return found


def peak(lifetimes: Iterable[Lifetime]) -> tuple[int, int]:
    """The most bytes that are in use at once, and the position at which they are."""
    changes = sorted(change for first, last, size in lifetimes for change in ((first, size), (last + 1, -size)))
    return max(zip(accumulate(size for _, size in changes), (place for place, _ in changes), strict=True))


def base_of(node: Any) -> Node:
    """The node whose memory this one is a view of, or else itself."""
    call = node.args[0] if node.target is operator.getitem else node  # `split` gives several views
    is_view = getattr(call.target, "namespace", None) == "aten" and is_view_operator(call.target)
    return base_of(call.args[0]) if is_view else node
