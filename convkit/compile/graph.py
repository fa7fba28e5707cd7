"""Reading a Dynamo graph: a node's arguments and value, and what it may write.

The graph is not functional. Its nodes are the user's own calls, in order, and each has a fake tensor of its result.
"""

import operator
from collections.abc import Container, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from ..torch_internals import FakeTensor, leaves, suggest_memory_format, surely_equal

# After one of these, the fake tensors no longer say what earlier nodes saw, or hide a tangent.
_CHANGE_METADATA = {
    *("as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_"),
    *("swapdims_", "t_", "transpose_", "unsqueeze_", "_make_dual", "make_dual"),
}
_KEEP_STATISTICS = (F.batch_norm, F.instance_norm, F.embedding, F.embedding_bag, torch.batch_norm, torch.instance_norm)
_PLAIN_VALUES = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def value(node: Node) -> Any:
    return node.meta.get("example_value")


def name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_tensor(argument: object) -> bool:
    """Whether it is a node that gives a plain tensor: no subclass, no sparse one, and none of `torch.func`."""
    found = value(argument) if isinstance(argument, Node) else None
    return type(found) is FakeTensor and found.layout is torch.strided


def bind(node: Node, targets: Container[Any], **defaults: Any) -> dict[str, Any] | None:
    """The arguments by name, if the node calls one of these functions or methods, whose parameters are `defaults`."""
    if node.op not in ("call_function", "call_method") or node.target not in targets:
        return None
    if len(node.args) > len(defaults) or not node.kwargs.keys() <= defaults.keys():
        return None
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_constant(*arguments: Any) -> bool:
    return not any(isinstance(leaf, Node) for leaf in leaves(arguments))


def alike(first: Node, second: Node) -> bool:
    """Whether two tensors have one dtype, device and shape, whatever the dynamic sizes turn out to be."""
    a, b = value(first), value(second)
    return (a.dtype, a.device) == (b.dtype, b.device) and surely_equal(a.shape, b.shape)


def memory_format(node: Node) -> torch.memory_format | None:
    """The node's memory format in eager torch, if it is dense in one."""
    form = suggest_memory_format(value(node))
    return form if value(node).is_contiguous(memory_format=form) else None


def changes_metadata(graph: Graph) -> Node | None:
    return next((node for node in graph.nodes if node.op.startswith("call") and name(node) in _CHANGE_METADATA), None)


class Effects:
    """Says whether a tensor may be read later than the graph reads it. It describes the graph as it was given."""

    def __init__(self, graph: Graph) -> None:
        self.position = {node: number for number, node in enumerate(graph.nodes)}
        self._writes = [_may_write(node) for node in graph.nodes]

    def keep(self, tensors: Iterable[Node], start: Node, end: Node) -> bool:
        """Whether nothing between the two nodes may change these tensors, or a setting such as autocast."""
        storages = set(map(storage, filter(is_tensor, tensors)))
        between = self._writes[self.position[start] + 1 : self.position[end]]
        return all(written is not None and written.isdisjoint(storages) for written in between)


def storage(node: Node) -> StorageWeakRef:
    return StorageWeakRef(value(node).untyped_storage())


def _may_write(node: Node) -> set[StorageWeakRef] | None:
    """The storages that a node may write.

    None stands for anything. A node that returns a view counts as writing: so does one that works in place.
    """
    if node.op in ("placeholder", "get_attr", "output"):
        return set()
    results = leaves(value(node))
    known = all(type(result) is FakeTensor or isinstance(result, _PLAIN_VALUES) for result in results)
    if not known or not all(is_tensor(n) for n in node.all_input_nodes if isinstance(value(n), Tensor)):
        return None
    if not _is_torchs(node) or (name(node).endswith("_") and not is_tensor(node)):
        return None
    strided = [result for result in results if isinstance(result, Tensor) and result.layout is torch.strided]
    returned = {StorageWeakRef(result.untyped_storage()) for result in strided}
    inputs = [storage(n) for n in node.all_input_nodes if is_tensor(n)]
    written = set() if node.target is operator.getitem else returned.intersection(inputs)
    return written.union(inputs[1:]) if node.target in _KEEP_STATISTICS else written


def _is_torchs(node: Node) -> bool:
    """Whether it is a tensor's method, or a function of torch's or Python's that writes only what it returns."""
    if schema := getattr(node.target, "_schema", None):
        return not schema.is_mutable
    module = getattr(node.target, "__module__", None) or ""
    public = module in ("torch", "torch.functional", "torch.nn.functional", "_operator", "builtins", "math")
    return node.op == "call_method" or public or module.startswith("torch._C")
