"""Pick a call's kernel: verify and time the candidates that can take it, and remember the best."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...tuning import cache as stored
from ...tuning.gpu import finalists
from ..call import Call, Runner, UnsupportedError
from . import compiler
from .kernels import Kernel, candidates
from .runner import load, runner


@dataclass(frozen=True)
class Tuned:
    kernel: Kernel
    seconds: float
    torch_seconds: float


def select_runner(call: Call) -> Runner:
    runners = _runners(call)
    # A timing cannot be taken during a graph capture, and must not decide in deterministic mode.
    if call.deterministic or torch.cuda.is_current_stream_capturing():
        tuned = _stored(call)
        return runners[tuned.kernel] if tuned and tuned.kernel in runners else next(iter(runners.values()))
    return runners[_best_of(call, runners).kernel]


def tuned_for(call: Call) -> Tuned:
    return _best_of(call, _runners(call))


def _best_of(call: Call, runners: dict[Kernel, Runner]) -> Tuned:
    tuned = _stored(call)
    if tuned is None or tuned.kernel not in runners:
        seconds, torch_seconds = finalists(call, runners.items())
        best = min(seconds, key=seconds.__getitem__)
        tuned = Tuned(best, seconds[best], torch_seconds)
        if _uses_stored(call):
            stored.store(_path(call), call, tuned)
    return tuned


def _runners(call: Call) -> dict[Kernel, Runner]:
    major, minor = torch.cuda.get_device_capability(call.device)
    kernels, capability = candidates(call.problem.dtype), 10 * major + minor
    compiler.compile_all(kernels, capability)
    runners = {}
    for kernel in kernels[:-1]:
        with contextlib.suppress(UnsupportedError):
            runners[kernel] = runner(call, load(kernel, capability))
    # the last kernel takes the most calls, so its refusal is the one to raise
    return runners | {kernels[-1]: runner(call, load(kernels[-1], capability))}


def parse(content: dict[str, Any]) -> Tuned:
    return Tuned(Kernel(**content["kernel"]), float(content["seconds"]), float(content["torch_seconds"]))


def _uses_stored(call: Call) -> bool:
    return not call.deterministic and (call.benchmark or not stored.is_ignored(call))


def _stored(call: Call) -> Tuned | None:
    return stored.load(_path(call), parse) if _uses_stored(call) else None


def _path(call: Call) -> Path:
    sources = stored.digest("".join(map(compiler.source, candidates(call.problem.dtype))))
    return stored.path_of(call, f"{torch.cuda.get_device_name(call.device)}-cutlass-{sources}")
