"""Which batch norm may be folded into a convolution, and the arithmetic of doing so."""

from typing import Any

import torch
from torch import Tensor, nn

from ..torch_internals import has_global_forward_hooks

# What a model's structure says of a batch norm after a layer. It only saves work: calls decide what is folded.
NO_NORM, NORM_POSSIBLE, NORM_LIKELY = range(3)
HOOK = "convkit"  # the key of our hooks. torch's own keys are numbers, which an unpickled model shares with new hooks


class Fold:
    """What we have learned about where a convolution's result goes during the calls of one parent module."""

    norm: Any = None  # the norm that received the result, or whose obstacle must clear before we look again
    proven = False  # whether a finished call has given the result to `norm` alone
    is_overwritten = False  # whether the module went on to change the norm's result in place
    refusal: str | None = None  # why the pair is never folded again
    obstacle: str | None = None  # why it was not folded in the last call

    def learn(self, norm: nn.Module | None, other_use: str | None, parent: Any) -> None:
        """Records where the result went during a finished call of `parent`."""
        if other_use is None:
            if self.proven and norm not in (None, self.norm):
                self.refuse("its result goes to different batch norms")
            elif norm is not None:
                self.norm, self.proven = norm, True
            return
        if norm is None and not self.proven:  # a norm's hook may have used the result before that reached the norm
            hooked = [module for module in norms_in(parent) if module._forward_pre_hooks]
            norm = hooked[0] if hooked else None
        if obstacle := norm_obstacle(norm):  # the obstacle may clear, and then we look again
            self.norm, self.proven, self.obstacle = norm, False, obstacle
        else:
            self.refuse(other_use)

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason


def own_arguments(norm: nn.Module) -> list[Any]:
    """The tensors that a norm passes to `F.batch_norm`, unless it computes them."""
    buffers, parameters = norm._buffers, norm._parameters
    weight = parameters["weight"] if "weight" in parameters else buffers.get("weight")
    bias = parameters["bias"] if "bias" in parameters else buffers.get("bias")
    return [buffers.get("running_mean"), buffers.get("running_var"), weight, bias]


def is_norm(module: nn.Module) -> bool:
    """Whether the module has running statistics, as every batch norm that can be folded does."""
    buffers = module._buffers  # TorchScript's has no `get`
    has_both = "running_mean" in buffers and "running_var" in buffers
    return has_both and buffers["running_mean"] is not None and buffers["running_var"] is not None


def norms_in(parent: nn.Module) -> list[Any]:
    return [module for module in parent.modules() if is_norm(module)]


def layer_obstacle(layer: Any, parent: nn.Module, x: Tensor) -> str | None:
    """Returns the reason why no norm at all can be folded into this call, or None."""
    if parent.training:
        return "the module that holds it and its batch norm is in training mode"
    our_hooks = int(HOOK in layer._forward_hooks)
    if len(layer._forward_hooks) > our_hooks or has_global_forward_hooks(other_than=HOOK):
        return "a hook reads its result"
    if x.dim() != layer._convkit_rank + 2:
        return "its input has no batch dimension"
    return None


def norm_obstacle(norm: nn.Module | None) -> str | None:
    """Returns the reason why this norm cannot be folded at present, or None."""
    if norm is None:
        return None
    if norm.training:
        return "its batch norm is in training mode"
    if not is_norm(norm):
        return "its batch norm has no running statistics"
    if norm._forward_pre_hooks or norm._forward_hooks:
        return "a hook on its batch norm reads its result"
    if torch.is_grad_enabled() and any(p is not None and p.requires_grad for p in norm._parameters.values()):
        return "its batch norm takes a gradient"
    return None


def fold_into(norm: Any, w: Tensor, bias: Tensor | None, transposed_groups: int) -> tuple[Tensor, Tensor]:
    """Returns a weight and bias that do the work of both layers. `transposed_groups` is 0 for a plain convolution.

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
    """Whether torch's batch norm would accept the result of a convolution with weight `w`."""
    tensors = [tensor for tensor in own_arguments(norm) if tensor is not None]
    dtypes = {tensor.dtype for tensor in tensors}
    same_dtype = dtypes == {w.dtype} or (dtypes == {torch.float32} and w.itemsize == 2)
    plain = all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)
    return plain and same_dtype and all((t.shape, t.device) == ((channels,), w.device) for t in tensors)
