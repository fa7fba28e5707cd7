"""In training, recomputes a normalized tensor for the next layer's weight gradient instead of storing it.

This module marks the tensor in the joint graph, before autograd splits that into forward and backward. `merging` then
has it written by a kernel that reads the norm's input anyway.
"""

from torch.fx import Graph
from torch.utils.checkpoint import CheckpointPolicy

from ..steps.normalization import Normalize
from . import calls
from .operators import elementwise


def mark(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=elementwise):
        call = calls.read(node)
        if not call or "recompute" in node.meta:  # the user's own checkpoint decides
            continue
        chain = call.epilogue.chain
        if chain.steps and isinstance(chain.steps[0], Normalize) and len(call.epilogue.operands) == 1:
            for each in (node, *node.users):
                each.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)
