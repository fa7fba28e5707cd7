"""Check and time the candidates for a GPU call, against torch."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod
from time import monotonic
from typing import TypeVar

import torch

from ..backends import aten
from ..backends.call import Call, Runner, UnsupportedError
from ..problem import CHANNELS_LAST, Shape, dense_strides, seen_layout
from . import timing
from .timing import Inputs

Name = TypeVar("Name")

_TIMING_SECONDS = 2.0
_CHECKS = 3
_FINALISTS = 3

_lock = threading.Lock()


class Trial:
    """Tensors on which to check and time the candidates for one call. Use it without gradients and autocast.

    They are random: the caller's may be all zeros, or hold a NaN.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        self.inputs = _inputs(call)
        self.rotated = timing.rotation(self.inputs)
        self.torchs = _torchs_runner(call)
        self._graphs = timing.Graphs(self.rotated)

    def sampler(self, run: Runner) -> timing.Sampler:
        return self._graphs.sampler(run)

    def right_ones(self, candidates: Iterable[tuple[Name, Runner]], bare: bool) -> Iterator[tuple[Name, Runner]]:
        """Yields the candidates that give the right result.

        A `bare` convolution is compared with torch's. Candidates that also run steps are compared with the first
        candidate.
        """
        expected = self.torchs(*self.inputs) if bare else None
        for name, run in candidates:
            expected = run(*self.inputs) if expected is None else expected
            if is_right(run, self.inputs, expected, self.call.tf32):
                yield name, run

    def finalists(
        self, candidates: Iterable[tuple[Name, Runner]], bare: bool = True
    ) -> tuple[dict[Name, float], float]:
        """Returns the device times of the fastest correct candidates and of torch's convolution, timed interleaved."""
        deadline = monotonic() + _TIMING_SECONDS
        best: list[tuple[float, Name, timing.Sampler]] = []
        for name, run in self.right_ones(candidates, bare):
            sampler = self.sampler(run)
            best = sorted([*best, (sampler(), name, sampler)], key=lambda entry: entry[0])[:_FINALISTS]
            if monotonic() > deadline:
                break
        if not best:
            raise UnsupportedError("none of its kernels gave the right answer while tuning")
        samplers = [self.sampler(self.torchs), *(entry[2] for entry in best)]
        torch_seconds, *seconds = timing.interleaved_medians(samplers, 8, seconds=0.5, least=2)
        return {name: time for (_, name, _), time in zip(best, seconds, strict=True)}, torch_seconds


@contextmanager
def trial(call: Call) -> Iterator[Trial]:
    """One thread at a time has a trial. Another's would disturb its timings, and break its captures of CUDA graphs."""
    with _lock, torch.cuda.device(call.device), torch.no_grad(), torch.autocast("cuda", enabled=False):
        yield Trial(call)


def release_memory() -> None:
    """Gives back the pools of finished trials' graphs, at a moment when no other trial is capturing one."""
    with _lock:
        torch.cuda.empty_cache()


def finalists(call: Call, candidates: Iterable[tuple[Name, Runner]]) -> tuple[dict[Name, float], float]:
    with trial(call) as t:
        return t.finalists(candidates)


def _inputs(call: Call) -> Inputs:
    """Seeded random arguments in the call's layouts, scaled so that the result stays within half precision."""
    p, generator = call.problem, torch.Generator(call.device).manual_seed(0)

    def random(shape: Shape, deviation: float, layout: str | None) -> torch.Tensor:
        # A tensor that is dense in both layouts has the result's strides: torch takes others for a change of layout.
        layout = layout or CHANNELS_LAST
        strides = dense_strides(shape, p.layout if seen_layout(shape, p.layout) == layout else layout)
        values = torch.empty(prod(shape), dtype=getattr(torch, p.dtype), device=call.device)
        return values.normal_(0, deviation, generator=generator).as_strided(shape, strides)

    x = random(p.x, 1, call.x_layout)
    bias = x.new_empty(p.y[1]).normal_(generator=generator) if p.bias else None
    if call.weight_gradient:
        return x, random(p.y, (prod(p.y) // p.y[1]) ** -0.25, p.layout), bias
    return x, random(p.w, (p.flops / 2 / prod(p.y)) ** -0.5, call.w_layout), bias


def _torchs_runner(call: Call) -> Runner:
    if not call.weight_gradient:
        return timing.torch_runner(call)
    p = call.problem
    w = torch.empty_strided(*call.result, dtype=getattr(torch, p.dtype), device=call.device)
    return lambda x, dy, db: aten.torchs_gradients(p, dy, x, w, (False, True, db is not None))[1]


def is_right(run: Runner, inputs: Inputs, expected: torch.Tensor, tf32: bool = False) -> bool:
    """Whether the result is close to torch's, and the same every time: a race shows as a result that moves."""
    first = run(*inputs)
    right = timing.agrees(first, expected, tf32)
    for _ in range(_CHECKS):
        again = run(*inputs)
        right = right and torch.equal(first, again)
        again.fill_(torch.nan)  # the next result gets this memory, and must write all of it
    first.fill_(torch.nan)
    return right
