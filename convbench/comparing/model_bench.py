"""One model run in several ways, interleaved. Each has a process of its own, so that a crash costs only that way."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import convkit
from convtrack import locks
from convtrack.errors import TrackError
from convtrack.measure.client import NotMeasuredError
from convtrack.measure.interleave import interleave
from convtrack.measure.side import Side, Version
from convtrack.measure.suite import Suite
from convtrack.series import Outcome

from ..models import ways
from ..models.user_model import Request
from ..tracking.extension import EXTENSION
from . import interpreters
from .bench import Cell, surely_faster

SECONDS = 10.0
_LEAST_ROUNDS, _MAX_ROUNDS = 8, 200
_PAUSE = 0.005  # for the threads of the last turn to stop spinning
_WRONG = 0.1  # rounding stays far below this, also through a deep model in half precision


@dataclass
class Row(Cell):
    """The result of one way to run the model.

    `error` is its difference from eager torch, unless the model is random.
    """

    code: str = ""
    first_call: float | None = None
    peak_bytes: int | None = None


def measure(request: Request, seconds: float, say: Callable[[str], None]) -> dict[str, Row]:
    """Times the model in each way. Raises TrackError if not even eager torch runs it."""
    build = interpreters.Interpreter.current().build(interpreters.MODELS, request.threads, request.as_environ())
    build = replace(build, path=Path(convkit.__file__).parents[1])
    rows = {name: Row("ok", code=code) for name, code in ways.codes(request.backward).items()}
    with locks.scratch() as folder, contextlib.ExitStack() as stack:
        cases = {case.params: case for case in Suite(build, EXTENSION, folder).cases}
        sides = {name: stack.enter_context(contextlib.closing(Side(Version(build, folder)))) for name in rows}
        for name, side in sides.items():
            say(f"Preparing {name}")
            side.open(cases[(repr(name),)], 0)
            if side.error and name == ways.EAGER:
                raise TrackError(interpreters.why_not(side.error))

        def turn(side: Side) -> Callable[[], float]:
            def sample() -> float:
                time.sleep(_PAUSE)
                with contextlib.suppress(NotMeasuredError):
                    return math.nan if side.error else side.sample()
                return math.nan

            return sample

        samples = interleave(list(map(turn, sides.values())), _MAX_ROUNDS, seconds, _LEAST_ROUNDS)
        for row, side, taken in zip(rows.values(), sides.values(), samples, strict=True):
            _fill(row, side, taken)
            side.end_process()
    return rows


def _fill(row: Row, side: Side, samples: list[float]) -> None:
    if (facts := side.facts()) is None:
        assert side.error
        row.status, row.detail = Outcome.FAILED.value, interpreters.cause(side.error)
        return
    difference, randomness = facts["difference"], facts["randomness"]
    row.first_call, row.peak_bytes = facts["first_call"], facts["peak_bytes"]
    if difference > max(_WRONG, 2 * randomness):
        row.status, row.detail = Outcome.WRONG.value, f"it differs from eager torch by {difference:.2g}"
    elif randomness > difference / 2 > 1e-3:
        row.samples, row.detail = samples, "it draws other random numbers than eager torch, so it cannot be compared"
    else:
        row.samples, row.error = samples, difference


def best(rows: dict[str, Row]) -> str:
    """The simplest way that the fastest does not surely beat."""
    timed = {name: row for name, row in rows.items() if row.samples}
    fastest = min(timed.values(), key=lambda row: row.seconds or 0, default=Row(""))
    return next((name for name, row in timed.items() if not surely_faster(fastest.samples, row.samples)), ways.EAGER)
