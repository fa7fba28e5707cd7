"""The batch norms of a training step count their batches in one kernel, where Inductor would launch one for each."""

import torch
from torch.fx import Graph, Node

from ...backends import triton
from ...steps.calls import bind, spelling
from ..effects import Effects
from ..graph import is_tensor, value


def merge(graph: Graph, effects: Effects) -> int:
    """Replaces the increments of all otherwise unused counters by one call. Returns how many it replaced."""
    increments = [node for node in graph.nodes if _is_increment(node, effects)]
    if len(increments) < 2:
        return 0
    with graph.inserting_before(increments[-1]):
        graph.call_function(torch.ops.aten._foreach_add_.Scalar, ([node.args[0] for node in increments], 1))
    for node in increments:
        graph.erase_node(node)
    return len(increments)


def _is_increment(node: Node, effects: Effects) -> bool:
    given = bind(node, ("add",), input=None, other=None) if spelling(node) == "add_" else None
    if not given or node.users or type(given["other"]) is not int or given["other"] != 1:
        return False
    counter = given["input"]
    if not is_tensor(counter) or not effects.is_private_input(counter):
        return False
    return (
        value(counter).dtype == torch.int64 and not value(counter).dim() and not triton.missing(value(counter).device)
    )
