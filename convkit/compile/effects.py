"""What the nodes of a Dynamo graph may do besides giving their result.

The graph is not functional: it has writes in place, views, hooks and changes of settings. A node is understood only if
it is a plain call of torch's on plain tensors. Any other may do anything, so nothing is moved past it, and whatever it
is given stays as it is.
"""

import operator
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from ..steps.calls import spelling
from ..torch_internals import FakeTensor, is_mutating_operator, leaves
from .graph import is_input, is_tensor, name, storage, value

Storages = set[StorageWeakRef]

# After one of these, the fake tensors no longer say what earlier nodes saw, or hide a tangent.
_CHANGE_METADATA = {
    *("as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_"),
    *("swapdims_", "t_", "transpose_", "unsqueeze_", "_make_dual", "make_dual"),
}
# These can ask for the gradient of any value in the graph, or for a second derivative.
_RUN_AUTOGRAD = {"grad", "backward", "retain_grad"}
_UPDATE_ARGUMENTS = {"batch_norm", "instance_norm", "native_batch_norm", "embedding", "embedding_bag"}
_VIEWS = {"reshape", "view", "permute", "transpose", "flatten", "unsqueeze", "squeeze", "chunk", "split", "to"}
_CASTS = {"float", "double", "half", "bfloat16", "int", "long", "bool", "type", "cpu", "cuda"}
_PLAIN_VALUES = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def obstacle(graph: Graph) -> Node | None:
    """Returns a node that rules out every rewrite of the graph, or None."""
    calls = (node for node in graph.nodes if node.op.startswith("call"))
    return next((node for node in calls if name(node) in _CHANGE_METADATA | _RUN_AUTOGRAD), None)


class Effects:
    """Answers questions about writes and aliasing in a graph, as that was before any rewrite."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = list(graph.nodes)
        self.position = {node: number for number, node in enumerate(graph.nodes)}
        self._writes = [_writes(node) if _is_understood(node) else None for node in graph.nodes]
        strangers = [node for node, writes in zip(graph.nodes, self._writes, strict=True) if writes is None]
        self._watched = _storages(given for node in strangers for given in node.all_input_nodes)
        inputs = [node for node in graph.nodes if is_input(node) and is_tensor(node)]
        self._sharers = Counter(map(storage, inputs))
        self._used_once = {node for node in inputs if len(node.users) == 1}
        self._callers = _storages([*inputs, *graph.output_node().all_input_nodes])

    def stay_unchanged(self, tensors: Iterable[Node], start: Node, end: Node) -> bool:
        """Whether nothing between the two nodes may change these tensors, or a setting such as autocast."""
        storages = _storages(tensors)
        between = self._writes[self.position[start] + 1 : self.position[end]]
        return all(written is not None and written.isdisjoint(storages) for written in between)

    def are_used(self, tensors: Iterable[Node], start: Node, end: Node) -> bool:
        """Whether a node between the two is given one of these tensors, or a view of one."""
        between = self._nodes[self.position[start] + 1 : self.position[end]]
        return not _storages(tensors).isdisjoint(_storages(given for node in between for given in node.all_input_nodes))

    def is_private_input(self, node: Node) -> bool:
        """Whether the node is an input that has a single user and shares its memory with no other input."""
        return node in self._used_once and self._sharers[storage(node)] == 1

    def is_own(self, tensor: Node) -> bool:
        """Whether the node allocated its tensor, which is so neither an input nor a view of an argument."""
        return not is_input(tensor) and storage(tensor) not in _storages(tensor.all_input_nodes)

    def reaches_unknown_node(self, tensor: Node) -> bool:
        """Whether the tensor or a view of it goes to a node that is not understood, such as a gradient hook."""
        return storage(tensor) in self._watched

    def is_written_after(self, tensor: Node, node: Node) -> bool:
        """Whether the graph may change the tensor after that node."""
        later = self._writes[self.position[node] + 1 :]
        return self.reaches_unknown_node(tensor) or any(written and storage(tensor) in written for written in later)

    def reaches_caller(self, tensor: Node) -> bool:
        """Whether the tensor or a view of it is an input or a result of the graph."""
        return storage(tensor) in self._callers

    def lasts_until_backward(self, tensor: Node, node: Node) -> bool:
        """Whether the tensor is sure to stay unchanged from `node` until the backward pass.

        The caller may change it too.
        """
        return not self.reaches_caller(tensor) and not self.is_written_after(tensor, node)


def _storages(nodes: Iterable[Node]) -> Storages:
    tensors = [leaf for node in nodes for leaf in leaves(value(node)) if type(leaf) is FakeTensor]
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors if tensor.layout is torch.strided}


def _is_understood(node: Node) -> bool:
    if is_input(node) or node.op == "output":
        return True
    if not all(is_tensor(given) for given in node.all_input_nodes if isinstance(value(given), Tensor)):
        return False
    called = spelling(node) or ""
    if called in ("_assert_tensor_metadata", "_assert_scalar"):  # an exported program has them, and they give nothing
        return True
    if not all(type(result) is FakeTensor or isinstance(result, _PLAIN_VALUES) for result in leaves(value(node))):
        return False
    if node.op == "call_method":
        return called in _CASTS or hasattr(torch.ops.aten, called)
    return bool(called) or getattr(node.target, "__module__", None) in ("_operator", "builtins", "math")


def _writes(node: Node) -> Storages:
    """Returns the storages that an understood node may write. A node that returns its argument may have written it."""
    if is_input(node) or node.op == "output" or node.target is operator.getitem:
        return set()
    given, called = node.all_input_nodes, spelling(node) or ""
    if called in _VIEWS:
        return set()
    if called in _UPDATE_ARGUMENTS:
        return _storages(given[1:])
    if is_mutating_operator(node.target) or (called.endswith("_") and not is_tensor(node)):
        return _storages(given)
    return _storages([node]) & _storages(given)
