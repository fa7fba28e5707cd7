"""The operator for a run: a sequence of elementwise calls in inference, such as a norm, a scale and a ReLU.

Each call is described by a term. Most terms are steps. The others create or change the table of a `Normalize`, so that
a norm and all the scales and shifts after it become one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from ..steps import Chain, Step
from ..steps.normalization import MeasureAndNormalize, Moments, Normalize
from ..steps.pixel_norm import PixelNorm
from ..steps.prelu import Prelu
from ..steps.snake import Snake
from . import operators
from .library import define_traced
from .text import as_text, parse, write
from .with_torch import channels_last


@as_text
class Arithmetic(Enum):
    ADD = 1
    SUB = 2
    MUL = 3
    DIV = 4


@as_text
@dataclass(frozen=True)
class ByChannel:
    """Arithmetic with its operand, which has a number for each channel, or for each sample's channels."""

    arithmetic: Arithmetic
    per_sample: bool


@as_text
@dataclass(frozen=True)
class RunningNorm:
    """A batch norm in evaluation mode. Its operands are the weight, bias, mean and variance."""

    eps: float


@as_text
@dataclass(frozen=True)
class SnakeTerm:
    """A Snake activation. Its operands are the frequency and the gain."""

    divides: bool


@as_text
@dataclass(frozen=True)
class PixelNormTerm:
    """A norm over each pixel's channels. Its operands are the weight and bias, which `affine` adds as a `Normalize`."""

    norm: PixelNorm
    affine: bool


# `Moments` stands for a norm that measures the run's input. It comes first, and takes its own operands.
Term = Step | ByChannel | RunningNorm | SnakeTerm | PixelNormTerm


def chain_of(terms: Sequence[Term]) -> Chain:
    """Returns the steps that the terms become. If any term differs by sample, all steps with vectors do."""
    per_sample = any(term.by_sample if isinstance(term, Step) else getattr(term, "per_sample", False) for term in terms)
    steps: list[Step] = []
    for term in terms:
        if isinstance(term, SnakeTerm):
            steps.append(Snake(per_sample))
        elif isinstance(term, Prelu):
            steps.append(Prelu(per_sample))
        elif isinstance(term, PixelNormTerm):
            steps += [term.norm, Normalize(per_sample)] if term.affine else [term.norm]
        elif not isinstance(term, Moments | ByChannel | RunningNorm):
            steps.append(term)
        elif not _continues_table(term, steps[-1] if steps else None):
            steps.append(Normalize(per_sample))
    return Chain(tuple(steps))


def _continues_table(term: Term, last: Step | None) -> bool:
    return isinstance(term, ByChannel) and isinstance(last, Normalize)


def _run(x: Tensor, operands: list[Any], text: str) -> Tensor:
    """Returns the result in the type of `x`, channels-last."""
    terms: tuple[Term, ...] = parse(text)
    x, chain, given = channels_last(x), chain_of(terms), iter(operands)
    tensors: list[Tensor] = []
    tables: list[Any] = []  # each a tensor, or its vectors with None for those that change nothing
    parameters: list[Tensor] = []
    for index, term in enumerate(terms):
        if isinstance(term, Moments):
            shift, own = _operands_of_norm(term, given, x)
            tables.append(operators.elementwise(x, shift + own, write(Chain(statistics=term)))[0])
        elif isinstance(term, MeasureAndNormalize):
            tables, parameters = _operands_of_norm(term.moments, given, x)
        elif isinstance(term, RunningNorm):
            tables.append(Normalize.vectors_of([next(given) for _ in range(4)], term.eps))
        elif isinstance(term, SnakeTerm):
            frequency, gain = _vector(next(given), x), _vector(next(given), x)
            tables.append([frequency, gain.reciprocal() if term.divides else gain])
        elif isinstance(term, Prelu):
            tables.append([next(given).float().reshape(1, -1)])
        elif isinstance(term, PixelNormTerm):
            vectors = [None if each is None else each.float().reshape(1, -1) for each in (next(given), next(given))]
            tables += [[None, *vectors]] if term.affine else []
        elif isinstance(term, ByChannel):
            continues = index > 0 and _continues_table(term, chain_of(terms[:index]).steps[-1])
            tables.append(_changed(tables.pop() if continues else [None] * 3, term.arithmetic, _vector(next(given), x)))
        else:
            tensors += [channels_last(next(given)) for _ in range(term.tensors)]
    tables = [_table(each, x, chain.by_sample) for each in tables]
    return operators.elementwise(x, tensors + tables + parameters, write(chain))[0]


def _operands_of_norm(moments: Moments, given: Iterator[Tensor], x: Tensor) -> tuple[list[Any], list[Tensor]]:
    """Takes a norm's operands from `given`: a list with the table of its shift, if it has one, and its parameters."""
    shift = [_broadcast(next(given), x).expand(1, *x.shape[:2]).contiguous()] if moments.shifted else []
    return shift, moments.cast(next(given) for _ in range(moments.parameters))


def _broadcast(operand: Tensor, x: Tensor) -> Tensor:
    """An operand that broadcasts against `x`, as [samples or 1, channels or 1]."""
    return operand[(None,) * (x.dim() - operand.dim())].flatten(1)


def _vector(operand: Tensor, x: Tensor) -> Tensor:
    return _broadcast(operand, x).float()


def _changed(table: Any, arithmetic: Arithmetic, operand: Tensor) -> list[Any]:
    """Returns the mean, scale and shift of a `Normalize` that also does this arithmetic at its end."""
    mean, scale, shift = table[0], table[1], table[2]
    if arithmetic in (Arithmetic.MUL, Arithmetic.DIV):
        factor = operand if arithmetic is Arithmetic.MUL else operand.reciprocal()
        return [mean, factor if scale is None else scale * factor, None if shift is None else shift * factor]
    added = operand if arithmetic is Arithmetic.ADD else -operand
    if mean is None and scale is None:  # subtracted before any product, a large mean costs no accuracy
        return [-added, None, None]
    return [mean, scale, added if shift is None else shift + added]


def _table(vectors: Any, x: Tensor, per_sample: bool) -> Tensor:
    if isinstance(vectors, Tensor):
        return vectors
    shape = (x.size(0) if per_sample else 1, x.size(1))
    neutral = [
        torch.full(shape, float(index == 1), dtype=torch.float32, device=x.device) for index in range(len(vectors))
    ]
    return torch.stack([same if own is None else own.expand(shape) for own, same in zip(vectors, neutral, strict=True)])


run = define_traced("run(Tensor x, Tensor?[] operands, str terms) -> Tensor", _run)
