"""A group norm that no kernel of ours gives its statistics takes them channel by channel, and merges those.

Inductor reduces a whole group at once, which on a channels-last tensor reads memory in small, scattered pieces.
"""

from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node

from ...backends import triton
from ...torch_internals import size_hint
from ..fusion import Norm
from ..graph import is_tensor, memory_format, value
from . import statistics

_MIN_GROUP = 8192  # elements. Inductor normalizes a smaller group in a single kernel.


def find(graph: Graph, taken: set[Node]) -> list[Norm]:
    """The graph's large group norms, but for those `taken`, on a device where activations are channels-last."""
    found = []
    for node in graph.nodes:
        x: Any = node.args[0] if node.args else None
        if node in taken or not (is_tensor(x) and (norm := statistics.group_norm(node, x))):
            continue
        given = value(x)
        plain = is_tensor(node) and memory_format(node) and given.dim() > 2 and given.dtype != torch.float64
        if plain and not triton.missing(given.device) and size_hint(prod(given.shape[1:])) >= _MIN_GROUP * norm.groups:
            found.append(norm)
    return found
