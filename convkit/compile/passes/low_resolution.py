"""Moves a 1×1 convolution in front of the nearest upsampling that feeds it, in inference.

Such a layer treats each pixel alone, so the order does not matter. It then runs on far fewer pixels, and Inductor
repeats them inside whichever kernel reads the result. A decoder whose norms are scaled and shifted by its upsampled
latent so never stores the scale or the shift. Like `spellings`, this changes the graph at once.
"""

import contextlib
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...backends import triton
from ...problem import Shape
from ...steps.calls import CONCATENATIONS, bind
from ...torch_internals import surely_equal
from .. import convolutions
from ..effects import Effects
from ..graph import is_empty, is_tensor, memory_format, value
from ..library import define_traced, empty_channels_last
from ..with_torch import in_format
from .upsampling import read_nearest, whole_factors


class _Part(NamedTuple):
    node: Node  # the upsampling
    source: Node
    factors: Shape


class _Upsampled(NamedTuple):
    """An upsampled tensor, or several that are joined along a spatial axis, as a video's first frame and its rest."""

    parts: list[_Part]
    axis: int


def move_layers(graph: Graph) -> list[Node]:
    """Moves every such layer that can be moved, and returns the new convolutions."""
    effects = Effects(graph)
    found = {node: _read(node, effects) for node in graph.nodes if convolutions.is_convolution(node)}
    return [_move(graph, node, upsampled) for node, upsampled in found.items() if upsampled]


def _read(node: Node, effects: Effects) -> _Upsampled | None:
    with contextlib.suppress(convolutions.LeftAloneError):
        x, w, _, spec = convolutions.read(node)
        is_pointwise = {*value(w).shape[2:], *spec.stride} == {1} and not any((*spec.padding, *spec.padding_end))
        if not is_pointwise or spec.transposed or value(x).dim() != spec.rank + 2:
            return None
        if value(node).requires_grad or triton.missing(value(node).device) or not memory_format(node):
            return None
        upsampled = _upsampled(x)
        if upsampled and all(effects.stay_unchanged([p.source, p.node, x], p.node, node) for p in upsampled.parts):
            return upsampled
    return None


def _upsampled(x: Node) -> _Upsampled | None:
    given = bind(x, CONCATENATIONS, tensors=None, dim=0) or {"tensors": [x], "dim": 2}
    if not isinstance(given["tensors"], list | tuple) or type(given["dim"]) is not int:
        return None
    axis, parts = given["dim"] % value(x).dim(), []
    for node in given["tensors"]:
        nearest = read_nearest(node) if is_tensor(node) and not is_empty(node) else None
        factors = whole_factors(node, nearest) if nearest else None
        if not nearest or not factors or value(nearest.input).dtype != value(x).dtype:
            return None
        parts.append(_Part(node, nearest.input, factors))
    others = [[size for number, size in enumerate(value(part.source).shape) if number != axis] for part in parts]
    return _Upsampled(parts, axis) if axis >= 2 and all(surely_equal(others[0], sizes) for sizes in others) else None


def _move(graph: Graph, node: Node, upsampled: _Upsampled) -> Node:
    x, sources = convolutions.read(node).x, [part.source for part in upsampled.parts]
    with graph.inserting_before(node):
        small = sources[0]
        if len(sources) > 1:
            small = graph.call_function(torch.ops.aten.cat.default, (sources, upsampled.axis))
            small.meta["example_value"] = torch.cat([value(source) for source in sources], upsampled.axis)
        moved = graph.node_copy(node, lambda given: small if given is x else given)
    shape = (*value(node).shape[:2], *value(small).shape[2:])
    moved.meta["example_value"] = empty_channels_last(value(node), shape)
    factors = [factor for part in upsampled.parts for factor in part.factors]
    arguments = (moved, sources, factors, upsampled.axis, memory_format(node))
    node.op, node.target, node.args, node.kwargs = "call_function", _spread, arguments, {}
    for unused in dict.fromkeys([x, *(part.node for part in upsampled.parts)]):
        if not unused.users:
            graph.erase_node(unused)
    return moved


def _repeat_pixels(
    y: Tensor, sources: list[Tensor], factors: list[int], axis: int, form: torch.memory_format
) -> Tensor:
    """Upsamples `y` as the sources were upsampled and joined. `factors` has those of each source in turn.

    It only picks pixels by index, which Inductor can always do inside the next kernel.
    """
    rank = y.dim() - 2
    for number in range(2, y.dim()):
        lengths = [source.size(number) for source in sources] if number == axis else [y.size(number)]
        runs = zip(accumulate(lengths, initial=0), lengths, factors[number - 2 :: rank], strict=False)
        index = [start + torch.arange(length * factor, device=y.device) // factor for start, length, factor in runs]
        y = y.index_select(number, torch.cat(index))
    return in_format(y, form)


_spread = define_traced(
    "spread(Tensor y, Tensor[] sources, int[] factors, int axis, MemoryFormat form) -> Tensor", _repeat_pixels
)
