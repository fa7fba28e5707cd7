"""cuDNN, forced for the call: torch itself sends depthwise calls to kernels of its own."""

import torch
from torch import Tensor

from ..problem import Problem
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

    def convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        try:
            y = torch.cudnn_convolution(in_layout(x, p.layout), w, p.padding, p.stride, p.dilation, p.groups, *flags)
        except RuntimeError as error:
            if any(text in str(error) for text in _REFUSALS):
                raise UnsupportedError(f"cuDNN has no kernel for this call: {error}") from error
            raise
        return y if bias is None else y.add_(bias.view(-1, *[1] * p.rank))

    return aten.runner(convolve, call.problem)
