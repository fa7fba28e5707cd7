"""oneDNN, forced for the call: torch's own flag is global and only a hint."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..problem import CHANNELS_LAST, CONTIGUOUS, Problem
from ..torch_internals import ConvBackend, without_python
from ..torch_internals import mkldnn_ops as _ops
from . import aten, torch_faults
from .call import Call, Runner, UnsupportedError, in_layout
from .torch_faults import Remedy

_NO_ACTIVATION = ("none", (), "")


def missing(device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it runs on the CPU, not on {device.type}"
    return None if torch.backends.mkldnn.is_available() else "this torch was built without MKLDNN"


def prepare(call: Call) -> Runner:
    remedies = _check(call.problem, backward=call.weight_gradient)
    operator: aten.Operator = _weight_gradient if call.weight_gradient else _convolve
    if Remedy.AVOID_CHANNELS_LAST in remedies:
        operator = partial(_with_contiguous_tensors, operator)
    if Remedy.WRITE_PADDING_OUT in remedies:
        operator = partial(_with_padding_written_out, operator)
    return aten.runner(operator, call)


def pack(call: Call, w: Tensor) -> Tensor:
    """The weight in the blocked form that oneDNN would otherwise make on every call. Inputs of any size can use it."""
    _check_packed(call.problem)
    p, w = (aten.lifted(call.problem), w.unsqueeze(2)) if call.problem.rank == 1 else (call.problem, w)
    if p.transposed:
        return _ops._reorder_convolution_transpose_weight(w, p.padding, p.extra, p.stride, p.dilation, p.groups, p.x)
    return _ops._reorder_convolution_weight(w, p.padding, p.stride, p.dilation, p.groups, p.x)


def prepare_packed(call: Call, packed: Tensor) -> Runner:
    """A runner that reads `packed` instead of its weight."""
    _check_packed(p := call.problem)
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


def takes(p: Problem, *, backward: bool) -> bool:
    """Whether oneDNN has a correct kernel for the layer's forward pass or, with `backward`, for every pass."""
    try:
        _check(p, backward=backward)
    except UnsupportedError:
        return False
    return True


def _check(p: Problem, *, backward: bool = False) -> set[Remedy]:
    """Raises `UnsupportedError` if oneDNN cannot run the layer. Otherwise returns the remedies that it needs."""
    if p.dtype == "float64":
        raise UnsupportedError("it has no float64 convolution")
    if (p.dtype == "bfloat16" and not _ops._is_mkldnn_bf16_supported()) or (
        p.dtype == "float16" and not _ops._is_mkldnn_fp16_supported()
    ):
        raise UnsupportedError(f"this CPU lacks the instructions that it needs for {p.dtype}")
    remedies = set()
    for fault in torch_faults.faults_of(p, backward=backward):
        if fault.remedy is None:
            raise UnsupportedError(fault.reason)
        remedies.add(fault.remedy)
    aten.check_output_padding(p)
    return remedies


def _check_packed(p: Problem) -> None:
    if faults := torch_faults.faults_of(p, backward=False):
        raise UnsupportedError(faults[0].reason)
    _check(p)


def _with_padding_written_out(operator: aten.Operator, p: Problem, x: Tensor, *others: Any) -> Tensor:
    """Runs the operator without padding: on a padded input, or for a result that is then cropped."""
    x = x if p.transposed else aten.padded(p, x)
    result = operator(replace(p, x=tuple(x.shape), padding=(0,) * p.rank), x, *others)
    if not p.transposed:
        return result
    inner = [slice(start, start + size) for start, size in zip(p.padding, p.y[2:], strict=True)]
    return result[(slice(None), slice(None), *inner)].clone()


def _with_contiguous_tensors(operator: aten.Operator, p: Problem, x: Tensor, dy: Tensor, db: Tensor | None) -> Tensor:
    # Strides along an axis of size 1 decide torch's kernel too, and only a copy resets those.
    x, dy = (tensor.clone(memory_format=torch.contiguous_format) for tensor in (x, dy))
    return operator(replace(p, layout=CONTIGUOUS), x, dy, db)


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
    if aten.torchs_choice(p, x, x.new_empty(p.w)) == ConvBackend.Mkldnn:
        return aten.torchs_weight_gradient(p, x, dy, db)
    # torch has no raw operator for this gradient, but it always gives tensors in oneDNN's format to oneDNN.
    aten.fill_bias_gradient(dy, db)
    dy, x = dy.contiguous().to_mkldnn(), x.contiguous().to_mkldnn()
    w = torch.empty(p.w, dtype=x.dtype, device=x.device)
    return aten.torchs_gradients(p, dy, x, w, (False, True, False))[1]
