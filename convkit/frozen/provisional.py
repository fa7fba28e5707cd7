"""A stand-in for a convolution's result, which notices whether a batch norm or something else uses it."""

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import dispatch
from ..torch_internals import (
    before_data_is_assigned,
    disable_subclass_functions,
    is_inside_compiler,
    map_tensors,
    wrapper_subclass,
)
from .folding import Fold
from .swap import become

_COMPILED = "a compiled function"
_METADATA = frozenset(
    [getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda", "requires_grad")]
    + [Tensor.dim, Tensor.size, Tensor.numel, Tensor.is_floating_point, Tensor.__len__]
)


@dataclass(slots=True)
class Trail:
    """Where one result of a convolution has gone. It outlives the result, and keeps no memory alive."""

    fold: Fold
    tensor: "weakref.ref[Provisional] | None" = None  # while the tensor is still provisional
    norm: nn.Module | None = None
    other_use: str | None = None
    # tells whether the norm's result was changed in place; only an `Observation` sets it
    was_overwritten: Callable[[], bool] | None = None


class Result:
    """Supplies the values of a `Provisional` tensor, and answers its batch norm."""

    trail: Trail
    memory: Tensor  # the provisional tensor's memory
    is_used = False  # whether anything but the norm has asked for the values; `memory` holds them from then on
    is_wrapped = False  # whether `memory` has become a copy, for `torch.compile`

    def fill(self) -> None:
        """Writes the convolution's own result, without the norm, into `memory`."""

    def batch_norm(self, tensors: list[Any], training: bool, eps: float) -> Tensor | None:
        """Returns the result of `F.batch_norm` with these arguments, or None if torch must compute it."""
        return None

    def values(self, user: str | None) -> Tensor:
        """Returns the convolution's own result, and records who used it. `user` is None if it outlives its scope."""
        if not self.is_used:
            trail = self.trail
            if trail.norm is None:
                trail.other_use = f"its result goes to {user or 'no batch norm'}"
            else:
                trail.other_use = f"its result also goes to {user}" if user else "its result is kept"
            self.fill()
            self.is_used = True
        return self.memory


class Provisional(dispatch.Placeholder):
    """Becomes a plain tensor, in place, when anything but its batch norm uses it or when it outlives its scope.

    Its memory is filled only then. Every way to that memory leads through one of the methods here: a function through
    `__torch_function__`, and C++ through `__torch_dispatch__`, since it has to ask for the size first.
    """

    _result: Result

    def settle(self, user: str | None) -> Tensor:
        values, trail = self._result.values(user), self._result.trail
        trail.tensor = None
        if not become(self, values.detach()):
            trail.tensor = weakref.ref(self)
            return values
        del self._result
        self.__class__ = Tensor  # type: ignore[assignment]
        return self

    def outlive(self) -> None:
        with contextlib.suppress(RuntimeError):  # a result that cannot be recomputed raises when someone reads it
            self.settle(None)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or is_inside_compiler():
            with disable_subclass_functions():
                return func(*args, **kwargs)
        if func is F.batch_norm and type(args[0]) is cls and not args[0]._result.is_used:
            tensors = [*args[1:], kwargs["weight"], kwargs["bias"]]
            if (y := args[0]._result.batch_norm(tensors, kwargs["training"], kwargs["eps"])) is not None:
                return y
        if func in _METADATA:
            return func(args[0]._result.memory, *args[1:], **kwargs)
        args, kwargs = map_tensors(cls, lambda y: y.settle(_name(func)), (args, kwargs))
        # A provisional tensor inside an unknown kind of container is caught by `__torch_dispatch__`.
        with disable_subclass_functions() if len(types) == 1 else contextlib.nullcontext():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Catches what goes round `__torch_function__`, as TorchScript, `to_dlpack` and C++ extensions do."""
        args, kwargs = map_tensors(cls, lambda y: y._result.values(_COMPILED), (args, kwargs or {}))
        return func(*args, **kwargs)

    # To `torch.compile` this is a wrapper around the convolution's own result.

    @property
    def _inner(self) -> Tensor:
        result = self._result
        if not result.is_wrapped:  # the compiler takes no wrapper that shares memory with what it wraps
            result.memory, result.is_wrapped = result.values(_COMPILED).clone(), True
        return result.memory

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._result.values("repr()"))

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_inner"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: Any) -> Tensor:
        """Makes the compiler's stand-in, around a fake tensor."""
        tensor = wrapper_subclass(Provisional, inner["_inner"])
        result = tensor._result = Result()
        result.trail = Trail(Fold())
        result.memory, result.is_used, result.is_wrapped = inner["_inner"], True, True
        return tensor


def follow_data_assignments() -> None:
    """Makes `a.data = provisional` fill in the values. Call it before the first provisional tensor is made."""
    before_data_is_assigned(_fill_for_assignment)


def _fill_for_assignment(source: Tensor) -> None:
    if type(source) is Provisional:
        source._result.values("another tensor's .data")


def _name(func: Any) -> str:
    named = func.__self__ if hasattr(getattr(func, "__self__", None), "__set__") else func  # a property's getter
    return f"{getattr(named, '__name__', 'a function').partition('.')[0].strip('_')}()"
