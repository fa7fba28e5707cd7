"""What the backends that call torch's raw operators have in common."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..problem import Problem
from ..torch_internals import select_conv_backend
from .call import Call, Runner, UnsupportedError, in_layout

Operator = Callable[[Problem, Tensor, Tensor, Tensor | None], Tensor]


def runner(operator: Operator, call: Call) -> Runner:
    """Wrap a 2D and 3D operator so that it takes 1D too and returns the layout that torch would."""
    problem, (shape, strides) = call.problem, call.result
    layout = (call.w_layout if call.weight_gradient else None) or problem.layout

    def finish(y: Tensor) -> Tensor:
        return y if y.stride() == strides else in_layout(y, layout).as_strided(shape, strides)

    if problem.rank > 1:
        return lambda x, w, bias: finish(operator(problem, x, w, bias))
    flat = lifted(problem)
    return lambda x, w, bias: finish(
        operator(flat, in_layout(x, problem.layout).unsqueeze(2), w.unsqueeze(2), bias).squeeze(2)
    )


def lifted(p: Problem) -> Problem:
    """A 1D problem as a 2D one of height 1."""
    return replace(
        p,
        x=(*p.x[:2], 1, p.x[2]),
        w=(*p.w[:2], 1, p.w[2]),
        stride=(1, *p.stride),
        padding=(0, *p.padding),
        dilation=(1, *p.dilation),
        output_padding=(0, *p.extra),
    )


def padded(p: Problem, x: Tensor) -> Tensor:
    """A plain problem's input with its padding written out."""
    return torch.constant_pad_nd(x, [n for n in reversed(p.padding) for _ in range(2)])


def check_output_padding(p: Problem) -> None:
    """Refuses an output padding that is not below the stride. torch allows it, but runs neither cuDNN nor oneDNN."""
    if any(map(int.__ge__, p.extra, p.stride)):
        raise UnsupportedError("its output_padding must be below the stride")


def torchs_choice(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Any:
    """Which of its kernels torch would run, forward or backward."""
    return select_conv_backend(x, w, bias, p.stride, p.padding, p.dilation, p.transposed, p.extra, p.groups)


def torchs_convolution(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    """The convolution, on whichever kernel torch picks."""
    return torch.convolution(x, w, bias, p.stride, p.padding, p.dilation, p.transposed, p.extra, p.groups)


def torchs_gradients(p: Problem, dy: Tensor, x: Tensor, w: Tensor, wanted: tuple[bool, ...]) -> Any:
    """The `wanted` gradients of input, weight and bias, on torch's kernels. They can be differentiated again."""
    options = (p.stride, p.padding, p.dilation, p.transposed, p.extra, p.groups)
    return torch.ops.aten.convolution_backward.default(dy, x, w, dy.shape[1:2], *options, wanted)


def torchs_weight_gradient(p: Problem, x: Tensor, dy: Tensor, db: Tensor | None) -> Tensor:
    """torch's gradient of the weight, as an `Operator` that also fills `db`."""
    fill_bias_gradient(dy, db)
    return torchs_gradients(p, dy, x, x.new_empty(p.w), (False, True, False))[1]


def bias_gradient(dy: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.sum(dy, (0, *range(2, dy.dim())), out=out)


def fill_bias_gradient(dy: Tensor, db: Tensor | None) -> None:
    if db is not None:
        bias_gradient(dy, db)
