"""What a backend is told about a call, and how it answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from ..problem import CHANNELS_LAST, Problem, Shape, dense_strides, seen_layout
from .access import DENSE, Access

Runner = Callable[[Tensor, Tensor, Tensor | None], Tensor]

CHANNELS_LAST_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}  # by a tensor's number of dimensions


class UnsupportedError(RuntimeError):
    """A named backend cannot run this call. The message says why."""


@dataclass(frozen=True)
class Call:
    """Everything about a call except its tensors' values and addresses.

    `problem.layout` is the layout of the result. Each argument has a layout of its own, which is None for a view that
    is dense in neither.

    With `weight_gradient`, the runner takes a plain problem's input, its result's gradient, and either a tensor to fill
    with the bias's gradient or None. It returns the weight's gradient, in `w_layout`.
    """

    problem: Problem
    device: torch.device
    x_layout: str | None
    w_layout: str | None
    tf32: bool = False
    benchmark: bool = False
    deterministic: bool = False
    traced: bool = False  # a tracer or dispatch mode is recording torch's operators
    weight_gradient: bool = False

    access = DENSE  # only a `FusedCall` can set it

    @property
    def result(self) -> tuple[Shape, Shape]:
        """The shape and strides of what the runner returns."""
        p = self.problem
        shape, layout = (p.w, self.w_layout or p.layout) if self.weight_gradient else (p.y, p.layout)
        return shape, dense_strides(shape, layout)

    def for_input_gradient(self) -> "Call":
        """The call that gives the input's gradient from the result's, which it takes in the result's layout."""
        p = self.problem
        return replace(self, problem=p.adjoint, x_layout=seen_layout(p.y, p.layout))

    def for_weight_gradient(self, bias: bool) -> "Call":
        """Returns the call that computes the weight's gradient.

        A transposed call uses the weight gradient of its adjoint, with input and result swapped. So only a plain call
        can compute the gradient of its `bias` along the way.
        """
        if self.problem.transposed:
            return replace(self.for_input_gradient(), weight_gradient=True)
        return replace(self, problem=replace(self.problem, bias=bias), weight_gradient=True)


@dataclass(frozen=True)
class FusedCall(Call):
    """A call in a compiled graph. If earlier frames come separately, its problem still describes the whole input."""

    access: Access = DENSE


class Backend(Protocol):
    """The functions that a backend's module provides. A backend without gradients also sets FORWARD_ONLY = True."""

    def missing(self, device: torch.device) -> str | None:
        """Why the backend cannot run on `device` at all, or None if it can."""

    def prepare(self, call: Call) -> Runner:
        """A function of input, weight and bias that runs `call`. Raises UnsupportedError."""


def in_layout(tensor: Tensor, layout: str) -> Tensor:
    """`tensor` if it is dense in `layout`, or else a copy that is."""
    if layout != CHANNELS_LAST:
        dense = tensor.is_contiguous()
    elif form := CHANNELS_LAST_FORMATS.get(tensor.dim()):  # far quicker than making a view
        dense = tensor.is_contiguous(memory_format=form)
    else:
        dense = tensor.movedim(1, -1).is_contiguous()
    if dense:
        return tensor
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, layout)).copy_(tensor)
