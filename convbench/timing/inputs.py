"""Seeded random tensors for a problem."""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..workloads.problem import Problem, Shape, dense_strides


class Inputs(NamedTuple):
    x: Tensor
    w: Tensor
    bias: Tensor | None

    def clone(self) -> "Inputs":
        return Inputs(self.x.clone(), self.w.clone(), None if self.bias is None else self.bias.clone())


def make_inputs(problem: Problem, device: torch.device | str, seed: int = 0) -> Inputs:
    """Input and weight in the problem's layout, scaled so that the result has a variance near 1."""
    generator = torch.Generator(device).manual_seed(seed)
    terms = problem.flops / 2 / prod(problem.y) if problem.x[0] else 1
    return Inputs(
        _random(problem, problem.x, 1, generator),
        _random(problem, problem.w, terms**-0.5, generator),
        _random(problem, problem.y[1:2], 1, generator) if problem.bias else None,
    )


def make_gradient(problem: Problem, device: torch.device | str, seed: int = 0) -> Tensor:
    """A gradient of the result, scaled so that those of weight and bias stay within half precision."""
    pixels = max(1, prod(problem.y) // problem.y[1])
    return _random(problem, problem.y, pixels**-0.25, torch.Generator(device).manual_seed(seed + 1))


def _random(problem: Problem, shape: Shape, deviation: float, generator: torch.Generator) -> Tensor:
    values = torch.empty(prod(shape), dtype=getattr(torch, problem.dtype), device=generator.device)
    strides = dense_strides(shape, problem.layout) if len(shape) > 1 else (1,)
    return values.normal_(0, deviation, generator=generator).as_strided(shape, strides)
