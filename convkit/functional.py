"""The public convolutions. Arguments, results and errors are those of `torch.nn.functional`.

Each picks its path itself: after a convolution has emptied the caches, one more Python call costs a microsecond.
"""

from torch import Tensor
from torch.compiler import is_compiling

from . import dispatch
from .describe import Sizes
from .dispatch import operators


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv1d` on `backend`: "auto", or a name from `available_backends`."""
    path = operators if is_compiling() else dispatch
    return path.convolve(1, backend, input, weight, bias, (stride, padding, dilation, groups))


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv2d` on `backend`: "auto", or a name from `available_backends`."""
    path = operators if is_compiling() else dispatch
    return path.convolve(2, backend, input, weight, bias, (stride, padding, dilation, groups))


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv3d` on `backend`: "auto", or a name from `available_backends`."""
    path = operators if is_compiling() else dispatch
    return path.convolve(3, backend, input, weight, bias, (stride, padding, dilation, groups))


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose1d` on `backend`: "auto", or a name from `available_backends`."""
    path = operators if is_compiling() else dispatch
    return path.convolve(1, backend, input, weight, bias, (stride, padding, dilation, groups, output_padding))


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose2d` on `backend`: "auto", or a name from `available_backends`."""
    path = operators if is_compiling() else dispatch
    return path.convolve(2, backend, input, weight, bias, (stride, padding, dilation, groups, output_padding))


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose3d` on `backend`: "auto", or a name from `available_backends`."""
    path = operators if is_compiling() else dispatch
    return path.convolve(3, backend, input, weight, bias, (stride, padding, dilation, groups, output_padding))
