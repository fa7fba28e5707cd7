"""Avoids torch's faults using only torch's own operators, and only dtypes that other runtimes have.

An exported or traced program needs this, since it must run without convkit. So does a weight whose class overrides
operators, since we must not convert it. A layer without a fault remains a single call.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..describe import explicit_padding, per_axis
from ..torch_internals import has_own_operators, suggest_memory_format, untraced
from .suspects import detours

Convolve = Callable[[int, Tensor, Tensor, Tensor | None, tuple[Any, ...]], Tensor]


def convolve(
    by_torch: Convolve, dtype: torch.dtype, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Any
) -> Tensor:
    """Calls `by_torch` in a way that avoids the layer's faults. `dtype` is the type that torch would compute in."""
    with untraced() if torch.jit.is_tracing() else contextlib.nullcontext():
        pads, avoids_channels_last, widens = detours(rank, x.shape, w.shape, dtype, options)
        kernel, form = w.shape[2:], torch.contiguous_format
        weight_is_channels_last = avoids_channels_last and suggest_memory_format(w) != form
        if avoids_channels_last and x.dim() == w.dim():
            form = suggest_memory_format(x) if suggest_memory_format(x) != form else suggest_memory_format(w)

    crop = []
    if pads:
        stride, dilation = per_axis(options[0], rank), per_axis(options[2], rank)
        padding, appended = explicit_padding(options[1], kernel, stride, dilation)
        sides = [size for size in padding[::-1] for _ in range(2)]
        if len(options) > 4:
            crop = [-size for size in sides]
        else:
            x = F.pad(x, [size + more for size, more in zip(sides, appended, strict=True)] if appended else sides)
        options = (options[0], 0, *options[2:])
    if form != torch.contiguous_format:  # only a copy resets the strides along an axis of size 1, which count too
        x = x.clone(memory_format=torch.contiguous_format)
        w = w if has_own_operators(w) else w.clone(memory_format=torch.contiguous_format)
    if has_own_operators(w) and (widens or weight_is_channels_last):
        y = _without_stride(by_torch, rank, x, w, bias, options)
    elif widens:
        with torch.autocast("cpu", enabled=False):
            y = by_torch(rank, x.float(), w.float(), None if bias is None else bias.float(), options).to(dtype)
    else:
        y = by_torch(rank, x, w, bias, options)
    y = F.pad(y, crop) if crop else y
    return y if form == torch.contiguous_format else y.contiguous(memory_format=form)


def _without_stride(by_torch: Convolve, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Any) -> Tensor:
    """Computes a strided layer with a stride of 1. That takes more work, but leaves the weight as it is.

    Every fault that explicit padding does not avoid needs a stride.
    """
    stride = per_axis(options[0], rank)
    steps: Any = (..., *[slice(None, None, step) for step in stride])
    if len(options) == 4:
        return by_torch(rank, x, w, bias, (1, *options[1:]))[steps].clone()
    # A transposed layer's stride puts zeros between the input's pixels, and its output padding puts zeros after them.
    sizes = [(size - 1) * step + 1 for size, step in zip(x.shape[-rank:], stride, strict=True)]
    spread = x.new_zeros([*x.shape[:-rank], *sizes])
    spread[steps] = x
    spread = F.pad(spread, [side for extra in per_axis(options[4], rank)[::-1] for side in (0, extra)])
    return by_torch(rank, spread, w, bias, (1, *options[1:4], 0))
