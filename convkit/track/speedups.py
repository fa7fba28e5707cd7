"""The Triton kernels against torch on this GPU: both sides get the same tensors, may tune, and take turns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import median
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F

import convkit

from ..measure import timers, workloads
from ..measure.accuracy import verify
from ..measure.inputs import make_inputs
from ..measure.references import Convolution, bind
from ..problem import CHANNELS_LAST, Problem

_LOOP_CALLS = 100


@dataclass(frozen=True)
class Row:
    """A suite with some fields changed, and the geometric mean and worst case that it should reach."""

    suite: str
    changes: dict[str, Any] = field(default_factory=dict)
    target: float | None = None
    worst_target: float | None = None
    wall: bool = False

    def cases(self) -> list[workloads.Workload]:
        return [replace(case, problem=replace(case.problem, **self.changes)) for case in workloads.load(self.suite)]


ROWS = {
    "models": Row("gpu_models", {}, 2.0, 0.9),
    "models-channels-last": Row("gpu_models", {"layout": CHANNELS_LAST}, 2.6, 1.0),
    "models-channels-last-no-bias": Row("gpu_models", {"layout": CHANNELS_LAST, "bias": False}, 1.8, 0.9),
    "large-bias": Row("gpu_large", {"bias": True}, 1.4, 1.0),
    "large": Row("gpu_large", {}, 1.0, 0.85),
    "models-wall": Row("gpu_models", {}, 1.3, wall=True),
}


@contextmanager
def tuning(on: bool) -> Iterator[None]:
    """Both torch and convkit tune, or else neither does and stored tuning is ignored."""
    before = torch.backends.cudnn.benchmark, os.environ.get("CONVKIT_TUNING", "on")
    torch.backends.cudnn.benchmark, os.environ["CONVKIT_TUNING"] = on, "off"
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark, os.environ["CONVKIT_TUNING"] = before


def measure(problem: Problem, wall: bool, inductor: bool) -> dict[str, float]:
    """Seconds a call for each side, and the seconds that our first, tuning call took."""
    inputs = make_inputs(problem, "cuda")
    rotated = timers.rotation(inputs)
    torchs, ours = bind(F, problem), bind(convkit, problem, backend="triton")
    sides = {"torch": torchs, "tuned": ours, "untuned": ours, "auto": bind(convkit, problem)}
    if inductor:
        torch.compiler.reset()
        sides["inductor"] = torch.compile(torchs, mode="max-autotune-no-cudagraphs", dynamic=False)
    with tuning(True):
        expected = torchs(*inputs)
        start = perf_counter()
        ours(*inputs)
        first_call = perf_counter() - start

    def sampler(convolution: Convolution, tuned: bool) -> timers.Sampler:
        with tuning(tuned):
            verify(problem, inputs, convolution(*inputs), expected)
            if not wall:
                return timers.GraphSampler(convolution, rotated)
        return tuning(tuned)(timers.wall_sampler(convolution, inputs, _LOOP_CALLS))

    samples = timers.in_turns([sampler(side, name != "untuned") for name, side in sides.items()], 10)
    return dict(zip(sides, map(median, samples), strict=True)) | {"first_call": first_call}
