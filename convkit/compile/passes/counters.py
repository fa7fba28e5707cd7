"""The batch norms of a training step count their batches in one kernel, where Inductor would launch one for each."""

from collections import Counter

import torch
from torch.fx import Graph, Node

from ...backends import triton
from ..graph import bind, is_tensor, storage, value


def merge(graph: Graph) -> int:
    """Increments all the counters that the graph does not otherwise use at once. Returns how many those are."""
    sharers = Counter(
        storage(node) for node in graph.nodes if node.op in ("placeholder", "get_attr") and is_tensor(node)
    )
    increments = [node for node in graph.nodes if _is_increment(node) and sharers[storage(node)] == 1]
    if len(increments) < 2:
        return 0
    with graph.inserting_before(increments[-1]):
        graph.call_function(torch._foreach_add_, ([node.args[0] for node in increments], 1))
    for node in increments:
        graph.erase_node(node)
    return len(increments)


def _is_increment(node: Node) -> bool:
    given = bind(node, ("add_",), self=None, other=None)
    if not given or node.users or type(given["other"]) is not int or given["other"] != 1:
        return False
    counter = given["self"]
    if not is_tensor(counter) or counter.op not in ("placeholder", "get_attr") or len(counter.users) > 1:
        return False
    return (
        value(counter).dtype == torch.int64 and not value(counter).dim() and not triton.missing(value(counter).device)
    )
