"""Fold a batch norm into the frozen convolution before it, with both left in the model.

The pair acts as one only inside the `forward` that was seen to pass the one's result to the other alone. Called
from anywhere else, each does its own work.
"""

import copy
import inspect
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.fx
from torch import Tensor, nn
from torch.nn.modules import module as hooks

_MARK = "_convkit_normalized_by"


class _Running(threading.local):
    """The parents of pairs whose `forward` this thread is in, innermost last."""

    def __init__(self) -> None:
        self.parents: list[nn.Module] = []


_running = _Running()


class _Foldable(nn.modules.batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and type(input) is Tensor and vars(input).pop(_MARK, None) is self:
            return input
        return super().forward(input)


class BatchNorm1d(_Foldable, nn.BatchNorm1d):
    pass


class BatchNorm2d(_Foldable, nn.BatchNorm2d):
    pass


class BatchNorm3d(_Foldable, nn.BatchNorm3d):
    pass


_NORMS: dict[type, type] = {nn.BatchNorm1d: BatchNorm1d, nn.BatchNorm2d: BatchNorm2d, nn.BatchNorm3d: BatchNorm3d}
_RANKS: dict[type, int] = {BatchNorm1d: 1, BatchNorm2d: 2, BatchNorm3d: 3}


def link(parent: nn.Module, convolutions: set[nn.Module]) -> None:
    """Pair each of `convolutions` among the parent's children with the batch norm that follows it."""
    children = parent._modules
    norms = [child for child in children.values() if type(child) in _NORMS or type(child) in _RANKS]
    if not norms or convolutions.isdisjoint(children.values()):
        return
    pairs = {a: b for a, b in _chained(parent) if children.get(a) in convolutions and children.get(b) in norms}
    for name in pairs.values():
        norm: Any = children[name]
        norm.__class__ = _NORMS.get(type(norm), type(norm))
    if pairs and "_convkit_pairs" not in vars(parent):
        parent.register_forward_pre_hook(_enter)
        parent.register_forward_hook(_leave, always_call=True, prepend=True)
    if pairs:
        vars(parent)["_convkit_pairs"] = (dict(children), {children[a]: children[b] for a, b in pairs.items()})


def norm_after(convolution: Any) -> Any:
    """The batch norm that this call's result will go to, if it can be folded in."""
    if not _running.parents:
        return None
    parent = _running.parents[-1]
    children, pairs = vars(parent)["_convkit_pairs"]
    norm = pairs.get(convolution)
    if norm is None or norm.training or parent.training or children != parent._modules:
        return None
    # A hook between the two must see the value that it would see unfolded.
    watched = convolution._forward_hooks or norm._forward_pre_hooks or norm._forward_hooks
    if watched or hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
        return None
    fits = _RANKS.get(type(norm)) == convolution.rank and norm.num_features == convolution.out_channels
    return norm if fits and norm._buffers["running_mean"] is not None else None


def fold(norm: Any, w: Tensor, bias: Tensor | None, transposed_groups: int) -> tuple[Tensor, Tensor]:
    """In float64, so that each value is rounded once. `transposed_groups` is 0 for a plain convolution."""
    scale = (norm.running_var.double() + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = ((0 if bias is None else bias) - norm.running_mean.double()) * scale + (
        0 if norm.bias is None else norm.bias
    )
    if transposed_groups:
        scale = scale.view(transposed_groups, -1).repeat_interleave(len(w) // transposed_groups, 0)
    scale = scale.view(*scale.shape, *[1] * (w.dim() - scale.dim()))
    return torch.empty_like(w).copy_(w * scale), shift.to(w.dtype)


def marked(y: Tensor, norm: nn.Module | None) -> Tensor:
    """Tells `norm` that `y` is its result already."""
    if norm:
        vars(y)[_MARK] = norm
    return y


def _enter(parent: nn.Module, inputs: Any) -> None:
    if not torch.compiler.is_compiling():
        _running.parents.append(parent)


def _leave(parent: nn.Module, inputs: Any, result: Any) -> None:
    if not torch.compiler.is_compiling() and _running.parents and _running.parents[-1] is parent:
        _running.parents.pop()


class _OneLevel(torch.fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        return self.create_proxy("call_module", self.path_of_module(m), args, kwargs)


def _chained(parent: nn.Module) -> Iterator[tuple[str, str]]:
    """The children of which the first runs once, and hands its result to the second and to nothing else."""
    if len(inspect.signature(parent.forward).parameters) != 1 or "forward" in vars(parent):
        return  # further arguments could choose another path
    # Tracing runs the user's code, which must not leave its traces on the model.
    stand_in = copy.copy(parent)
    vars(stand_in).update({k: copy.copy(v) for k, v in vars(parent).items() if isinstance(v, list | dict | set)})
    stand_in.training = False
    before = _state(stand_in)
    try:
        with torch.random.fork_rng([]):
            nodes = [node for node in _OneLevel().trace(stand_in).nodes if node.op == "call_module"]
    except Exception:  # whatever a `forward` raises on a proxy means only that it cannot be read
        return
    if _state(stand_in) != before:  # it keeps something, which may be the convolution's result
        return
    calls = [parent.get_submodule(str(node.target)) for node in nodes]
    for node, module in zip(nodes, calls, strict=True):
        user = next(iter(node.users), None)
        shared = sum(module in other.modules() for other in calls) > 1
        if len(node.users) == 1 and user in nodes and user and user.args == (node,) and not shared:
            yield str(node.target), str(user.target)


def _state(module: nn.Module) -> dict[str, Any]:
    def summary(value: Any) -> Any:
        items = value.values() if isinstance(value, dict) else value
        return list(map(id, items)) if isinstance(value, list | dict | set) else id(value)

    return {name: summary(value) for name, value in vars(module).items()}
