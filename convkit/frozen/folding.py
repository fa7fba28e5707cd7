"""Which batch norm may be folded into a convolution, and the arithmetic of doing so."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from ..torch_internals import has_global_forward_hooks

_NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")  # in the order of `F.batch_norm`'s arguments


class Fold:
    """What the calls of one module were seen to do with the result of a convolution that it calls."""

    norm: Any = None  # the module that the result went to
    refusal: str | None = None  # why the pair is never folded again
    obstacle: str | None = None  # why it was not folded in the last call

    def __init__(self) -> None:
        self.proofs: list[object] = []  # one for each finished call in which a result went to the norm
        self._calls: list[weakref.ref[Any]] = []

    def observe(self, norm: nn.Module, call: object) -> None:
        """Note that a result has gone to `norm`. That counts once `call` is gone: it may still have another use."""
        self.norm = norm
        self._calls.append(weakref.ref(call, self.proofs.append))  # no Python, where Ctrl-C would be swallowed

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason


def norm_tensors(norm: nn.Module) -> list[Any]:
    """All that the norm's result depends on, with the count of batches, which shows that it has been trained."""
    return [*norm._parameters.values(), *norm._buffers.values()]


def own_arguments(norm: nn.Module) -> list[Any]:
    """The tensors that a norm passes to `F.batch_norm`, unless it computes them."""
    return [norm._parameters.get(name, norm._buffers.get(name)) for name in _NORM_TENSORS]


def is_norm(module: nn.Module) -> bool:
    """Whether the module has running statistics, as every batch norm that can be folded does."""
    return (
        "running_mean" in module._buffers and module._buffers["running_mean"] is not None
    )  # TorchScript's has no `get`


def layer_obstacle(layer: Any, parent: nn.Module, x: Tensor) -> str | None:
    """Why no norm can be folded into this call, whichever follows."""
    if parent.training:
        return "the module that calls it is in training mode"
    if layer._forward_hooks or has_global_forward_hooks():
        return "a hook reads its result"
    if x.dim() != layer._convkit_rank + 2:
        return "its input has no batch dimension"
    return None


def norm_obstacle(norm: nn.Module | None) -> str | None:
    """Why this norm cannot be folded as things stand."""
    if norm is None:
        return None
    if norm.training:
        return "its batch norm is in training mode"
    if norm._forward_pre_hooks or norm._forward_hooks:
        return "a hook on its batch norm reads its result"
    if torch.is_grad_enabled() and any(p is not None and p.requires_grad for p in norm._parameters.values()):
        return "its batch norm takes a gradient"
    return None


def fold_into(norm: Any, w: Tensor, bias: Tensor | None, transposed_groups: int) -> tuple[Tensor, Tensor]:
    """The weight and bias that do the work of both layers. `transposed_groups` is 0 for a plain convolution.

    They are computed in float64, so that each value is rounded once.
    """
    mean, variance, gain, offset = own_arguments(norm)
    scale = (variance.double() + norm.eps).rsqrt() * (1 if gain is None else gain)
    shift = ((0 if bias is None else bias) - mean.double()) * scale + (0 if offset is None else offset)
    if transposed_groups:
        scale = scale.view(transposed_groups, -1).repeat_interleave(len(w) // transposed_groups, 0)
    scale = scale.view(*scale.shape, *[1] * (w.dim() - scale.dim()))
    return torch.empty_like(w).copy_(w * scale), shift.to(w.dtype)


def fits(norm: nn.Module, w: Tensor, channels: int) -> bool:
    """Whether torch's batch norm takes the result of a convolution with weight `w`, or would raise."""
    tensors = [tensor for tensor in own_arguments(norm) if tensor is not None]
    dtypes = {tensor.dtype for tensor in tensors}
    same_dtype = dtypes == {w.dtype} or (dtypes == {torch.float32} and w.itemsize == 2)
    plain = all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)
    return plain and same_dtype and all((t.shape, t.device) == ((channels,), w.device) for t in tensors)
