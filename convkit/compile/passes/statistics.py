"""A group, instance or training batch norm takes its mean and variance from the convolution's epilogue.

The kernel gives them for each sample and channel. They are merged as variances about their own means, never as sums of
squares, which lose the variance when the mean is large.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from ..fusion import Fusion, Norm
from ..graph import bind, is_constant, is_tensor, memory_format
from . import batch_norm


def absorb(fusion: Fusion) -> None:
    end = fusion.end
    for node in end.users:
        if not (norm := batch_norm.read(node, end, training=True) or group_norm(node, end) or _instance(node, end)):
            continue
        what = f"statistics of a {norm.kind} norm".replace("a instance", "an instance")
        if not fusion.ours:
            fusion.refuse(what, "only our kernels give them")
        elif not (is_tensor(node) and memory_format(node) and fusion.context.effects.keep([end], end, node)):
            fusion.refuse(what, "the result or a setting may change before the norm")
        else:
            fusion.norms.append(norm)
            fusion.fused.append(what)
            fusion.with_epilogue(statistics=True)


def moments(x: Any) -> tuple[Any, Any]:
    """The mean and variance of each sample's channels, as a kernel's epilogue gives them."""
    both = torch.var_mean(x.detach().float().flatten(2), 2, correction=0)
    return both[1], both[0]


def mean_and_scale(norm: Norm, y: Any, statistics: Any) -> tuple[Any, Any]:
    """A norm's mean and 1 / deviation.

    As `Normalization` takes them. It updates the running statistics. The norm's fields stand for tensors.
    """
    n: Any = norm
    mean, variance = statistics[0], statistics[1]
    if norm.kind == "batch":
        mean, variance = _merged(mean, variance, 0)
        count = y.numel() // y.size(1)
        for running, new in ((n.running_mean, mean), (n.running_var, variance * count / (count - 1))):
            if running is not None:
                running.copy_(running.float() * (1 - n.momentum) + new[0] * n.momentum)
    elif norm.kind == "group":
        grouped = [part.unflatten(1, (norm.groups, -1)) for part in (mean, variance)]
        mean, variance = (part.expand_as(grouped[0]).flatten(1) for part in _merged(grouped[0], grouped[1], 2))
    return mean, (variance + n.eps).rsqrt()


def _merged(mean: Any, variance: Any, axis: int) -> tuple[Any, Any]:
    overall = mean.mean(axis, keepdim=True)
    return overall, (variance + (mean - overall).square()).mean(axis, keepdim=True)


def group_norm(node: Node, x: Node) -> Norm | None:
    """The node, if it is a group norm of `x`."""
    rest = {"num_groups": 1, "weight": None, "bias": None, "eps": 1e-5, "cudnn_enabled": True}
    given = bind(node, (F.group_norm, torch.group_norm), input=None, **rest)
    if not given or given["input"] is not x or not is_constant(given["num_groups"]):
        return None
    return Norm(node, "group", given["weight"], given["bias"], given["eps"], groups=given["num_groups"])


def _instance(node: Node, x: Node) -> Norm | None:
    """The node, if it is an instance norm of `x` that keeps no running statistics."""
    running, affine = {"running_mean": None, "running_var": None}, {"weight": None, "bias": None}
    rest = {"use_input_stats": True, "momentum": 0.1, "eps": 1e-5}
    given = bind(node, (F.instance_norm,), input=None, **running, **affine, **rest)
    given = given or bind(node, (torch.instance_norm,), input=None, **affine, **running, **rest, cudnn_enabled=True)
    if not given or given["input"] is not x or given["use_input_stats"] is not True or any(map(given.get, running)):
        return None
    return Norm(node, "instance", given["weight"], given["bias"], given["eps"])
