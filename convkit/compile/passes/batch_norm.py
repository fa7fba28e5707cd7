"""A batch norm in evaluation mode goes into the weight and bias."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from ...torch_internals import size_hint
from ..fusion import Fusion, Norm
from ..graph import bind, is_tensor, value


def read(node: Node, x: Node, training: bool) -> Norm | None:
    """The node, if it is a batch norm of `x` in that mode."""
    running, affine = {"running_mean": None, "running_var": None}, {"weight": None, "bias": None}
    rest = {"training": False, "momentum": 0.1, "eps": 1e-5}
    given = bind(node, (F.batch_norm,), input=None, **running, **affine, **rest)
    given = given or bind(node, (torch.batch_norm,), input=None, **affine, **running, **rest, cudnn_enabled=True)
    if not given or given["input"] is not x or given["training"] is not training:
        return None
    tensors = [given[key] for key in (*affine, *running)]
    if not all(tensor is None or is_tensor(tensor) for tensor in tensors):
        return None
    return Norm(node, "batch", tensors[0], tensors[1], given["eps"], tensors[2], tensors[3], given["momentum"])


def absorb(fusion: Fusion) -> None:
    for node in list(fusion.end.users):
        if norm := read(node, fusion.end, training=False):
            if not fusion.context.frozen and value(fusion.w).numel() > size_hint(value(node).numel()):
                fusion.refuse("batch norm", "without freezing, scaling the weight costs more than it saves")
            elif fusion.absorb_after("batch norm", node):
                fusion.folded = norm


def fold(norm: Norm, w: Any, bias: Any, rank: int, transposed_groups: int) -> tuple[Any, Any]:
    """The weight and bias that do the work of both layers. The norm's fields are tensors, or stand for them."""
    n: Any = norm
    scale = (n.running_var.float() + n.eps).rsqrt() * (1 if n.weight is None else n.weight)
    shift = ((0 if bias is None else bias) - n.running_mean.float()) * scale + (0 if n.bias is None else n.bias)
    if not transposed_groups:
        return w * scale.view(-1, 1, *[1] * rank), shift
    by_group = w.unflatten(0, (transposed_groups, -1)) * scale.view(transposed_groups, 1, -1, *[1] * rank)
    return by_group.flatten(0, 1), shift
