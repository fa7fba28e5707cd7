"""Makes a concatenation channels-last if it is next to a rewritten convolution.

Inductor would give it the layout of eager torch, and so transpose its parts and then its result. In inference, a
concatenation of our results along the channels is marked for `slices`, which has the kernels write straight into it.
"""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ...steps.calls import CONCATENATIONS, bind
from ..fusion import Context, ConvolutionFusion
from ..graph import is_tensor, memory_format, value


class Concatenation(NamedTuple):
    node: Node
    parts: list[Node]
    dim: int
    in_place: bool


def find(graph: Graph, context: Context, fusions: list[ConvolutionFusion]) -> list[Concatenation]:
    """Returns the concatenations that are worth rewriting: those that a fused convolution reads or writes a part of."""
    inputs, results = {fusion.x for fusion in fusions}, {fusion.end for fusion in fusions}
    found, ours = [], set(context.results)
    for node in graph.nodes:
        given = bind(node, CONCATENATIONS, tensors=None, dim=0)
        if (
            not given
            or node in context.claimed
            or type(given["dim"]) is not int
            or not isinstance(given["tensors"], list | tuple)
        ):
            continue
        parts = list(given["tensors"])
        if not all(is_tensor(part) and value(part).dim() == value(node).dim() for part in parts):
            continue
        if not ours.isdisjoint(parts) and _has_aligned_channels(node, parts, given["dim"]):
            found.append(Concatenation(node, parts, 1, True))
            ours.add(node)
        elif (node in inputs or not results.isdisjoint(parts)) and memory_format(node) is torch.contiguous_format:
            found.append(Concatenation(node, parts, given["dim"], False))
    return found


def _has_aligned_channels(node: Node, parts: list[Node], dim: int) -> bool:
    """Whether the node joins channels in inference, from parts of its own type with multiples of 8 channels."""
    result, sizes = value(node), [value(part).size(1) for part in parts]
    if dim % result.dim() != 1 or result.requires_grad or not memory_format(node):
        return False
    alike = all(value(part).dtype == result.dtype for part in parts)
    return alike and all(type(size) is int and size > 0 and size % 8 == 0 for size in sizes)
