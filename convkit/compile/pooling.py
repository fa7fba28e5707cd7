"""The operator that stands for max pooling in training, and the two that it calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import dispatch
from ..backends.call import UnsupportedError
from ..problem import Shape
from ..torch_internals import size_hint
from .library import define_opaque, define_traced, empty_channels_last
from .text import as_text, parse, write
from .with_torch import channels_last

_prepared: dict[tuple[Any, ...], Any] = {}


@as_text
@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    padding: Shape


def _runner(given: Tensor, x: Sequence[int], y: Sequence[int], text: str, gradient: bool) -> Any:
    key = (text, *x, *y, given.dtype, given.device, gradient)
    if run := _prepared.get(key):
        return run
    from ..backends.triton.pooling import prepare

    window = parse(text)
    run = prepare(tuple(x), tuple(y), (window.kernel, window.stride, window.padding), given, gradient)
    return dispatch.remember(_prepared, key, given, run)


def can_run(x: Tensor, y: Tensor, window: Window) -> bool:
    """Whether both kernels compile and load. It is checked early, since the graph has no fallback for them."""
    try:
        for gradient in (False, True):
            _runner(x, list(map(size_hint, x.shape)), list(map(size_hint, y.shape)), write(window), gradient)
    except UnsupportedError:
        return False
    return True


_forward = define_opaque(
    "max_pool_with_winners(Tensor x, SymInt[] shape, str window) -> Tensor[]",
    lambda x, shape, window: _runner(x, x.shape, shape, window, False)(x),
    lambda x, shape, window: [empty_channels_last(x, shape), empty_channels_last(x, shape, torch.int8)],
)
_backward = define_opaque(
    "max_pool_gradient(Tensor dy, Tensor winners, SymInt[] shape, str window) -> Tensor",
    lambda dy, winners, shape, window: _runner(dy, shape, dy.shape, window, True)(dy, winners)[0],
    lambda dy, winners, shape, window: empty_channels_last(dy, shape),
)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ceil_mode: bool, window: str) -> Tensor:
        w = parse(window)
        shape = torch.max_pool2d(x, w.kernel, w.stride, w.padding, ceil_mode=ceil_mode).shape  # only its shape is used
        y, winners = _forward(channels_last(x), shape, window)
        ctx.arguments = x.shape, window
        ctx.save_for_backward(winners)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return _backward(channels_last(dy), *ctx.saved_tensors, *ctx.arguments), None, None


max_pool = define_traced("max_pool(Tensor x, bool ceil_mode, str window) -> Tensor", _MaxPool.apply)
