"""oneDNN, forced for the call: torch's own flag is global and only a hint."""

from dataclasses import replace

import torch
from torch import Tensor

from ..problem import CHANNELS_LAST, Problem
from ..torch_internals import ConvBackend, has_amx, without_python
from ..torch_internals import mkldnn_ops as _ops
from . import aten
from .call import Call, Runner, UnsupportedError, in_layout

_NO_ACTIVATION = ("none", (), "")


def missing(device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it runs on the CPU, not on {device.type}"
    return None if torch.backends.mkldnn.is_available() else "this torch was built without MKLDNN"


def prepare(call: Call) -> Runner:
    _check(call.problem)
    return aten.runner(_weight_gradient if call.weight_gradient else _convolve, call)


def pack(call: Call, w: Tensor) -> Tensor:
    """The weight in the blocked form that oneDNN would otherwise make on every call. Inputs of any size can use it."""
    _check(call.problem)
    p, w = (aten.lifted(call.problem), w.unsqueeze(2)) if call.problem.rank == 1 else (call.problem, w)
    if p.transposed:
        return _ops._reorder_convolution_transpose_weight(w, p.padding, p.extra, p.stride, p.dilation, p.groups, p.x)
    return _ops._reorder_convolution_weight(w, p.padding, p.stride, p.dilation, p.groups, p.x)


def prepare_packed(call: Call, packed: Tensor) -> Runner:
    """A runner that reads `packed` instead of its weight."""
    _check(p := call.problem)
    plain = without_python(_ops._convolution_pointwise.default)
    if call.x_layout == p.layout == CHANNELS_LAST and p.rank > 1 and not p.transposed:  # nothing to do around it
        options = (p.padding, p.stride, p.dilation, p.groups, *_NO_ACTIVATION)
        return lambda x, w, bias: plain(x, packed, bias, *options)

    def convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        x = in_layout(x, CHANNELS_LAST)
        if p.transposed:
            return _transposed(p, x, packed, bias)
        return plain(x, packed, bias, p.padding, p.stride, p.dilation, p.groups, *_NO_ACTIVATION)

    return aten.runner(convolve, call)


def miscomputes(p: Problem) -> bool:
    """Whether oneDNN's AMX kernels can get the result or a gradient wrong, as in pytorch/pytorch#169688, or crash."""
    if p.stride[-1] == 1 or p.dtype not in ("bfloat16", "float16") or not has_amx():
        return False
    dense_side, strided_side = (p.y, p.x) if p.transposed else (p.x, p.y)
    return strided_side[-1] == 1 if p.dtype == "bfloat16" else dense_side[-1] == 1


def is_mostly_padding(p: Problem) -> bool:
    """Whether a padded input is so thin that oneDNN can get the weight's gradient wrong in bfloat16, or crash.

    That is on an axis shorter than its kernel or stride: the depth or height of a volume, or a strided width.
    """
    axes = zip((p.y if p.transposed else p.x)[2:], p.w[2:], p.stride, p.padding, strict=True)
    *outer, width = (padding > 0 and size < max(kernel, stride) for size, kernel, stride, padding in axes)
    return (p.rank == 3 and any(outer)) or (width and p.stride[-1] > 1)


def needs_padded_input(p: Problem) -> bool:
    """Whether the weight's gradient is right only from an input whose padding is written out."""
    return p.dtype == "bfloat16" and is_mostly_padding(p)


def _check(p: Problem) -> None:
    if p.dtype == "float64":
        raise UnsupportedError("it has no float64 convolution")
    if (p.dtype == "bfloat16" and not _ops._is_mkldnn_bf16_supported()) or (
        p.dtype == "float16" and not _ops._is_mkldnn_fp16_supported()
    ):
        raise UnsupportedError(f"this CPU lacks the instructions that it needs for {p.dtype}")
    if miscomputes(p):
        raise UnsupportedError(f"this CPU lacks a correct kernel for a strided {p.dtype} layer one column wide")
    aten.check_output_padding(p)


def _convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    # The raw operator reads the bias as if it were dense.
    bias = None if bias is None else bias.contiguous()
    x, w = in_layout(x, p.layout), in_layout(w, p.layout)
    if p.transposed:
        return _transposed(p, x, w, bias)
    return torch.mkldnn_convolution(x, w, bias, p.padding, p.stride, p.dilation, p.groups)


def _transposed(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    options = (p.padding, p.extra, p.stride, p.dilation, p.groups)
    return _ops._convolution_transpose_pointwise.default(x, w, bias, *options, *_NO_ACTIVATION)


def _weight_gradient(p: Problem, x: Tensor, dy: Tensor, db: Tensor | None) -> Tensor:
    if needs_padded_input(p):
        x = aten.padded(p, x)
        p = replace(p, x=tuple(x.shape), padding=(0,) * p.rank)
    if aten.torchs_choice(p, x, x.new_empty(p.w)) == ConvBackend.Mkldnn:
        return aten.torchs_weight_gradient(p, x, dy, db)
    # torch has no raw operator for it, but sends oneDNN's own tensors nowhere else.
    aten.fill_bias_gradient(dy, db)
    dy, x = dy.contiguous().to_mkldnn(), x.contiguous().to_mkldnn()
    w = torch.empty(p.w, dtype=x.dtype, device=x.device)
    return aten.torchs_gradients(p, dy, x, w, (False, True, False))[1]
