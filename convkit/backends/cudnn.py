"""cuDNN, forced for the call: torch itself sends depthwise calls to kernels of its own."""

import torch
from torch import Tensor

from ..problem import Problem
from ..torch_internals import ConvBackend
from . import aten
from .call import Call, Runner, UnsupportedError, in_layout

_REFUSALS = ("unable to find an engine", "CUDNN_STATUS_NOT_SUPPORTED", "canUse32BitIndexMath")


def missing(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"it runs on CUDA devices, not on {device.type}"
    if not torch.cuda.is_available():
        return "torch sees no CUDA device"
    return None if torch.backends.cudnn.is_available() and not torch.version.hip else "this torch has no cuDNN"


def prepare(call: Call) -> Runner:
    flags = (call.benchmark, call.deterministic, call.tf32)
    aten.check_output_padding(call.problem)
    operator = _weight_gradient if call.weight_gradient else _convolve

    def run(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        try:
            return operator(p, in_layout(x, p.layout), w, bias, flags)
        except RuntimeError as error:
            if any(text in str(error) for text in _REFUSALS):
                raise UnsupportedError(f"cuDNN has no kernel for this call: {error}") from error
            raise

    return aten.runner(run, call)


def _convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None, flags: tuple[bool, bool, bool]) -> Tensor:
    if p.transposed:
        y = torch.cudnn_convolution_transpose(x, w, p.padding, p.extra, p.stride, p.dilation, p.groups, *flags)
    else:
        y = torch.cudnn_convolution(x, w, p.padding, p.stride, p.dilation, p.groups, *flags)
    return y if bias is None else y.add_(bias.view(-1, *[1] * p.rank))


def _weight_gradient(p: Problem, x: Tensor, dy: Tensor, db: Tensor | None, flags: tuple[bool, bool, bool]) -> Tensor:
    if aten.torchs_choice(p, x, x.new_empty(p.w)) == ConvBackend.Cudnn:
        return aten.torchs_weight_gradient(p, x, dy, db)
    # torch has no raw operator for it. But it is a convolution too: samples are its channels, and dy its filters.
    aten.fill_bias_gradient(dy, db)
    samples = x.unflatten(1, (p.groups, -1)).transpose(0, 2).flatten(1, 2).contiguous()
    filters = dy.transpose(0, 1).contiguous()
    dw = torch.cudnn_convolution(samples, filters, p.padding, p.dilation, p.stride, p.groups, *flags)
    return dw.transpose(0, 1)[tuple(map(slice, p.w))]
