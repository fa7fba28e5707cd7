"""How `auto` did on a set of layers, as the rows of a table."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

from convkit.problem import Problem

from . import UNCALIBRATED
from .cpu_layers import RANDOM

_SHORT_SECONDS = 1e-3  # in a longer call, noise hides a few microseconds


@dataclass(frozen=True)
class Outcome:
    """The seconds of one call, or of one training step."""

    family: str
    problem: Problem
    threads: int
    is_training: bool
    torch: float
    best: float
    auto: float
    is_handed_on: bool = False  # whether `auto` left the call to torch, and was timed doing so
    # the time of the shipped models' choice, where that differs from the user's own calibration
    uncalibrated: float | None = None


def figures(outcomes: Iterable[Outcome]) -> list[dict[str, Any]]:
    """Summarizes the outcomes as table rows. A layer that was drawn several times counts once."""
    distinct = {(outcome.problem, outcome.threads, outcome.is_training): outcome for outcome in outcomes}
    groups = defaultdict(list)
    for outcome in distinct.values():
        groups[outcome.is_training, outcome.threads, outcome.family == RANDOM].append(outcome)
    return [
        {"call": "training" if is_training else "inference", "threads": threads}
        | {"layers of": "random shapes" if is_random else "unseen models"}
        | _summary(group)
        for (is_training, threads, is_random), group in sorted(groups.items())
    ]


def _summary(outcomes: list[Outcome]) -> dict[str, Any]:
    speedups = [each.torch / each.auto for each in outcomes]
    row = {
        "layers": len(outcomes),
        "best ÷ auto": geometric_mean(each.best / each.auto for each in outcomes),
        "torch ÷ auto": geometric_mean(speedups),
        "worst": min(speedups),
        "under 0.95": sum(speedup < 0.95 for speedup in speedups),
    }
    if any(each.uncalibrated for each in outcomes):
        row[UNCALIBRATED] = geometric_mean((each.uncalibrated or each.auto) / each.auto for each in outcomes)
    if short := [each for each in outcomes if each.is_handed_on and each.torch < _SHORT_SECONDS]:
        row["µs added"] = round(median(each.auto - each.torch for each in short) * 1e6)
    return row
