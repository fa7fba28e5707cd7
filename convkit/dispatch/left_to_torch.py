"""A fast cache of the CPU calls that `auto` has left to torch.

A convolution empties the processor's caches, and after that reading each attribute of a tensor takes microseconds. So
one call into torch checks both tensors. torch validates the arguments itself, and layers that it could get wrong are
never cached here.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, get_num_threads, is_grad_enabled

from ..torch_internals import tensor_guard

_MAX_ENTRIES, _MAX_VARIANTS = 4096, 32


@dataclass(frozen=True, slots=True)
class _Entry:
    fits: Callable[[Tensor, Tensor], bool]  # input and weight
    options: tuple[Any, ...]
    has_no_bias: bool
    threads: int
    grad_enabled: bool | None  # None where no tensor takes a gradient
    why: str | None


_by_shapes: dict[tuple[Any, ...], list[_Entry]] = {}
_by_weight: dict[int, _Entry] = {}  # the last entry that fitted a weight of this id. It is only a guess


def why(x: Tensor, w: Tensor, bias: Tensor | None, options: tuple[Any, ...]) -> str | None:
    """Returns the reason why a call like this was left to torch before, or None if none is cached."""
    try:
        entry = _by_weight.get(id(w))
        if (  # as in `_search`, without the cost of a call
            entry is not None
            and entry.fits(x, w)
            and entry.options == options
            and entry.has_no_bias is (bias is None)
            and entry.threads == get_num_threads()
            and (entry.grad_enabled is None or entry.grad_enabled is is_grad_enabled())
        ):
            return entry.why
        return _search(x, w, bias, options) if type(x) is Tensor and x.is_cpu else None
    except (AttributeError, RuntimeError, TypeError, ValueError):  # no plain tensor, or an array among the options
        return None


def _search(x: Tensor, w: Tensor, bias: Tensor | None, options: tuple[Any, ...]) -> str | None:
    for entry in _by_shapes.get((x.shape, w.shape), ()):
        is_alike = (entry.options, entry.has_no_bias, entry.threads) == (options, bias is None, get_num_threads())
        if is_alike and entry.grad_enabled in (None, is_grad_enabled()) and entry.fits(x, w):
            if len(_by_weight) >= _MAX_ENTRIES:
                _by_weight.clear()
            _by_weight[id(w)] = entry
            return entry.why
    return None


def add(x: Tensor, w: Tensor, bias: Tensor | None, options: tuple[Any, ...], reason: str | None) -> None:
    if len(_by_shapes) >= _MAX_ENTRIES:
        forget()
    entries = _by_shapes.setdefault((x.shape, w.shape), [])
    if len(entries) >= _MAX_VARIANTS:  # this also bounds the entries of a call that never matches its own
        return
    learns = x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
    grad_enabled = is_grad_enabled() if learns else None
    options = tuple(map(copy.copy, options))  # a list may change
    entries.append(_Entry(tensor_guard(x, w), options, bias is None, get_num_threads(), grad_enabled, reason))


def forget() -> None:
    _by_shapes.clear()
    _by_weight.clear()
