"""What a backend is told about a call, and how it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..problem import CHANNELS_LAST, Problem, dense_strides

Runner = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class UnsupportedError(RuntimeError):
    """A named backend cannot run this call. The message says why."""


@dataclass(frozen=True)
class Call:
    """Everything about a call but the tensors' values and addresses.

    `problem.layout` is the layout of the result. The arguments have their own, or None for a
    view that is dense in neither.
    """

    problem: Problem
    device: torch.device
    x_layout: str | None
    w_layout: str | None
    tf32: bool = False
    benchmark: bool = False
    deterministic: bool = False
    traced: bool = False  # a tracer or dispatch mode is recording torch's operators


class Backend(Protocol):
    """The functions of a backend's module."""

    def missing(self, device: torch.device) -> str | None:
        """Why the backend cannot run on `device` at all, or None if it can."""

    def prepare(self, call: Call) -> Runner:
        """A function of input, weight and bias that runs `call`. Raises UnsupportedError."""


def in_layout(tensor: Tensor, layout: str) -> Tensor:
    """`tensor` if it is dense in `layout`, or else a copy that is."""
    if (tensor.movedim(1, -1) if layout == CHANNELS_LAST else tensor).is_contiguous():
        return tensor
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, layout)).copy_(tensor)
