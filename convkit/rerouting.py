"""Take over the convolutions that someone else's `forward` asks of torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _plain(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> tuple[Any, ...]:
    return input, (stride, padding, dilation, groups), (weight, bias)


def _transposed(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> tuple[Any, ...]:
    return input, (stride, padding, dilation, groups, output_padding), (weight, bias)


_FUNCTIONS = {
    getattr(torch, f"{name}{rank}d"): (rank, bind)
    for name, bind in (("conv", _plain), ("conv_transpose", _transposed))
    for rank in (1, 2, 3)
}


class Reroute(TorchFunctionMode):
    """Redirects this thread's calls of `F.conv2d` and the like to `convolve(rank, input, options, weights)`."""

    def __init__(self, convolve: Callable[..., Any]) -> None:
        super().__init__()
        self._convolve = convolve

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _FUNCTIONS:
            return func(*args, **kwargs or {})
        rank, bind = _FUNCTIONS[func]
        return self._convolve(rank, *bind(*args, **kwargs or {}))
