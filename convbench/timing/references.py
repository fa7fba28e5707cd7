"""The two sides of a ratio: the library under test, and torch's raw operator for the same backend.

The raw operators repeat what the backends do on purpose: a reference that shared their code would
slow down with them.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..workloads.problem import Problem, Shape

# Returns the result, or after `with_backward` the result and the gradients.
Convolution = Callable[[Tensor, Tensor, Tensor | None], Any]

_nn: Any = torch._C._nn


def bind(library: ModuleType, p: Problem, **keywords: str) -> Convolution:
    """`library.conv2d`, or its sibling, with the problem's options filled in."""
    return bind_function(getattr(library, function_name(p)), p, **keywords)


def bind_function(convolution: Any, p: Problem, **keywords: str) -> Convolution:
    if p.transposed:
        options = options_of(p)
        return lambda x, w, bias: convolution(x, w, bias, *options, **keywords)
    return lambda x, w, bias: convolution(x, w, bias, p.stride, p.padding, p.dilation, p.groups, **keywords)


def options_of(p: Problem) -> tuple[Any, ...]:
    """The arguments after the bias, in the order of `torch.nn.functional`."""
    return (
        (p.stride, p.padding, p.extra, p.groups, p.dilation)
        if p.transposed
        else (p.stride, p.padding, p.dilation, p.groups)
    )


def function_name(p: Problem) -> str:
    return f"conv_transpose{p.rank}d" if p.transposed else f"conv{p.rank}d"


def with_backward(convolution: Convolution, gradient: Tensor) -> Convolution:
    """A training step: the result, then the gradients of input, weight and bias."""
    from torch.autograd.graph import _engine_run_backward  # here: `check --python` meets versions without it

    def step(*inputs: Tensor | None) -> tuple[Tensor, ...]:
        x, w, bias = leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
        assert x is not None and w is not None
        with torch.enable_grad():
            y = convolution(x, w, bias)
        # `torch.autograd.grad` without its checks, which import sympy: seconds, in every fresh process.
        wanted = tuple(leaf for leaf in leaves if leaf is not None)
        found = _engine_run_backward((y,), (gradient.to(y.dtype),), False, False, wanted, False, accumulate_grad=False)
        return y.detach(), *found

    return step


def reference(p: Problem, backend: str) -> Convolution:
    """torch's raw operator for a plain convolution on a CPU backend, and otherwise `torch.nn.functional`."""
    if p.transposed:
        return bind(F, p)
    if backend == "mkldnn":
        return lambda x, w, b: torch.mkldnn_convolution(x, w, b, p.padding, p.stride, p.dilation, p.groups)
    return _thnn(p) if backend == "thnn" else bind(F, p)


def fused_cudnn(
    x: Tensor, w: Tensor, bias: Tensor | None, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Tensor:
    """Runs cuDNN with the bias fused, the fair peer of a layer with a bias. torch offers that only with a ReLU."""
    if x.dim() == 3:
        lifted = (1, *stride), (0, *padding), (1, *dilation)
        return fused_cudnn(x.unsqueeze(2), w.unsqueeze(2), bias, *lifted, groups).squeeze(2)
    return torch.cudnn_convolution_relu(x, w, bias, stride, padding, dilation, groups)


def inferring(model: Any) -> Convolution:
    """A model in the form of a convolution, whose weight and bias it ignores."""
    return torch.no_grad()(lambda x, w, bias: model(x))


def _thnn(p: Problem) -> Convolution:
    lift = p.rank == 1
    one, zero = ((1,), (0,)) if lift else ((), ())  # a 1D layer runs as a 2D one of height 1
    options = [one + p.w[2:], one + p.stride, zero + p.padding]
    if max(p.dilation) > 1:
        operator = _nn.slow_conv_dilated3d if p.rank == 3 else _nn.slow_conv_dilated2d
        options.append(one + p.dilation)
    else:
        operator = _nn.slow_conv3d if p.rank == 3 else _nn.thnn_conv2d

    def one_group(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        if lift:
            return operator(x.unsqueeze(2), w.unsqueeze(2), options[0], bias, *options[1:]).squeeze(2)
        return operator(x, w, options[0], bias, *options[1:])

    def all_groups(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        biases = [None] * p.groups if bias is None else bias.chunk(p.groups)
        return torch.cat(list(map(one_group, x.chunk(p.groups, 1), w.chunk(p.groups), biases)), 1)

    return one_group if p.groups == 1 else all_groups
