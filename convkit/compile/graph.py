"""The values in a Dynamo graph. Its nodes are the user's own calls, in order, each with a fake tensor of its result."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef

from ..backends.call import CHANNELS_LAST_FORMATS
from ..steps.calls import moved_axes, spelling
from ..torch_internals import FakeTensor, leaves, size_hint, suggest_memory_format, surely_equal

RealTensors = Mapping[Node, Tensor]  # of the graph's inputs and attributes, in the call that is being compiled


def value(node: Node) -> Any:
    return node.meta.get("example_value")


def name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_tensor(argument: object) -> bool:
    """Whether `argument` is a node that gives a plain tensor: not a subclass, not sparse, and not `torch.func`'s."""
    found = value(argument) if isinstance(argument, Node) else None
    return type(found) is FakeTensor and found.layout is torch.strided


def is_input(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_empty(node: Node) -> bool:
    """Whether the tensor has no elements, or a size that depends on data."""
    return not size_hint(value(node).numel())


def alike(first: Node, second: Node) -> bool:
    """Whether two tensors have one dtype, device and shape, whatever the dynamic sizes turn out to be."""
    a, b = value(first), value(second)
    return (a.dtype, a.device) == (b.dtype, b.device) and surely_equal(a.shape, b.shape)


def memory_format(node: Node) -> torch.memory_format | None:
    """Returns the node's memory format in eager torch, or None if it is not dense. 1D channels-last counts as 2D's."""
    if is_empty(node):  # to ask about a size that depends on data would raise
        return None
    tensor = value(node)
    if tensor.is_contiguous(memory_format=(form := suggest_memory_format(tensor))):
        return form
    # With dynamic sizes, torch 2.11 denies that a convolution's result is channels-last. Its strides show that it is.
    is_last = tensor.dim() in (3, 4, 5) and tensor.movedim(1, -1).is_contiguous()
    return CHANNELS_LAST_FORMATS.get(tensor.dim(), torch.channels_last) if is_last else None


def is_read_as_rows(node: Node, channel_axis: int = 1) -> bool:
    """Whether only linear layers read the tensor, along its channels, as attention does with an image's pixels.

    Channels-last suits them, and their result does not show their input's layout.
    """

    def reads_rows(user: Node) -> bool:
        if user.args[:1] != (node,) or node in leaves((user.args[1:], user.kwargs)) or not is_tensor(user):
            return False
        if spelling(user) == "linear":
            return bool(channel_axis == value(node).dim() - 1 and value(user).is_contiguous())
        axes = moved_axes(user, value(node).dim())
        return axes is not None and is_read_as_rows(user, axes.index(channel_axis))

    return bool(node.users) and all(map(reads_rows, node.users))


def storage(node: Node) -> StorageWeakRef:
    return StorageWeakRef(value(node).untyped_storage())
