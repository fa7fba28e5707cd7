"""What a frozen layer derives from its weights, and whether that is still current."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from .. import dispatch, patches
from ..torch_internals import is_sharded, is_torchs_reparametrization
from . import folding
from .watch import Watch
from .weights import PackedWeights, Record, to_channels_last

# A CUDA graph reads a pack's memory at every replay, so a captured pack is kept for as long as its layer.
_captured: "weakref.WeakKeyDictionary[nn.Module, set[PackedWeights]]" = weakref.WeakKeyDictionary()


class UnfoldableError(Exception):
    """The norm cannot be folded into the layer's weights. The message says why."""


def sources(layer: nn.Module) -> list[Any]:
    """Returns the tensors that the layer's weight and bias come from, and any parametrizations that compute them."""
    own = layer._parameters
    if "weight" in own and "bias" in own:
        return [own["weight"], own["bias"]]
    return [*layer.parameters(), *layer.buffers(), *_reparametrizations(layer)]


def is_own_convolution(layer: Any, rank: int, options: dispatch.Options, w: Tensor, bias: Tensor | None) -> bool:
    """Whether a call uses the layer's stored weight and bias, with the layer's own rank, groups and direction."""
    stored = vars(layer) | layer._buffers | layer._parameters
    same_kind = (rank, options[3], len(options) > 4) == (layer._convkit_rank, layer.groups, layer.transposed)
    return same_kind and w is stored.get("weight") and bias is stored.get("bias", w)


def _reparametrizations(layer: Any) -> list[Any]:
    lists = layer._modules.get("parametrizations", {}).values()
    hooks = [hook for key, hook in layer._forward_pre_hooks.items() if key != folding.HOOK]
    return [*(step for steps in lists for step in steps), *hooks]


def why_unpackable(layer: Any) -> str | None:
    """Returns the reason why the layer's weights must be read anew on every call, or None if they can be packed."""
    # A pack would hold on to the memory that sharding and offloading are meant to free.
    if is_sharded(layer) or getattr(vars(layer).get("_hf_hook"), "offload", False):
        return "FSDP, DataParallel or Accelerate's offloading hands it new weights on each call"
    if replaced := patches.replaced_function(layer):
        return f"torch's {replaced} has been replaced, and may change its weights unseen"
    if layer._convkit_writes_data:
        return "its forward uses .data, and so may change its weights unseen"
    stored = layer._parameters.keys() | layer._buffers.keys()
    if computed := [name for name in ("weight", "bias") if name not in stored or hasattr(type(layer), name)]:
        steps = _reparametrizations(layer)
        # Any other code may read state that is no tensor, such as the flag that switches an adapter off.
        if foreign := [step for step in steps if not is_torchs_reparametrization(step)]:
            return f"{getattr(foreign[0], '__name__', type(foreign[0]).__name__)} computes its {computed[0]}"
        parametrized = layer._modules.get("parametrizations", {})
        for name in computed:
            if name not in parametrized and not stored & {f"{name}_g", f"{name}_orig"}:
                return f"its {name} is not a parameter"
    tensors = [tensor for tensor in sources(layer) if isinstance(tensor, Tensor)]
    if dispatch.why_only_torch(*tensors) or not all(tensor.is_cpu or tensor.is_cuda for tensor in tensors):
        return "its weights are not plain tensors on the CPU or a GPU"
    return None


class Pack:
    """A layer's packed weights, cast to autocast's `dtype` and with `norm` folded in. `watch` guards their sources."""

    @torch.no_grad()
    def __init__(self, layer: Any, watch: Watch, dtype: torch.dtype | None, norm: Any = None) -> None:
        self.watch, self.dtype, self.norm = watch, dtype, norm
        self.ignores_some_input = False
        self._options = (layer.backend, layer.channels_last)
        w, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach()
        if norm is not None:
            channels = w.shape[1] * layer.groups if layer.transposed else len(w)
            if not folding.fits(norm, _cast(w, dtype), channels):
                raise UnfoldableError("its batch norm has another size, dtype or device")
            count = norm._buffers.get("num_batches_tracked")  # it shows that the statistics have been trained
            self._norm_watch, self._eps = Watch([*folding.own_arguments(norm), count]), norm.eps
            gain = folding.own_arguments(norm)[2]
            self.ignores_some_input = gain is not None and not gain.reshape(layer.groups, -1).any(1).all()
            w, bias = folding.fold_into(norm, w, bias, layer.groups if layer.transposed else 0)
        w, bias = _cast(w, dtype), _cast(bias, dtype)
        if norm is not None and not (w.isfinite().all() & bias.isfinite().all()):
            raise UnfoldableError(f"the folded weights would not be finite in {str(w.dtype).removeprefix('torch.')}")
        if w.is_cuda:
            torch.cuda.current_stream(w.device).synchronize()  # other streams will read them
        self._weights = PackedWeights(layer._convkit_rank, layer.backend, layer.channels_last, w, bias)

    def is_current(self, layer: Any, objects: list[Any], dtype: torch.dtype | None) -> bool:
        """Whether packing the layer now would give the same weights, apart from the norm.

        `objects` are its `sources`.
        """
        same = dtype == self.dtype and (layer.backend, layer.channels_last) == self._options
        return same and self.watch.is_unchanged(objects)

    def has_folded(self, tensors: list[Any], eps: float) -> bool:
        """Whether these arguments of `F.batch_norm` are, unchanged, the ones that were folded in."""
        count = self.norm._buffers.get("num_batches_tracked")
        return eps == self._eps and self._norm_watch.is_unchanged([*tensors, count])

    def has_current_norm(self) -> bool:
        return self.has_folded(folding.own_arguments(self.norm), self.norm.eps)

    def convolve(self, layer: nn.Module, x: Tensor, options: dispatch.Options, record: Record) -> Tensor:
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            _captured.setdefault(layer, set()).add(self._weights)
        return self._weights.convolve(x, options, record)


def unpacked_arguments(layer: Any, x: Tensor, dtype: torch.dtype | None) -> dispatch.Tensors:
    """Returns the input, weight and bias for an ordinary call that gives the same result as a pack without a norm."""
    x = to_channels_last(layer._convkit_rank, x) if layer.channels_last else x
    return x, _cast(layer.weight, dtype), _cast(layer.bias, dtype)


def is_capturing(x: Tensor) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def _cast(tensor: Any, dtype: torch.dtype | None) -> Any:
    """Casts the tensor as autocast to `dtype` would."""
    eligible = dtype and tensor is not None and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if eligible else tensor
