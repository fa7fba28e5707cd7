"""A convolution's result that reports what is done with it."""

import contextlib
import weakref
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import dispatch
from ..torch_internals import (
    disable_subclass_functions,
    is_inside_compiler,
    map_tensors,
    subclass_without_memory,
    swap_contents,
)
from . import callers
from .folding import Fold

_METADATA = frozenset(
    [getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda", "requires_grad")]
    + [Tensor.dim, Tensor.size, Tensor.numel, Tensor.is_floating_point, Tensor.__len__]
)


class Result:
    """Stands behind a `Provisional`, and tells `fold` if that is used for anything but one batch norm."""

    fold: Fold
    like: Tensor  # has the result's size, dtype and device
    value: Tensor | None = None  # what the convolution alone gives, once it has been asked for
    normalized = False
    call_token: "weakref.ref[Any]"  # alive while the module call that this belongs to is

    def compute(self) -> Tensor:
        """What the convolution alone gives."""
        raise NotImplementedError

    def batch_norm(self, tensors: list[Any], training: bool, eps: float) -> Tensor | None:
        """The result of `F.batch_norm` with these arguments, or None if that must run on `compute()`."""
        raise NotImplementedError

    def used_by(self, name: str) -> None:
        self.fold.refuse(f"its result {'also goes' if self.normalized else 'goes'} to {name}")

    def hand_out(self, tensor: "Provisional", call: callers.ModuleCall) -> Tensor:
        """Put this behind `tensor`, for no longer than `call` lasts."""
        tensor._result = self
        self.call_token = callers.on_return(call, partial(_outlived, weakref.ref(tensor)))
        return tensor


class Provisional(dispatch.Placeholder):
    """Becomes a plain tensor, in place, when anything but its batch norm uses it or when it outlives its caller."""

    _result: Result

    def settle(self, user: str) -> Tensor:
        value = self._value(user)
        if not swap_contents(self, value.detach()):
            return value
        del self._result
        self.__class__ = Tensor  # type: ignore[assignment]
        return self

    def _value(self, user: str) -> Tensor:
        result = self._result
        if result.value is None:
            result.used_by(user)
            result.value = result.like = result.compute()
        return result.value

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or is_inside_compiler():
            with disable_subclass_functions():
                return func(*args, **kwargs)
        if func in _METADATA:
            return func(args[0]._result.like, *args[1:], **kwargs)
        if func is F.batch_norm and type(args[0]) is cls and args[0]._result.value is None:
            tensors = [*args[1:], kwargs["weight"], kwargs["bias"]]
            if (y := args[0]._result.batch_norm(tensors, kwargs["training"], kwargs["eps"])) is not None:
                return y
        args, kwargs = map_tensors(cls, lambda y: y.settle(_name(func)), (args, kwargs))
        # One that is hidden in a container of some other kind goes on to `__torch_dispatch__`.
        with disable_subclass_functions() if len(types) == 1 else contextlib.nullcontext():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Catches what goes round `__torch_function__`, as TorchScript and C++ extensions do."""
        args, kwargs = map_tensors(cls, lambda y: y._value(_name(func)), (args, kwargs or {}))
        return func(*args, **kwargs)

    # To `torch.compile` this is a wrapper around the convolution's own result.

    @property
    def _inner(self) -> Tensor:
        if self._result.value is None:  # the compiler takes no wrapper that shares memory with what it wraps
            self._result.value = self._value("a compiled function").clone()
        return self._result.value

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._value("repr()"))

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_inner"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: Any) -> Tensor:
        tensor = subclass_without_memory(Provisional, inner["_inner"])
        tensor._result = Result()
        tensor._result.value = tensor._result.like = inner["_inner"]
        return tensor


def _name(func: Any) -> str:
    named = func.__self__ if hasattr(getattr(func, "__self__", None), "__set__") else func  # a property's getter
    return f"{getattr(named, '__name__', 'a function').partition('.')[0].strip('_')}()"


def _outlived(reference: "weakref.ref[Provisional]", _: object) -> None:
    """Settles a provisional result.

    The module that called the convolution has returned, and the result is still there.
    """
    tensor = reference()
    if type(tensor) is not Provisional or (result := vars(tensor).get("_result")) is None:
        return
    if result.value is None and not result.normalized and (outer := callers.module_call()) is not None:
        result.hand_out(tensor, outer)  # the norm may be that module's
        return
    if result.value is None:
        result.fold.refuse("its result is kept" if result.normalized else "its result goes to no batch norm")
    with contextlib.suppress(RuntimeError):  # nobody could catch it here; whoever reads the tensor gets it
        tensor.settle("its caller")
