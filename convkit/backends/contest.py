"""Check and time the candidates for a GPU call, against torch."""

from collections.abc import Iterable
from statistics import median
from time import monotonic
from typing import TypeVar

import torch
import torch.nn.functional as F

from ..measure import accuracy, timers
from ..measure.inputs import Inputs, make_gradient, make_inputs
from ..measure.references import bind
from ..problem import CHANNELS_LAST, dense_strides, seen_layout
from . import aten
from .call import Call, Runner, UnsupportedError

Name = TypeVar("Name")

_TIMING_SECONDS = 2.0
_CHECKS = 3
_FINALISTS = 3


def finalists(call: Call, candidates: Iterable[tuple[Name, Runner]]) -> tuple[dict[Name, float], float]:
    """The device time of the fastest right candidates, and torch's, taken in turns.

    On random tensors of its own: the caller's may be all zeros, or hold a NaN.
    """
    with torch.cuda.device(call.device), torch.no_grad(), torch.autocast("cuda", enabled=False):
        inputs = _inputs(call)
        rotated = timers.rotation(inputs)
        torchs = _torchs_weight_gradient(call) if call.weight_gradient else bind(F, call.problem)
        expected = torchs(*inputs)

        deadline = monotonic() + _TIMING_SECONDS
        best: list[tuple[float, Name, timers.Sampler]] = []
        for name, run in candidates:
            if is_right(run, inputs, expected):
                sampler: timers.Sampler = timers.GraphSampler(run, rotated)
                best = sorted([*best, (sampler(), name, sampler)], key=lambda entry: entry[0])[:_FINALISTS]
            if best and monotonic() > deadline:
                break
        if not best:
            raise UnsupportedError("none of its kernels gave the right answer while tuning")

        samplers: list[timers.Sampler] = [timers.GraphSampler(torchs, rotated), *(entry[2] for entry in best)]
        torch_seconds, *seconds = map(median, timers.in_turns(samplers, 8, seconds=0.5, least=2))
    return {name: time for (_, name, _), time in zip(best, seconds, strict=True)}, torch_seconds


def _inputs(call: Call) -> Inputs:
    x, w, bias = make_inputs(call.problem, call.device)
    x = _laid_out(x, call.x_layout or CHANNELS_LAST, call.problem.layout)
    if call.weight_gradient:
        return Inputs(x, make_gradient(call.problem, call.device), bias)
    return Inputs(x, _laid_out(w, call.w_layout or CHANNELS_LAST, call.problem.layout), bias)


def _laid_out(tensor: torch.Tensor, wanted: str, present: str) -> torch.Tensor:
    """One that is dense in both layouts keeps its strides: torch would take the others for a wish to change layout."""
    if seen_layout(tensor.shape, present) == wanted:
        return tensor
    return tensor.as_strided(tensor.shape, dense_strides(tensor.shape, wanted))  # random, so as good as a copy


def _torchs_weight_gradient(call: Call) -> Runner:
    p = call.problem
    w = torch.empty_strided(*call.result, dtype=getattr(torch, p.dtype), device=call.device)
    return lambda x, dy, db: aten.torchs_gradients(p, dy, x, w, (False, True, p.bias))[1]


def is_right(run: Runner, inputs: Inputs, expected: torch.Tensor) -> bool:
    """Close to torch's result, and the same every time: a race shows as a result that moves."""
    first = run(*inputs)
    right = accuracy.agree(first, expected)
    for _ in range(_CHECKS):
        again = run(*inputs)
        right = right and torch.equal(first, again)
        again.fill_(torch.nan)  # the next result gets this memory, and must write all of it
    first.fill_(torch.nan)
    return right
