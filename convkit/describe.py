"""Turn the arguments of a public function into a `Call`."""

import operator
import os
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .backends.aten import torchs_choice
from .backends.call import Call
from .problem import CHANNELS_LAST, CONTIGUOUS, Problem, Shape
from .torch_internals import (
    conv_memory_format,
    cudnn_benchmark,
    cudnn_deterministic,
    cudnn_enabled,
    deterministic_algorithms,
    dispatch_mode_count,
    fp32_precision,
    is_jit_tracing,
)

Sizes = int | Sequence[int]


def settings() -> tuple[bool, bool, bool, bool, bool]:
    """Returns the settings of torch that a call depends on.

    They are whether cuDNN is enabled, and then the fields of `Call` from `tf32` to `traced`.
    """
    cudnn = cudnn_enabled()
    return (
        cudnn,
        fp32_precision("cuda", "conv" if cudnn else "matmul") == "tf32",  # without cuDNN, torch convolves by cuBLAS
        cudnn_benchmark(),
        cudnn_deterministic() or deterministic_algorithms(),
        is_traced(),
    )


def is_traced() -> bool:
    return bool(is_jit_tracing() or dispatch_mode_count())


def describe(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
) -> tuple[Call, Shape]:
    """The call, and the zeros that uneven "same" padding appends to the input, as `F.pad` takes them.

    The call describes the input with its batch dimension and those zeros added. It is transposed if there
    is an `output_padding`. Arguments that describe no convolution raise ValueError or TypeError.
    """
    if x.dim() == rank + 1:
        x = x.unsqueeze(0)
    if x.dim() != rank + 2 or w.dim() != rank + 2:
        raise ValueError(f"input and weight must have {rank + 2} dimensions")
    if any(t is not None and (t.dtype, t.device) != (x.dtype, x.device) for t in (w, bias)):
        raise ValueError("input, weight and bias must have one dtype and one device")

    transposed = output_padding is not None
    stride, dilation = per_axis(stride, rank), per_axis(dilation, rank)
    if transposed and isinstance(padding, str):
        raise TypeError("a transposed convolution takes its padding as numbers")
    padding, appended = explicit_padding(padding, _shape(w)[2:], stride, dilation)
    x = torch.constant_pad_nd(x.detach(), appended) if appended else x

    dtype = str(x.dtype).removeprefix("torch.")
    problem = Problem(
        *(_shape(x), _shape(w), stride, padding, dilation, operator.index(groups), dtype, bias is not None),
        transposed=transposed,
        output_padding=() if output_padding is None else per_axis(output_padding, rank),
    )
    if bias is not None and _shape(bias) != problem.y[1:2]:
        raise ValueError("the bias must have one value for each filter")
    problem = replace(problem, layout=_result_layout(problem, x, w, bias))
    tf32 = rounds_to_tf32(x.device, x.dtype)
    return Call(problem, x.device, layout_of(x), layout_of(w), tf32, *settings()[2:]), appended


def rounds_to_tf32(device: torch.device, dtype: torch.dtype) -> bool:
    allowed = settings()[1] and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return allowed and device.type == "cuda" and dtype == torch.float32


def call_of(problem: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Call:
    """The call that running `problem` on these tensors makes."""
    p = problem
    return describe(p.rank, x, w, bias, p.stride, p.padding, p.dilation, p.groups, p.extra if p.transposed else None)[0]


def explicit_padding(
    padding: Sizes | str, kernel: Sequence[int], stride: Shape, dilation: Shape
) -> tuple[Shape, Shape]:
    """Returns the padding of each axis, and the extra zeros at its end that "same" needs for an even kernel."""
    if not isinstance(padding, str):
        return per_axis(padding, len(kernel)), ()
    if padding == "valid":
        return (0,) * len(kernel), ()
    if padding != "same" or any(step != 1 for step in stride):
        raise ValueError(f"padding {padding!r} is not valid with stride {stride}")
    totals = [d * (k - 1) for k, d in zip(kernel, dilation, strict=True)]
    uneven = any(total % 2 == 1 for total in totals)
    appended = tuple(n for total in reversed(totals) for n in (0, total % 2)) if uneven else ()
    return tuple(total // 2 for total in totals), appended


def per_axis(sizes: Sizes, rank: int) -> Shape:
    values = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else [sizes]))
    return values * rank if len(values) == 1 else values


def layout_of(tensor: Tensor) -> str | None:
    """Returns the tensor's layout by the rule of `seen_layout`, or None for a view that is dense in neither layout."""
    if tensor.movedim(1, -1).is_contiguous():
        return CHANNELS_LAST
    return CONTIGUOUS if tensor.is_contiguous() else None


def _shape(tensor: Tensor) -> Shape:
    return tuple(map(int, tensor.shape))  # under torch.jit.trace the sizes are tensors


def _result_layout(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> str:
    """Returns the layout of torch's result. We ask torch, since the layout depends on the kernel that it would pick."""
    chosen = torchs_choice(p, x, w, bias)
    if p.rank == 1:
        # torch makes a 1D input contiguous first. An expanded tensor stands in for that copy.
        x = x if x.is_contiguous() else x.new_empty(1).expand(x.shape)
        x, w = x.unsqueeze(2), w.unsqueeze(2)
    memory_format = conv_memory_format(x, w, chosen)
    return CONTIGUOUS if memory_format == torch.contiguous_format else CHANNELS_LAST
