"""The layers that torch's CPU kernels get wrong or crash on.

`auto`, frozen layers, the `mkldnn` backend and the compiler all ask here. Every fault is oneDNN's, and each rule
matches more than was seen to fail, since the layers are rare and the way round them costs little.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import torch

from ..problem import CHANNELS_LAST, Problem
from ..torch_internals import has_amx, has_avx512

_CHANNEL_BLOCK = 16  # of oneDNN's AVX-512 kernels; with AVX2 it is 8


class Remedy(Enum):
    """How oneDNN can be made to run a faulty layer after all."""

    WRITE_PADDING_OUT = auto()
    AVOID_CHANNELS_LAST = auto()


@dataclass(frozen=True)
class Fault:
    """One kind of layer that torch cannot be trusted with."""

    reason: str
    matches: Callable[[Problem], bool]
    remedy: Remedy | None = None  # without one, only THNN can run the layer
    backward_only: bool = False


def find(problem: Problem, device: torch.device, *, backward: bool = True) -> str | None:
    """Returns the reason why torch's own kernel may get this layer wrong in this layout, or None.

    Without `backward`, only the forward pass counts.
    """
    faults = faults_of(problem, backward=backward) if device.type == "cpu" else []
    return faults[0].reason if faults else None


def faults_of(problem: Problem, *, backward: bool) -> list[Fault]:
    """The faults that the layer meets on this CPU, in its forward pass or, with `backward`, in any."""
    if problem.dtype == "float64" or not problem.x[0]:  # neither reaches oneDNN
        return []
    return [fault for fault in _FAULTS if (backward or not fault.backward_only) and fault.matches(problem)]


def concerns_shape(problem: Problem) -> bool:
    """Whether a layer of these shapes and options meets a fault in any dtype, layout or pass."""
    variants = (replace(problem, dtype=dtype, layout=CHANNELS_LAST) for dtype in ("bfloat16", "float16"))
    return any(faults_of(variant, backward=True) for variant in variants)


def _plain_input(p: Problem) -> tuple[int, ...]:
    """The shape that the kernel slides over: the input, or a transposed layer's result."""
    return p.y if p.transposed else p.x


def _plain_result(p: Problem) -> tuple[int, ...]:
    return p.x if p.transposed else p.y


def _is_depthwise(p: Problem) -> bool:
    return p.groups > 1 and p.w[1] == 1


def _may_read_only_padding(p: Problem) -> bool:
    """Whether every tap along some axis may miss the input.

    That takes an input which fits between two taps or two steps, and a first window that misses its first pixel.
    """
    axes = zip(_plain_input(p)[2:], p.w[2:], p.stride, p.padding, p.dilation, strict=True)
    return any(
        size < max(stride, dilation) and padding not in range(0, kernel * dilation, dilation)
        for size, kernel, stride, padding, dilation in axes
    )


def _is_overpadded_volume(p: Problem) -> bool:
    axes = zip(p.w[2:], p.padding, p.dilation, strict=True)
    return p.rank == 3 and any(2 * padding > dilation * (kernel - 1) + 1 for kernel, padding, dilation in axes)


def _is_thin_and_padded_in_bf16(p: Problem) -> bool:
    """Whether a padded axis is shorter than its kernel or stride: a volume's depth or height, or a strided width."""
    if p.dtype != "bfloat16":
        return False
    axes = zip(_plain_input(p)[2:], p.w[2:], p.stride, p.padding, strict=True)
    *outer, width = (padding > 0 and size < max(kernel, stride) for size, kernel, stride, padding in axes)
    return (p.rank == 3 and any(outer)) or (width and p.stride[-1] > 1)


def _is_strided_pointwise_on_few_channels(p: Problem) -> bool:
    """https://github.com/uxlfoundation/oneDNN/issues/6035"""
    strided_pointwise = max(p.w[2:]) == 1 and max(p.stride) > 1
    return strided_pointwise and p.layout == CHANNELS_LAST and p.w[1] < _CHANNEL_BLOCK and not _is_depthwise(p)


def _is_strided_transpose_with_one_filter(p: Problem) -> bool:
    return p.transposed and p.y[1] == 1 and max(p.stride) > 1 and p.layout == CHANNELS_LAST


def _is_strided_column_in_half_precision(p: Problem) -> bool:
    """https://github.com/pytorch/pytorch/issues/169688, which AVX-512 without AMX shares for some dense layers."""
    if p.stride[-1] == 1:
        return False
    if p.dtype == "bfloat16":
        return _plain_result(p)[-1] == 1 and (has_amx() or (has_avx512() and not _is_depthwise(p)))
    return p.dtype == "float16" and _plain_input(p)[-1] == 1 and has_amx()


def _skips_rows_on_amx(p: Problem) -> bool:
    """https://github.com/uxlfoundation/oneDNN/pull/5494. An unpadded 1×1 layer has a kernel of its own."""
    if p.dtype == "float32" or _is_depthwise(p) or (max(p.w[2:]) == 1 and not max(p.padding)):
        return False
    return any(stride > kernel for stride, kernel in zip(p.stride[:-1], p.w[2:-1], strict=True)) and has_amx()


_FAULTS = (
    Fault(
        "oneDNN gets a strided half-precision layer that is one column wide wrong on this CPU",
        _is_strided_column_in_half_precision,
    ),
    Fault(
        "oneDNN can get a half-precision layer whose stride skips rows wrong on a CPU with AMX",
        _skips_rows_on_amx,
    ),
    Fault(
        "oneDNN can crash where every tap of the kernel lies in the padding",
        _may_read_only_padding,
        Remedy.WRITE_PADDING_OUT,
    ),
    Fault(
        "oneDNN can crash on a 3D layer whose padding is more than half its kernel",
        _is_overpadded_volume,
        Remedy.WRITE_PADDING_OUT,
    ),
    Fault(
        "oneDNN reads unwritten memory for the bf16 weight gradient of a thin, padded input",
        _is_thin_and_padded_in_bf16,
        Remedy.WRITE_PADDING_OUT,
        backward_only=True,
    ),
    Fault(
        "oneDNN writes out of bounds for the weight gradient of a strided, channels-last 1×1 layer on few channels",
        _is_strided_pointwise_on_few_channels,
        Remedy.AVOID_CHANNELS_LAST,
        backward_only=True,
    ),
    Fault(
        "oneDNN can get the input gradient of a strided, channels-last transposed layer with one filter wrong",
        _is_strided_transpose_with_one_filter,
        backward_only=True,
    ),
)
