"""Several backends on one case: their times interleaved, their errors, and who wins."""

import math
from dataclasses import asdict, dataclass, field
from functools import partial
from statistics import median, quantiles
from typing import Any

import torch
import torch.nn.functional as F

import convkit
import convkit.problem
from convkit import dispatch
from convkit.backends import BACKENDS, UnsupportedError, aten, cpu_choice
from convkit.calibration.cpu import FORWARD, PASSES
from convkit.describe import call_of
from convkit.tuning import cpu as cpu_tuning
from convtrack.analysis.verdicts import LEAST_PAIRS, judge
from convtrack.errors import TrackError
from convtrack.series import plain_series
from convtrack.verdict import THRESHOLD, Status

from ..errors import TooLargeError, WrongResultError
from ..models.user_model import ModelError, imported, summary
from ..timing import accuracy
from ..timing.harness import Subject, Timed, race
from ..timing.inputs import Inputs
from ..timing.references import Convolution, bind, bind_function, fused_cudnn
from ..workloads import Workload
from ..workloads.catalog import FUSED
from ..workloads.problem import Problem

SECONDS = 0.3
TIE = "tie"
_ROUNDS = 30
_MAX_RACES, _WORTH_MORE_TIME = 3, 1.1  # a tie between times this far apart is timed again, up to this many races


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
    auto_picks: str = ""  # on a CPU
    auto_why: str = ""
    refused: str = ""  # why nothing was run
    baseline: str = ""  # the name of a backend that is shown but does not compete

    @property
    def timed(self) -> list[str]:
        """The backends that compete and have a time, the fastest first."""
        names = (name for name, cell in self.cells.items() if cell.samples and name != self.baseline)
        return sorted(names, key=lambda name: self.cells[name].seconds or 0)

    @property
    def winner(self) -> str:
        """The fastest backend, or a tie unless it surely beats the next."""
        if len(timed := self.timed) < 2:
            return timed[0] if timed else ""
        return timed[0] if surely_faster(*(self.cells[name].samples for name in timed[:2])) else TIE


def surely_faster(first: list[float], second: list[float]) -> bool:
    """Whether the first backend beats the second, given interleaved samples of both.

    It does if its slowest sample clearly beats the other's fastest, or if `check`'s own test says so.
    """
    ratios = [math.log(b / a) for a, b in zip(first, second, strict=True)]
    apart = max(first) * (1 + THRESHOLD) < min(second)
    return apart or judge(plain_series(""), ratios, THRESHOLD, family=1, looks=1).status is Status.SLOWER


class Contender:
    """One of our backends, "auto", "torch", fused cuDNN, or `module:function` with the signature of torch's."""

    def __init__(self, name: str, device: torch.device, competes: bool = True) -> None:
        self.name, self.competes = name, competes
        self._function = _imported(name) if ":" in name else None
        if not self._function and name not in (known := ("auto", "torch", *BACKENDS, FUSED)):
            raise TrackError(f"unknown backend {name}: choose {', '.join(known)} or module:function")
        if (backend := BACKENDS.get("cudnn" if name == FUSED else name)) and (reason := backend.missing(device)):
            raise TrackError(f"the {name} backend is not available: {reason}")
        if name == "triton" and device.type == "cpu":
            raise TrackError("Triton's interpreter is for tests, and is never timed")

    def bind(self, subject: Subject) -> Convolution:
        p = subject.problem
        if self.name == FUSED and (p.transposed or subject.gradient is not None):
            raise UnsupportedError(f"{FUSED} runs only a plain convolution, forward")
        if function := fused_cudnn if self.name == FUSED else self._function:
            return subject.step(bind_function(function, p))
        return subject.step(bind(F, p) if self.name == "torch" else bind(convkit, p, backend=self.name))


def _imported(name: str) -> Any:
    try:
        return imported(name)
    except ModelError as error:
        raise TrackError(str(error)) from None


def library_problem(p: Problem) -> convkit.problem.Problem:
    """The library's own description of the same convolution."""
    return convkit.problem.Problem(**asdict(p))


def subject_of(p: Problem, device: torch.device, backward: bool, tune: bool) -> Subject:
    """Makes the problem's tensors. With `tune`, a CPU's backends are tuned first. A GPU tunes in the first call."""
    if not p.x[0]:
        raise UnsupportedError("its batch is empty, so there is nothing to time")
    subject = Subject(p, device, backward, unfolds=device.type == "cpu")
    if tune and device.type == "cpu":
        cpu_tuning.tune(call_of(library_problem(p), *subject.inputs), subject.inputs)
        dispatch.forget()
    return subject


def measure(
    case: Workload, contenders: list[Contender], device: torch.device, backward: bool, tune: bool, seconds: float
) -> Row:
    row = Row(case, baseline=next((side.name for side in contenders if not side.competes), ""))
    try:
        subject = subject_of(case.problem, device, backward, tune)
        answers = [_each(subject.reference(*given)) for given in (subject.inputs, accuracy.in_float64(subject.inputs))]
    except (TooLargeError, RuntimeError) as error:
        return Row(case, refused=str(error).partition("\n")[0])
    row.torch_picks = _picked(case.problem, subject.inputs)
    if device.type == "cpu":
        row.auto_picks, row.auto_why = _autos_choice(case.problem, subject.inputs, backward)

    sides: dict[str, Timed] = {}
    for contender in contenders:
        row.cells[contender.name] = cell = Cell("ok")
        try:
            # A kernel under test may write to its arguments, which the others must not pay for.
            own = subject.inputs.clone() if ":" in contender.name else None
            right = [(y.relu(),) for y, *_ in answers] if contender.name == FUSED else answers
            sides[contender.name] = subject.prepare(contender.bind(subject), partial(_check, cell, *right), own)
        except Exception as error:
            known = {UnsupportedError: "unsupported", WrongResultError: "wrong"}.get(type(error))
            cell.status, cell.detail = known or "failed", str(error) if known else summary(error)
    for _ in range(_MAX_RACES):
        for name, samples in race(sides, _ROUNDS, seconds, least=LEAST_PAIRS + 1).items():
            row.cells[name].samples += samples
        times = [row.cells[name].seconds or 0 for name in row.timed]
        if row.winner != TIE or times[1] < times[0] * _WORTH_MORE_TIME:
            break
    return row


def _each(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _check(cell: Cell, expected: tuple[Any, ...], exact: tuple[Any, ...], result: Any) -> None:
    found = _each(result)
    for name, y, torchs in zip(accuracy.STEP_NAMES, found, expected, strict=False):
        accuracy.require_alike(name, y, torchs)
    errors = list(map(accuracy.error, found, exact))
    cell.error = max(errors) if all(map(math.isfinite, errors)) else None
    for name, y, torchs, truth in zip(accuracy.STEP_NAMES, found, expected, exact, strict=False):
        if not accuracy.agree(y, truth):  # another order of an fp32 sum can be several times further off
            accuracy.compare(name, y, torchs, truth)


def _autos_choice(p: Problem, inputs: Inputs, backward: bool) -> tuple[str, str]:
    """What runs the case under "auto" on a CPU, and why."""
    backends, why = cpu_choice.choose(call_of(library_problem(p), *inputs), PASSES if backward else [FORWARD])
    if backward and len({backends.get(which) for which in PASSES}) > 1:
        return ", ".join(f"{backends.get(which, 'torch')} ({which})" for which in PASSES), why
    return backends.get(FORWARD, "torch"), why


def _picked(p: Problem, inputs: Inputs) -> str:
    name = aten.torchs_choice(library_problem(p), *inputs).name.lower()
    return next((ours for ours in ("mkldnn", "cudnn") if name.startswith(ours)), "thnn" if "slow" in name else name)
