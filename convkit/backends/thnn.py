"""torch's native im2col and GEMM kernels, forced for the call."""

from typing import Any

import torch
from torch import Tensor

from ..problem import Problem
from . import aten
from .call import Call, Runner

_nn: Any = torch._C._nn


def missing(device: torch.device) -> str | None:
    return None if device.type == "cpu" else f"it runs on the CPU, not on {device.type}"


def prepare(call: Call) -> Runner:
    return aten.runner(_convolve, call.problem)


def _convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    if p.groups == 1:
        return _one_group(p, x, w, bias)
    biases = [None] * p.groups if bias is None else bias.chunk(p.groups)
    groups = zip(x.chunk(p.groups, 1), w.chunk(p.groups), biases, strict=True)
    return torch.cat([_one_group(p, *group) for group in groups], 1)


def _one_group(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    if max(p.dilation) > 1:
        dilated = _nn.slow_conv_dilated2d if p.rank == 2 else _nn.slow_conv_dilated3d
        return dilated(x, w, p.w[2:], bias, p.stride, p.padding, p.dilation)
    plain = _nn.thnn_conv2d if p.rank == 2 else _nn.slow_conv3d
    return plain(x, w, p.w[2:], bias, p.stride, p.padding)
