"""When a frozen module may use its packed weights, and when it must pack them again."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from . import dispatch, folding
from .describe import is_traced, settings
from .frozen import Frozen

_C: Any = torch._C
_PLAIN = frozenset([Tensor, nn.Parameter])
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_version = attrgetter("_version")


def in_its_layout(layer: Any, x: Tensor) -> Tensor:
    if layer.channels_last and layer.rank > 1 and isinstance(x, Tensor) and x.dim() == layer.rank + 2:
        return x.contiguous(memory_format=_CHANNELS_LAST[x.dim()])
    return x


def run(layer: Any, x: Tensor, options: dispatch.Options) -> Tensor | None:
    """The result from packed weights, or None if somebody needs to follow how it came about."""
    if dispatch.only_torch(x, x, None) or is_traced() or not (x.is_cpu or x.is_cuda):
        return None
    norm = folding.norm_after(layer) if x.dim() == layer.rank + 2 else None
    sources = _tensors(layer, norm)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *sources)):
        return None
    if not _PLAIN.issuperset(map(type, sources)):
        return None
    autocast = _C._is_any_autocast_enabled()
    turned = in_its_layout(layer, dispatch.autocast(x) if autocast else x)
    dtype = turned.dtype if autocast else None
    packed = layer._packed  # read once: another thread may replace it
    if not (packed and packed.dtype == dtype and packed.is_current(layer, norm)):
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            return None  # what is captured has no values until its graph runs
        packed = layer._packed = Packed(layer, norm, dtype)
    return packed.first(x, turned, options)


class Packed:
    """A layer's weights as they were when this was made, with `norm` folded in and cast to autocast's `dtype`."""

    @torch.no_grad()
    def __init__(self, layer: Any, norm: Any, dtype: torch.dtype | None) -> None:
        self._norm, self.dtype = norm, dtype
        self._sources = _tensors(layer, norm)  # held, so that their ids stay theirs
        self._versioned = [tensor for tensor in self._sources if not tensor.is_inference()]
        w, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach()
        if norm:
            w, bias = folding.fold(norm, w, bias, layer.groups * layer.transposed)
        if dtype:
            w, bias = dispatch.autocast(w), None if bias is None else dispatch.autocast(bias)
        if w.is_cuda:
            torch.cuda.current_stream(w.device).synchronize()  # other streams will read them
        self._frozen = Frozen(layer.rank, layer.backend, w, bias)
        self._stamp = self._stamp_of(layer, norm)
        self._seen: dict[tuple[Any, ...], Callable[[Tensor], Tensor]] = {}

    def _stamp_of(self, layer: Any, norm: Any) -> tuple[Any, ...]:
        options = (layer.backend, layer.channels_last, norm and norm.eps)
        return *options, *map(id, _tensors(layer, norm)), *map(_version, self._versioned)

    def is_current(self, layer: Any, norm: Any) -> bool:
        return norm is self._norm and self._stamp_of(layer, norm) == self._stamp

    def first(self, x: Tensor, turned: Tensor, options: dispatch.Options) -> Tensor:
        """Run `turned`, which is `x` as the layer takes it, and leave `repeat` the way to do so."""
        convolve = self._frozen.runner(turned, options)
        if not self.dtype:
            again = convolve if turned is x else _after_turning(convolve, _CHANNELS_LAST[x.dim()])
            dispatch.remember(self._seen, _key(x, options), x, again)
        return folding.marked(convolve(turned), self._norm)

    def repeat(self, layer: Any, x: Tensor, options: dispatch.Options) -> Tensor | None:
        """`run` for a kind of input seen before, asking torch as little as it can.

        A convolution empties the processor's caches, and after that each question takes microseconds.
        """
        if type(x) is not Tensor or _is_watched() or x.is_nested or x.layout is not torch.strided:
            return None
        convolve = self._seen.get(_key(x, options))
        if convolve is None or not self.is_current(layer, folding.norm_after(layer)):
            return None
        return folding.marked(convolve(x), self._norm)


def _after_turning(convolve: Callable[[Tensor], Tensor], form: torch.memory_format) -> Callable[[Tensor], Tensor]:
    return lambda x: convolve(x.contiguous(memory_format=form))


def _key(x: Tensor, options: dispatch.Options) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.dtype, x.is_cpu or (x.device, settings()), options


def _is_watched() -> bool:
    if _C.is_grad_enabled() or _C._is_any_autocast_enabled() or forward_ad._current_level >= 0:
        return True
    return bool(is_traced() or _C._are_functorch_transforms_active())


def _tensors(layer: nn.Module, norm: nn.Module | None) -> list[Tensor]:
    """What a layer's result depends on. A parametrized weight lives in its children."""
    found: list[Any] = [*layer._parameters.values(), *layer._buffers.values()]
    if layer._modules:
        found = [*layer.parameters(), *layer.buffers()]
    elif not layer._forward_pre_hooks:  # or weight norm and pruning make these anew on each call
        found += [vars(layer).get("weight"), vars(layer).get("bias")]
    if norm:
        found += [*norm._parameters.values(), *norm._buffers.values()]
    return [tensor for tensor in found if tensor is not None]
