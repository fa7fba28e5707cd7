"""Turn the arguments of a public function into a `Call`."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .backends.call import Call
from .problem import CHANNELS_LAST, CONTIGUOUS, Problem, Shape

Sizes = int | Sequence[int]

# torch's getters are called directly: the `torch.backends` properties cost microseconds a call.
_C: Any = torch._C


def settings() -> tuple[bool, bool, bool, bool]:
    """The state of torch that a call depends on: the last four fields of `Call`."""
    return (
        _C._get_fp32_precision_getter("cuda", "conv") == "tf32",
        _C._get_cudnn_benchmark(),
        _C._get_cudnn_deterministic() or _C._get_deterministic_algorithms(),
        _C._is_tracing() or _C._len_torch_dispatch_stack() > 0,
    )


def describe(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> tuple[Call, Shape]:
    """The call, and the zeros that uneven "same" padding appends to the input, as `F.pad` takes them.

    The call describes the input with its batch dimension and those zeros added. Arguments that
    describe no convolution raise ValueError or TypeError.
    """
    if x.dim() == rank + 1:
        x = x.unsqueeze(0)
    if x.dim() != rank + 2 or w.dim() != rank + 2:
        raise ValueError(f"input and weight must have {rank + 2} dimensions")
    if any(t is not None and (t.dtype, t.device) != (x.dtype, x.device) for t in (w, bias)):
        raise ValueError("input, weight and bias must have one dtype and one device")
    if bias is not None and bias.shape != w.shape[:1]:
        raise ValueError("the bias must have one value for each filter")

    stride, dilation = _per_axis(stride, rank), _per_axis(dilation, rank)
    appended: Shape = ()
    if padding == "same" and set(stride) == {1}:
        totals = [d * (k - 1) for k, d in zip(_shape(w)[2:], dilation, strict=True)]
        padding = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            appended = tuple(n for total in reversed(totals) for n in (0, total % 2))
            x = torch.constant_pad_nd(x, appended)
    elif padding == "valid":
        padding = 0
    elif isinstance(padding, str):
        raise ValueError(f"padding {padding!r} is not valid with stride {stride}")

    dtype = str(x.dtype).removeprefix("torch.")
    sizes = (stride, _per_axis(padding, rank), dilation)
    problem = Problem(_shape(x), _shape(w), *sizes, operator.index(groups), dtype, bias is not None)
    problem = replace(problem, layout=_result_layout(problem, x, w, bias))
    tf32, *others = settings()
    tf32 = tf32 and x.is_cuda and dtype == "float32"
    return Call(problem, x.device, _layout(x), _layout(w), tf32, *others), appended


def _shape(tensor: Tensor) -> Shape:
    return tuple(map(int, tensor.shape))  # under torch.jit.trace the sizes are tensors


def _per_axis(sizes: Sizes, rank: int) -> Shape:
    values = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else [sizes]))
    return values * rank if len(values) == 1 else values


def _layout(tensor: Tensor) -> str | None:
    """One channel or one pixel makes a tensor dense in both layouts; kernels prefer channels-last."""
    if tensor.movedim(1, -1).is_contiguous():
        return CHANNELS_LAST
    return CONTIGUOUS if tensor.is_contiguous() else None


def _result_layout(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> str:
    """Ask torch, since the answer depends on which of its own kernels it would pick."""
    chosen = _C._select_conv_backend(x, w, bias, p.stride, p.padding, p.dilation, False, [0] * p.rank, p.groups)
    if p.rank == 1:
        # torch makes a 1D input contiguous first. An expanded tensor stands in for that copy.
        x = x if x.is_contiguous() else x.new_empty(1).expand(x.shape)
        x, w = x.unsqueeze(2), w.unsqueeze(2)
    memory_format = _C._conv_determine_backend_memory_format(x, w, chosen)
    return CONTIGUOUS if memory_format == torch.contiguous_format else CHANNELS_LAST
