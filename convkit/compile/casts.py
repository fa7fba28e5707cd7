"""Under autocast, cast all of a graph's weights in one launch, and all their gradients in another.

Inductor launches a kernel for each, which takes the host far longer than the GPU.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..torch_internals import allocator, copy_all
from .library import define_opaque
from .operators import weight_gradient

_FEW = 4


def batch(graph: Graph) -> None:
    """Batches the casts that the graph returns, as saved weights or as gradients, so that no tensor lives longer."""
    output = graph.output_node()
    casts = [node for node in graph.find_nodes(op="call_function", target=_CAST) if output in node.users]
    weights = [node for node in casts if node.all_input_nodes[0].op == "placeholder" and _keeps_strides(node)]
    gradients = [node for node in casts if len(node.users) == 1 and _is_gradient(node) and _keeps_strides(node)]
    if weights and not any(
        node.is_impure() for node in graph.nodes if node.op == "call_function" and node < weights[-1]
    ):
        _replace(graph, weights, next(node for node in graph.nodes if node.op != "placeholder"))
    _replace(graph, gradients, output)


def _is_gradient(cast: Node) -> bool:
    item = cast.all_input_nodes[0]
    if item.target is torch.ops.aten.as_strided.default:
        item = item.all_input_nodes[0]
    makers = (weight_gradient, torch.ops.aten.convolution_backward.default)
    return item.target is operator.getitem and item.all_input_nodes[0].target in makers


def _keeps_strides(cast: Node) -> bool:
    before, after = cast.all_input_nodes[0].meta["val"], cast.meta["val"]
    static = all(type(size) is int for size in (*before.shape, *before.stride()))
    return static and before.is_floating_point() and before.stride() == after.stride() and not before.is_cpu


def _replace(graph: Graph, casts: list[Node], place: Node) -> None:
    kinds: dict[tuple[Any, ...], list[Node]] = {}
    for cast in casts:
        source = cast.all_input_nodes[0].meta["val"]
        kinds.setdefault((cast.meta["val"].dtype, source.dtype, source.device), []).append(cast)
    erased = []
    for (dtype, *_), alike in kinds.items():
        if len(alike) < _FEW:
            continue
        sources = [cast.all_input_nodes[0] for cast in alike]
        with graph.inserting_before(place):
            joined = graph.call_function(cast_all, (sources, dtype))
            joined.meta["val"] = [cast.meta["val"] for cast in alike]
            joined.meta["eager_input_vals"] = (([source.meta["val"] for source in sources], dtype), {})
            for index, cast in enumerate(alike):
                item = graph.call_function(operator.getitem, (joined, index))
                item.meta["val"] = cast.meta["val"]
                cast.replace_all_uses_with(item)
        erased += alike
    for cast in erased:
        graph.erase_node(cast)


def _cast_all(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    allocate = allocator(tensors[0].device)
    results = [allocate(tuple(tensor.shape), tensor.stride(), dtype) for tensor in tensors]
    with torch.no_grad():
        copy_all(results, tensors)
    return results


_CAST = torch.ops.prims.convert_element_type.default
cast_all = define_opaque(
    "cast_all(Tensor[] tensors, ScalarType dtype) -> Tensor[]",
    _cast_all,
    lambda tensors, dtype: [t.new_empty_strided(t.shape, t.stride(), dtype=dtype) for t in tensors],
)
