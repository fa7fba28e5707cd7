"""oneDNN, forced for the call: torch's own flag is global and only a hint."""

import torch
from torch import Tensor

from ..problem import Problem
from . import aten
from .call import Call, Runner, UnsupportedError, in_layout


def missing(device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it runs on the CPU, not on {device.type}"
    return None if torch.backends.mkldnn.is_available() else "this torch was built without MKLDNN"


def prepare(call: Call) -> Runner:
    dtype = call.problem.dtype
    if dtype == "float64":
        raise UnsupportedError("it has no float64 convolution")
    if (dtype == "bfloat16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported()) or (
        dtype == "float16" and not torch.ops.mkldnn._is_mkldnn_fp16_supported()
    ):
        raise UnsupportedError(f"this CPU lacks the instructions that it needs for {dtype}")
    return aten.runner(_convolve, call.problem)


def _convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    # The raw operator reads the bias as if it were dense.
    bias = None if bias is None else bias.contiguous()
    x, w = in_layout(x, p.layout), in_layout(w, p.layout)
    return torch.mkldnn_convolution(x, w, bias, p.padding, p.stride, p.dilation, p.groups)
