"""A concatenation next to a rewritten convolution is made channels-last.

Inductor would give it the layout of eager torch, and so transpose its parts and then its result.
"""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ...steps.calls import bind
from ..fusion import ConvolutionFusion
from ..graph import is_tensor, memory_format, value


class Concatenation(NamedTuple):
    node: Node
    parts: list[Node]
    dim: int


def find(graph: Graph, fusions: list[ConvolutionFusion]) -> list[Concatenation]:
    """Those that such a convolution reads or writes a part of, and that are not channels-last already."""
    inputs, results = {fusion.x for fusion in fusions}, {fusion.end for fusion in fusions}
    found = []
    for node in graph.nodes:
        given = bind(node, ("cat", "concat"), tensors=None, dim=0)
        if not given or type(given["dim"]) is not int or not isinstance(given["tensors"], list | tuple):
            continue
        parts = list(given["tensors"])
        if not all(is_tensor(part) and value(part).dim() == value(node).dim() for part in parts):
            continue
        if (node in inputs or not results.isdisjoint(parts)) and memory_format(node) is torch.contiguous_format:
            found.append(Concatenation(node, parts, given["dim"]))
    return found
