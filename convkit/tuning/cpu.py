"""Time a call on MKLDNN, on THNN and as torch would run it, and keep the outcome."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..backends import mkldnn, thnn, torch_faults
from ..backends.call import Call, UnsupportedError
from ..calibration.cpu import processor
from . import cache, timing
from .timing import Inputs

_SECONDS = 0.5
_MARGIN = 0.97  # a smaller gain over torch may be noise
CALL_SECONDS = 12e-6  # what it costs a call to go to one of our backends, and not straight to torch


@dataclass(frozen=True)
class Tuned:
    seconds: dict[str, float]  # of "torch", and of each backend that gave the right answer

    @property
    def winner(self) -> str:
        best = min(self.seconds, key=self.seconds.__getitem__)
        return best if self.seconds[best] + CALL_SECONDS < self.seconds["torch"] * _MARGIN else "torch"


def load(call: Call) -> Tuned | None:
    return None if cache.is_ignored(call) else cache.load(_path(call), parse)


def tune(call: Call, inputs: Inputs) -> Tuned:
    if fault := torch_faults.find(call.problem, call.device, backward=False):
        raise UnsupportedError(f"torch cannot be timed, since {fault}")
    sides = {"torch": timing.torch_runner(call)}
    expected = sides["torch"](*inputs)
    for name, backend in (("mkldnn", mkldnn), ("thnn", thnn)):
        with contextlib.suppress(UnsupportedError):
            if not backend.missing(call.device):
                sides[name] = backend.prepare(call)
    right = [name for name, run in sides.items() if timing.agrees(run(*inputs), expected)]
    samplers = [timing.wall_sampler(sides[name], inputs) for name in right]
    tuned = Tuned(dict(zip(right, timing.interleaved_medians(samplers, 30, _SECONDS, least=4), strict=True)))
    cache.store(_path(call), call, tuned)
    return tuned


def parse(content: dict[str, Any]) -> Tuned:
    seconds = {name: float(value) for name, value in content["seconds"].items()}
    if not {"torch"} <= seconds.keys() <= {"torch", "mkldnn", "thnn"}:
        raise ValueError("it names other backends")
    return Tuned(seconds)


def _path(call: Call) -> Path:
    return cache.path_of(call, f"{processor()}-{torch.get_num_threads()}threads-torch{torch.__version__}")
