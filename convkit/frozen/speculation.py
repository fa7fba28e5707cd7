"""Folds a batch norm on the assumption that this call goes as earlier ones did, and stays right if it does not.

At first a call returns an `Observation`, which holds the convolution's own result and sees where it goes. Once a result
has gone to a norm and nowhere else, later calls return a `Speculation`: the convolution does the work of both layers,
and the norm passes that on. If anything else asks for the convolution's own result, it is computed again from the
input.

Recomputing is right only if the input has not changed, which its version counter shows. An inference tensor has no
counter, so we check instead that it still gives the same folded result. That check cannot work if the model overwrites
the folded result, or if the norm zeroes a part of it. The speculation then runs on a copy of the input. Its own result
has a version counter, so the next layer needs no copy.
"""

from collections.abc import Callable
from operator import is_
from typing import Any

import torch
from torch import Tensor

from .. import dispatch
from ..torch_internals import disable_autocast, with_version_counter
from . import folding, scopes
from .pack import Pack, is_capturing, sources, unpacked_arguments
from .provisional import Result, Trail, follow_data_assignments
from .watch import Watch
from .weights import Record

LayerCall = tuple[Any, Tensor, dispatch.Options, torch.dtype | None]  # a layer, its arguments, and autocast's dtype

_LOST = (
    "convkit folded a batch norm into the layer {layer!r}, whose result earlier calls used for nothing else. This call "
    "did use it, and it cannot be computed again: the layer's input or weights may have changed in place since. The "
    "layer is now unfolded, so call the model again. To prevent this, make a call of this kind first, or use "
    "convkit.revert on the layer."
)


def _are_own(norm: Any, tensors: list[Any], eps: float) -> bool:
    """Whether these arguments of `F.batch_norm` are the norm's stored statistics and parameters."""
    return all(map(is_, tensors, folding.own_arguments(norm))) and eps == getattr(norm, "eps", None)


def _watch_for_writes(y: Tensor) -> Callable[[], bool]:
    alias, version = y.detach(), y._version
    alias.data = y.new_empty(0)  # it keeps the version counter of `y`, and lets go of the memory
    return lambda: alias._version != version


class Observation(Result):
    """The convolution's own result. If it reaches a norm, the folded pack is made and run then."""

    def __init__(self, trail: Trail, call: LayerCall, y: Tensor, watch: Watch) -> None:
        follow_data_assignments()
        self.trail, self.memory = trail, y
        self._call, self._watch, self._input_copy = call, watch, call[1].clone()

    def batch_norm(self, tensors: list[Any], training: bool, eps: float) -> Tensor | None:
        trail, (layer, x, *_) = self.trail, self._call
        parent = scope.module() if (scope := scopes.innermost()) else None
        norms = [] if parent is None else folding.norms_in(parent)
        owners = [norm for norm in norms if norm._buffers["running_mean"] is tensors[0]]
        if not owners or trail.norm is not None or trail.fold.refusal:
            return None
        norm = trail.norm = owners[0]
        if folding.norm_obstacle(norm):
            return None
        if training or not _are_own(norm, tensors, eps):
            trail.fold.refuse("its batch norm computes its own arguments")
        elif not (self._watch.is_unchanged(sources(layer)) and _are_equal(x, self._input_copy)):
            trail.fold.refuse("its input or weights change before its batch norm runs")
        elif (y := with_version_counter(layer._convkit.convolve_folded, self._call, trail.fold, norm)) is not None:
            trail.was_overwritten = with_version_counter(_watch_for_writes, y)
            return y
        return None


class Speculation(Result):
    """Stands in for the convolution's result, and holds the folded result for the norm that is expected to follow."""

    def __init__(self, trail: Trail, call: LayerCall, pack: Pack, record: Record) -> None:
        layer, x, options, dtype = call
        has_version = not x.is_inference()
        result_cannot_prove_input = trail.fold.is_overwritten or pack.ignores_some_input
        if result_cannot_prove_input and (not has_version or torch.is_inference_mode_enabled()):
            if not has_version and not is_capturing(x):  # a graph would copy in every replay
                x, has_version = with_version_counter(x.clone), True
            folded = with_version_counter(pack.convolve, layer, x, options, record)
        else:
            folded = pack.convolve(layer, x, options, record)
        self.trail, self.memory = trail, torch.empty_like(folded)
        self._call, self._folded, self._pack = (layer, x, options, dtype), folded, pack
        self._input_version = x._version if has_version else None

    def batch_norm(self, tensors: list[Any], training: bool, eps: float) -> Tensor | None:
        norm = self._pack.norm
        if self.trail.norm is not None or training:
            return None
        if self._pack.has_folded(tensors, eps):  # asked only now, since they may change after the convolution has run
            self.trail.norm = norm
            return self._folded
        if not _are_own(norm, tensors, eps):
            return None
        self.trail.norm = norm
        self._require_unchanged()
        return self._call[0]._convkit.convolve_folded(self._call, self.trail.fold, norm)

    def fill(self) -> None:
        self._require_unchanged()
        layer, x, options, dtype = self._call
        with torch.inference_mode(self.memory.is_inference()), torch.no_grad(), disable_autocast():
            arguments = unpacked_arguments(layer, x, dtype)
            self.memory.copy_(dispatch.convolve(layer._convkit_rank, layer.backend, *arguments, options))

    def _require_unchanged(self) -> None:
        layer = self._call[0]
        if not (self._pack.watch.is_unchanged(sources(layer)) and self._input_is_unchanged()):
            self.trail.fold.refuse("its input or weights change before its result is used")
            raise RuntimeError(_LOST.format(layer=vars(layer).get("_convkit_name") or layer))

    def _input_is_unchanged(self) -> bool:
        layer, x, options, _ = self._call
        if self._input_version is not None:
            return x._version == self._input_version
        if self._pack.ignores_some_input or is_capturing(x):
            return False
        with torch.no_grad(), disable_autocast():
            return _are_equal(self._pack.convolve(layer, x, options, Record()), self._folded)


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (torch.equal(a, b) or torch.allclose(a, b, rtol=0, atol=0, equal_nan=True))
