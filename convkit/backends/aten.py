"""What the backends that call one of torch's raw operators have in common."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from ..problem import Problem, dense_strides
from .call import Runner, in_layout

Operator = Callable[[Problem, Tensor, Tensor, Tensor | None], Tensor]


def runner(operator: Operator, problem: Problem) -> Runner:
    """Wrap a 2D and 3D operator so that it takes 1D too and returns the layout that torch would."""
    layout, shape = problem.layout, problem.y
    strides = dense_strides(shape, layout)

    def finish(y: Tensor) -> Tensor:
        return y if y.stride() == strides else in_layout(y, layout).as_strided(shape, strides)

    if problem.rank > 1:
        return lambda x, w, bias: finish(operator(problem, x, w, bias))

    flat = replace(
        problem,
        x=(*problem.x[:2], 1, problem.x[2]),
        w=(*problem.w[:2], 1, problem.w[2]),
        stride=(1, *problem.stride),
        padding=(0, *problem.padding),
        dilation=(1, *problem.dilation),
    )
    return lambda x, w, bias: finish(operator(flat, in_layout(x, layout).unsqueeze(2), w.unsqueeze(2), bias).squeeze(2))
