"""Seeded random tensors for a problem."""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..problem import Problem, Shape, dense_strides


class Inputs(NamedTuple):
    x: Tensor
    w: Tensor
    bias: Tensor | None


def make_inputs(problem: Problem, device: torch.device | str, seed: int = 0) -> Inputs:
    """Input and weight in the problem's layout, scaled so that the result has a variance near 1."""
    generator = torch.Generator(device).manual_seed(seed)

    def random(shape: Shape, strides: Shape, deviation: float) -> Tensor:
        values = torch.empty(prod(shape), dtype=getattr(torch, problem.dtype), device=device)
        return values.normal_(0, deviation, generator=generator).as_strided(shape, strides)

    return Inputs(
        random(problem.x, dense_strides(problem.x, problem.layout), 1),
        random(problem.w, dense_strides(problem.w, problem.layout), prod(problem.w[1:]) ** -0.5),
        random(problem.w[:1], (1,), 1) if problem.bias else None,
    )
