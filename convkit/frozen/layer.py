"""Routes a frozen layer's call to a pack with a norm folded in, to a pack without, or back to the ordinary path."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from .. import dispatch
from ..describe import is_traced
from ..torch_internals import any_autocast_enabled, disable_autocast
from . import folding, scopes, shortcut
from .folding import NORM_LIKELY, Fold
from .pack import Pack, UnfoldableError, is_capturing, is_own_convolution, sources, unpacked_arguments, why_unpackable
from .provisional import Trail
from .speculation import LayerCall, Observation, Speculation
from .watch import UnwatchableError, Watch
from .weights import Record


class _UnpackedError(Exception):
    """This call cannot use a pack. The message says why."""


class LayerState(Record):
    """What a layer keeps between calls. A copy or a pickle of the layer has None in its place."""

    bypassed = False  # whether the last call took the ordinary path

    def __init__(self) -> None:
        self.packs: dict[nn.Module | None, Pack] = {}  # by the norm that is folded in
        self.folds: dict[weakref.ref[nn.Module], Fold] = {}  # by the module whose scope the layer runs in

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def convolve(self, layer: Any, rank: int, x: Tensor, options: dispatch.Options, weights: Any) -> Tensor | None:
        """Convolves with the layer's packed weights, or returns None if the call must take the ordinary path.

        `weights` are the weight and bias that a subclass passes, or None for the layer's own.
        A convolution empties the processor's caches, and after that each question to torch takes microseconds.
        """
        self.bypassed = False
        try:
            if is_traced() or dispatch.why_only_torch(x) or not (x.is_cpu or x.is_cuda):
                raise _UnpackedError("the call was traced or transformed, or its input was no plain CPU or GPU tensor")
            if weights and not is_own_convolution(layer, rank, options, *weights):
                raise _UnpackedError("its forward convolves with other weights than it stores")
            objects = sources(layer)
            if torch.is_grad_enabled():
                self._require_no_gradient(x, objects)
            dtype = None
            if any_autocast_enabled() and torch.is_autocast_enabled(x.device.type):
                x = dispatch.autocast(x)
                dtype = torch.get_autocast_dtype(x.device.type)
            call = layer, x, options, dtype
            if layer._convkit_hint and (scope := scopes.innermost()) is not None:
                y = self._convolve_for_norm(call, objects, scope)
                if y is not None:
                    return y
            return self._pack(call, objects).convolve(layer, x, options, self)
        except (_UnpackedError, UnwatchableError) as error:
            self.bypassed, self.unpacked = True, str(error)
            return None

    def _require_no_gradient(self, x: Tensor, objects: list[Any]) -> None:
        learns = any(getattr(tensor, "requires_grad", False) for tensor in objects)
        self.packs = {norm: p for norm, p in list(self.packs.items()) if not (learns or folding.norm_obstacle(norm))}
        if learns or x.requires_grad:
            raise _UnpackedError("the call took a gradient; use torch.no_grad()")

    def _pack(self, call: LayerCall, objects: list[Any], norm: Any = None, check_norm: bool = False) -> Pack:
        """Returns the pack that has `norm` folded in, and first remakes it if it is out of date."""
        layer, x, _, dtype = call
        pack = self.packs.get(norm)
        if pack is not None and pack.is_current(layer, objects, dtype) and (not check_norm or pack.has_current_norm()):
            return pack
        del pack
        self.packs.pop(norm, None)  # free its memory before the next pack is made
        pack = self.packs[norm] = Pack(layer, _watch(layer, objects, x), dtype, norm)
        return pack

    def _convolve_for_norm(self, call: LayerCall, objects: list[Any], scope: scopes.Scope) -> Tensor | None:
        """Returns a provisional result, or None if no norm can be folded into this call."""
        (layer, x, _, _), parent = call, scope.module()
        if parent is None:  # Ctrl-C left its scope open
            return None
        fold = self.folds.get(scope.module) or self._new_fold(parent)
        proven, norm = fold.proven, fold.norm
        if not fold.refusal:
            fold.obstacle = folding.layer_obstacle(layer, parent, x) or folding.norm_obstacle(norm)
        if fold.refusal or fold.obstacle:
            if norm is not None:
                self.packs.pop(norm, None)
            return None
        if not proven:
            return None if is_capturing(x) else scope.hand_out(self._observe(call, objects, fold))
        # A speculation checks the norm later anyway. But if the norm has changed, it must then pack again, which a
        # graph capture forbids. It must also prove that the input is unchanged, which for an inference tensor takes a
        # kernel that reproduces its bits. So in those two cases the norm is checked now.
        check_norm = x.is_cuda and (x.is_inference() or torch.cuda.is_current_stream_capturing())
        try:
            pack = self._pack(call, objects, norm, check_norm)
        except UnfoldableError as error:
            fold.refuse(str(error))
            return None
        speculation = Speculation(Trail(fold), call, pack, self)
        shortcut.offer(norm, layer._convkit_rank + 2)
        return scope.hand_out(speculation)

    def _new_fold(self, parent: nn.Module) -> Fold:
        fold = Fold()
        alive = {reference: known for reference, known in list(self.folds.items()) if reference() is not None}
        self.folds = alive | {weakref.ref(parent): fold}
        return fold

    def _observe(self, call: LayerCall, objects: list[Any], fold: Fold) -> Observation:
        layer, x, options, dtype = call
        watch = _watch(layer, objects, x)
        if layer._convkit_hint != NORM_LIKELY:
            y = self._pack(call, objects).convolve(layer, x, options, self)
        else:  # a pack without the norm, and on a GPU its kernel, would probably serve only this call
            rank, arguments = layer._convkit_rank, unpacked_arguments(layer, x, dtype)
            self.backend, self.unpacked = "torch", "the call looked for a batch norm to fold"
            if x.is_cuda and layer.backend == "auto":
                y = dispatch.by_torch(rank, *arguments, options)
            else:
                y = dispatch.convolve(rank, layer.backend, *arguments, options, self)
        return Observation(Trail(fold), call, y, watch)

    def convolve_folded(self, call: LayerCall, fold: Fold, norm: nn.Module) -> Tensor | None:
        """Returns the result of the convolution followed by `norm`, or None if the norm cannot be folded in."""
        layer, x, options, _ = call
        try:
            with torch.no_grad(), disable_autocast():
                pack = self._pack(call, sources(layer), norm, check_norm=True)
                self.packs.pop(None, None)
                return pack.convolve(layer, x, options, self)
        except (UnfoldableError, UnwatchableError, _UnpackedError) as error:
            fold.refuse(str(error))
            return None


def _watch(layer: Any, objects: list[Any], x: Tensor) -> Watch:
    if is_capturing(x):
        raise _UnpackedError("a CUDA graph captured it before it had run")  # a pack would have no values yet
    if reason := why_unpackable(layer):
        raise _UnpackedError(reason)
    return Watch(objects)
