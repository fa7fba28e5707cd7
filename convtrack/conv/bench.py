"""Several backends on one case: their times taken in turns, their errors, and who wins."""

import importlib
import math
import os
import sys
from dataclasses import asdict, dataclass, field
from statistics import median, quantiles
from typing import Any

import torch
import torch.nn.functional as F

import convkit
import convkit.problem
from convkit import dispatch
from convkit.backends import BACKENDS, UnsupportedError, aten
from convkit.describe import call_of
from convkit.tuning import cpu as cpu_tuning

from ..analysis.verdicts import LEAST_PAIRS, judge
from ..measure.check import THRESHOLD
from ..repository import TrackError
from . import accuracy, memory, timers
from .errors import TooLargeError, WrongResultError
from .inputs import Inputs, make_gradient, make_inputs
from .problem import Problem
from .references import Convolution, bind, bind_function, with_backward
from .workloads import Workload

SECONDS = 0.3
TIE = "tie"
_MOST_TURNS = 30
_MOST_ROUNDS, _WORTH_MORE_TIME = 3, 1.1  # for a tie between times this far apart


@dataclass
class Cell:
    """One backend on one case. A wrong answer has no time."""

    status: str  # "ok", "unsupported", "wrong" or "failed"
    detail: str = ""
    error: float | None = None  # against fp64, as a share of the largest value
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float | None:
        return median(self.samples) if self.samples else None

    @property
    def spread(self) -> float | None:
        """Half the interquartile range, as a share of the median."""
        if len(self.samples) < 2:
            return None
        low, middle, high = quantiles(self.samples, method="inclusive")
        return (high - low) / 2 / middle


@dataclass
class Row:
    case: Workload
    cells: dict[str, Cell] = field(default_factory=dict)
    torch_picks: str = ""
    refused: str = ""  # why nothing was run

    @property
    def winner(self) -> str:
        """A tie, unless the fastest surely beats the next: in every sample, or by `check`'s own test."""
        timed = sorted(
            (name for name, cell in self.cells.items() if cell.samples), key=lambda n: self.cells[n].seconds or 0
        )
        if len(timed) < 2:
            return timed[0] if timed else ""
        first, second = (self.cells[name].samples for name in timed[:2])
        ratios = [math.log(b / a) for a, b in zip(first, second, strict=True)]
        apart = max(first) * (1 + THRESHOLD) < min(second)  # however wide the spread
        return timed[0] if apart or judge("", ratios, THRESHOLD, 1).status == "slower" else TIE


class Contender:
    """One of our backends, "auto", "torch", or `module:function` with the signature of torch's function."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name = name
        self._function = _imported(name) if ":" in name else None
        if not self._function and name not in ("auto", "torch", *BACKENDS):
            raise TrackError(f"unknown backend {name}: choose auto, torch, {', '.join(BACKENDS)} or module:function")
        if name in BACKENDS and (reason := BACKENDS[name].missing(device)):
            raise TrackError(f"the {name} backend is not available: {reason}")
        if name == "triton" and device.type == "cpu":
            raise TrackError("Triton's interpreter is for tests, and is never timed")

    def bind(self, p: Problem, gradient: torch.Tensor | None) -> Convolution:
        if self._function:
            run = bind_function(self._function, p)
        else:
            run = bind(F, p) if self.name == "torch" else bind(convkit, p, backend=self.name)
        return run if gradient is None else with_backward(run, gradient)


def _imported(name: str) -> Any:
    module, _, path = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found: Any = importlib.import_module(module)
        for attribute in path.split("."):
            found = getattr(found, attribute)
    except Exception as error:  # whatever the user's module raises
        raise TrackError(f"{name} cannot be imported: {_summary(error)}") from None
    if not callable(found):
        raise TrackError(f"{name} is not a function")
    return found


def library_problem(p: Problem) -> convkit.problem.Problem:
    """The library's own description of the same convolution."""
    return convkit.problem.Problem(**asdict(p))


def prepare(p: Problem, device: torch.device, backward: bool, tune: bool) -> tuple[Inputs, torch.Tensor | None]:
    """The inputs of a case, and its result's gradient. Raises TooLargeError before it allocates anything."""
    if not p.x[0]:
        raise UnsupportedError("its batch is empty, so there is nothing to time")
    memory.require_room(p, device, backward, unfolds=device.type == "cpu")
    inputs = make_inputs(p, device)
    if tune and device.type == "cpu":
        cpu_tuning.tune(call_of(library_problem(p), *inputs), inputs)
        dispatch.forget()
    return inputs, make_gradient(p, device) if backward else None


def measure(
    case: Workload, contenders: list[Contender], device: torch.device, backward: bool, tune: bool, seconds: float
) -> Row:
    p, row = case.problem, Row(case)
    try:
        inputs, gradient = prepare(p, device, backward, tune)
        torchs = Contender("torch", device).bind(p, gradient)
        expected, exact = _each(torchs(*inputs)), _each(torchs(*accuracy.in_float64(inputs)))
    except (TooLargeError, RuntimeError) as error:
        return Row(case, refused=str(error).partition("\n")[0])
    row.torch_picks = _picked(p, inputs)
    rotated = timers.rotation(inputs) if device.type == "cuda" else []

    samplers: dict[str, timers.Sampler] = {}
    for contender in contenders:
        run = contender.bind(p, gradient)
        row.cells[contender.name] = cell = Cell("ok")
        try:
            # A kernel under test may write to its arguments, which the others must not pay for.
            own = Inputs(*(t if t is None else t.clone() for t in inputs)) if ":" in contender.name else inputs  # type: ignore[arg-type]
            found, warm = timers.first_call(run, own)
            _check(cell, _each(found), expected, exact)
            del found
            sampler = timers.GraphSampler(run, rotated) if rotated else timers.calibrated_wall_sampler(run, own, warm)
            samplers[contender.name] = sampler
        except Exception as error:
            known = {UnsupportedError: "unsupported", WrongResultError: "wrong"}.get(type(error))
            cell.status, cell.detail = known or "failed", str(error) if known else _summary(error)
    for _ in range(_MOST_ROUNDS):
        taken = timers.in_turns(list(samplers.values()), _MOST_TURNS, seconds, least=LEAST_PAIRS + 1)
        for name, samples in zip(samplers, taken, strict=True):
            row.cells[name].samples += samples
        times = sorted(cell.seconds for cell in row.cells.values() if cell.seconds)
        if row.winner != TIE or times[1] < times[0] * _WORTH_MORE_TIME:
            break
    return row


def _each(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _check(cell: Cell, found: tuple[Any, ...], expected: tuple[Any, ...], exact: tuple[Any, ...]) -> None:
    for name, y, torchs in zip(accuracy.STEP_NAMES, found, expected, strict=False):
        accuracy.require_alike(name, y, torchs)
    errors = list(map(accuracy.error, found, exact))
    cell.error = max(errors) if all(map(math.isfinite, errors)) else None
    for name, y, torchs, truth in zip(accuracy.STEP_NAMES, found, expected, exact, strict=False):
        if not accuracy.agree(y, truth):  # another order of an fp32 sum can be several times further off
            accuracy.compare(name, y, torchs, truth)


def _picked(p: Problem, inputs: Inputs) -> str:
    name = aten.torchs_choice(library_problem(p), *inputs).name.lower()
    return next((ours for ours in ("mkldnn", "cudnn") if name.startswith(ours)), "thnn" if "slow" in name else name)


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
