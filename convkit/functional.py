"""The public convolutions. Arguments, results and errors are those of `torch.nn.functional`."""

from torch import Tensor

from .describe import Sizes
from .dispatch import convolve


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
    return convolve(1, backend, input, weight, bias, stride, padding, dilation, groups)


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
    return convolve(2, backend, input, weight, bias, stride, padding, dilation, groups)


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
    return convolve(3, backend, input, weight, bias, stride, padding, dilation, groups)
