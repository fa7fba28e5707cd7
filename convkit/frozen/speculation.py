"""Fold a batch norm on the strength of what an earlier call did, and still be right when this one does otherwise.

An `Observation` holds the convolution's own result and sees where it goes. Once one has gone to a norm and nowhere
else, later calls are a `Speculation`: the convolution does the work of both, and the norm only hands that on. If
anything else asks for the convolution's own result, that is computed again from the input.
"""

from operator import is_
from typing import Any

import torch
from torch import Tensor, nn

from .. import dispatch
from ..torch_internals import disable_autocast
from . import callers, folding
from .folding import Fold
from .pack import Pack, is_capturing, sources, unpacked_arguments
from .provisional import Result
from .watch import Watch
from .weights import Record

LayerCall = tuple[Any, Tensor, dispatch.Options, torch.dtype | None]  # a layer, its arguments, and autocast's dtype

_LOST = (
    "convkit folded a batch norm into the layer {layer!r}, whose result earlier calls used for nothing else. This call "
    "did use it, and it cannot be computed again: the layer's input or weights may have changed in place since. The "
    "layer is now unfolded, so call the model again. To prevent this, make a call of this kind first, or use "
    "convkit.revert on the layer."
)


def _are_own(norm: Any, tensors: list[Any], training: bool, eps: float) -> bool:
    """Whether these arguments of `F.batch_norm` are the norm's stored statistics and parameters."""
    return not training and all(map(is_, tensors, folding.own_arguments(norm))) and eps == getattr(norm, "eps", None)


def _running_norm() -> Any:
    call = callers.module_call()
    return call["self"] if call is not None and folding.is_norm(call["self"]) else None


class Observation(Result):
    """A result that is watched for a norm.

    `like` is the convolution's own result. If it reaches a norm, the folded pack is made and run then.
    """

    def __init__(self, fold: Fold, call: LayerCall, like: Tensor, watch: Watch) -> None:
        self.fold, self.like = fold, like
        self._call, self._watch, self._input_copy = call, watch, call[1].clone()

    def compute(self) -> Tensor:
        return self.like

    def used_by(self, name: str) -> None:
        norm = None if self.normalized else _running_norm()
        if norm is not None and (obstacle := folding.norm_obstacle(norm)):  # it may pass, and then we look again
            self.fold.norm, self.fold.obstacle = norm, obstacle
        else:
            super().used_by(name)

    def batch_norm(self, tensors: list[Any], training: bool, eps: float) -> Tensor | None:
        fold, norm, (layer, x, *_) = self.fold, _running_norm(), self._call
        if self.normalized or fold.refusal or norm is None or folding.norm_obstacle(norm):
            return None
        if not _are_own(norm, tensors, training, eps):
            fold.refuse("its batch norm computes its own arguments")
        elif fold.norm is not None and fold.norm is not norm:
            fold.refuse("its result goes to different batch norms")
        elif not (self._watch.holds(sources(layer)) and _are_equal(x, self._input_copy)):
            fold.refuse("its input or weights change before its batch norm runs")
        elif (y := layer._convkit.convolve_folded(self._call, fold, norm)) is not None:
            fold.observe(norm, self.call_token())
            self.normalized = True
            return y
        return None


class Speculation(Result):
    """A result that is computed for the norm that is expected.

    `like` is what `pack`, with its norm folded in, made of the call's input.
    """

    def __init__(self, fold: Fold, call: LayerCall, like: Tensor, pack: Pack) -> None:
        self.fold, self.like, self.pack, self._call, self._evidence = fold, like, pack, call, like
        self._input_version = None if call[1].is_inference() else call[1]._version

    def batch_norm(self, tensors: list[Any], training: bool, eps: float) -> Tensor | None:
        return self.claim(self.pack.norm) if _are_own(self.pack.norm, tensors, training, eps) else None

    def claim(self, norm: nn.Module, kept: bool = False) -> Tensor | None:
        """The result of `norm`, or None if that is not what was folded in.

        `kept` says that the provisional tensor has more references than usual, and so may be read later.
        """
        pack, y = self.pack, self.like
        if self.normalized or norm is not pack.norm or folding.norm_obstacle(norm):
            return None
        if not pack.has_current_norm():  # asked only now, since it may change after the convolution has run
            self._require_unchanged()
            y = self._call[0]._convkit.convolve_folded(self._call, self.fold, norm)
        elif kept and self._input_version is None:
            self._evidence = y.clone()  # the caller may change `y` in place
        self.normalized = y is not None
        return y

    def compute(self) -> Tensor:
        self._require_unchanged()
        layer, x, options, dtype = self._call
        with torch.inference_mode(self.like.is_inference()), torch.no_grad(), disable_autocast():
            return dispatch.convolve(layer._convkit_rank, layer.backend, *unpacked_arguments(layer, x, dtype), options)

    def _require_unchanged(self) -> None:
        layer = self._call[0]
        if not (self.pack.watch.holds(sources(layer)) and self._input_is_unchanged()):
            self.fold.refuse("its input or weights change before its result is used")
            raise RuntimeError(_LOST.format(layer=vars(layer).get("_convkit_name") or layer))

    def _input_is_unchanged(self) -> bool:
        """Whether the input is as the call saw it.

        An inference tensor has no version, but it is unchanged if it still gives the same folded result.
        """
        layer, x, options, _ = self._call
        if self._input_version is not None:
            return x._version == self._input_version
        if self.pack.ignores_some_input or is_capturing(x):
            return False
        with torch.no_grad(), disable_autocast():
            return _are_equal(self.pack.convolve(layer, x, options, Record()), self._evidence)


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (torch.equal(a, b) or torch.allclose(a, b, rtol=0, atol=0, equal_nan=True))
