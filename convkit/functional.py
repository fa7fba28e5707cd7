"""The public convolutions. Arguments, results and errors are those of `torch.nn.functional`.

Each function repeats the shortcut to torch instead of calling a shared helper. A convolution empties the processor's
caches, and after that one more Python call costs a microsecond.
"""

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from . import dispatch
from .describe import Sizes
from .dispatch import operators
from .dispatch.left_to_torch import why as why_left_to_torch

# Bound here, since a look-up in torch's large namespace is slow with empty caches.
_torch_conv1d, _torch_conv_transpose1d = torch.conv1d, torch.conv_transpose1d
_torch_conv2d, _torch_conv_transpose2d = torch.conv2d, torch.conv_transpose2d
_torch_conv3d, _torch_conv_transpose3d = torch.conv3d, torch.conv_transpose3d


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
    options = (stride, padding, dilation, groups)
    if backend == "auto" and not is_dynamo_compiling() and why_left_to_torch(input, weight, bias, options):
        return _torch_conv1d(input, weight, bias, stride, padding, dilation, groups)
    return _convolve(1, backend, input, weight, bias, options)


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
    options = (stride, padding, dilation, groups)
    if backend == "auto" and not is_dynamo_compiling() and why_left_to_torch(input, weight, bias, options):
        return _torch_conv2d(input, weight, bias, stride, padding, dilation, groups)
    return _convolve(2, backend, input, weight, bias, options)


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
    options = (stride, padding, dilation, groups)
    if backend == "auto" and not is_dynamo_compiling() and why_left_to_torch(input, weight, bias, options):
        return _torch_conv3d(input, weight, bias, stride, padding, dilation, groups)
    return _convolve(3, backend, input, weight, bias, options)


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
    options = (stride, padding, dilation, groups, output_padding)
    if backend == "auto" and not is_dynamo_compiling() and why_left_to_torch(input, weight, bias, options):
        return _torch_conv_transpose1d(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return _convolve(1, backend, input, weight, bias, options)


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
    options = (stride, padding, dilation, groups, output_padding)
    if backend == "auto" and not is_dynamo_compiling() and why_left_to_torch(input, weight, bias, options):
        return _torch_conv_transpose2d(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return _convolve(2, backend, input, weight, bias, options)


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
    options = (stride, padding, dilation, groups, output_padding)
    if backend == "auto" and not is_dynamo_compiling() and why_left_to_torch(input, weight, bias, options):
        return _torch_conv_transpose3d(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return _convolve(3, backend, input, weight, bias, options)


def _convolve(rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: dispatch.Options) -> Tensor:
    if is_compiling():
        return operators.convolve(rank, backend, x, w, bias, options)
    return dispatch.look_up_and_convolve(rank, backend, x, w, bias, options)
