"""Fits the CPU's model to stored timings, and checks it on the families that a fit was not shown."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from convkit.backends import cpu_choice
from convkit.calibration.cpu import FORWARD, PASSES, Model, features, forest_name, nominal_seconds
from convkit.tuning.cpu import CALL_SECONDS
from convtrack.errors import TrackError

from . import boosting, cpu_timings
from .cpu_layers import RANDOM
from .cpu_outcomes import Outcome, figures
from .cpu_timings import Timing

_TORCHS_TIME = boosting.Settings(trees=25, depth=4, rate=0.3, outlier=1)
_BACKENDS_SHARE = boosting.Settings(trees=150, depth=5, rate=0.18, least_samples=3, outlier=0.6)
_LEAST_TIMINGS = 60  # for a forest, and for a dtype
_LOG_SHARE_RANGE = -1.4, 0.8  # beyond it the choice is plain, and the trees need not be exact
_FOLDS = 3


def fit(timings: Path) -> dict[str, Any]:
    model = _fitted(cpu_timings.read(timings), timings)
    forests = {name: asdict(forest) for name, forest in model.forests.items()}
    return {"processors": model.processors, "threads": model.threads, "dtypes": model.dtypes, **forests}


def check(timings: Path) -> list[dict[str, Any]]:
    """Cross-validates the fit: each third of the model families is judged by a fit to the other two thirds."""
    stored = cpu_timings.read(timings)
    outcomes: list[Outcome] = []
    for fold in range(_FOLDS):
        model = _fitted([timing for timing in stored if _fold(timing) != fold], timings)
        outcomes += [outcome for timing in stored if _fold(timing) == fold for outcome in _outcomes(model, timing)]
    return figures(outcomes)


def _fold(timing: Timing) -> int:
    p = timing.problem
    return zlib.crc32(f"fold {(p.x, p.w) if timing.family == RANDOM else timing.family}".encode()) % _FOLDS


def _fitted(timings: Sequence[Timing], source: Path) -> Model:
    forests = {}
    for which in PASSES:
        for side in ("torch", "mkldnn", "thnn"):
            timed = [timing for timing in timings if side in timing.seconds.get(which, ())]
            if len(timed) >= _LEAST_TIMINGS:
                samples = [features(timing.problem, timing.threads) for timing in timed]
                targets = [_target(timing, which, side) for timing in timed]
                settings = _TORCHS_TIME if side == "torch" else _BACKENDS_SHARE
                settings = replace(settings, trees=min(settings.trees, 20 + len(timed) // 10))
                forests[forest_name(which, side)] = boosting.fit(samples, targets, settings=settings)
    if forest_name(FORWARD, "thnn") not in forests:
        raise TrackError(f"{source} has too few timings to fit: collect for more --seconds, on an idle machine")
    dtypes = [timing.problem.dtype for timing in timings]
    usual = sorted(dtype for dtype in set(dtypes) if dtypes.count(dtype) >= _LEAST_TIMINGS)
    threads = max(timing.threads for timing in timings)
    return Model(sorted({timing.processor for timing in timings}), threads, usual, forests)


def _target(timing: Timing, which: str, side: str) -> float:
    seconds = timing.seconds[which]
    if side == "torch":
        return math.log(seconds["torch"] / nominal_seconds(timing.problem, timing.threads))
    least, most = _LOG_SHARE_RANGE
    return min(max(math.log(seconds[side] / seconds["torch"]), least), most)


def _outcomes(model: Model, timing: Timing) -> Iterator[Outcome]:
    """Yields the times that the model's choice would give: in inference, and in training if gradients were timed."""
    advisers = cpu_choice.Advisers([model], cpu_choice.MARGIN, "the fit")
    for passes, python_seconds in (((FORWARD,), CALL_SECONDS), (PASSES, cpu_choice.TRAINING_SECONDS)):
        if all(which in timing.seconds for which in passes):
            times = {which: timing.seconds[which] for which in passes}
            chosen = cpu_choice.by_model(advisers, timing.problem, timing.threads, timing.torchs, passes).backends
            torchs = sum(each["torch"] for each in times.values())
            best = min(torchs, sum(min(each.values()) for each in times.values()) + python_seconds)
            auto = sum(each.get(chosen.get(which, "torch"), each["torch"]) for which, each in times.items())
            auto += python_seconds if chosen else 0
            yield Outcome(timing.family, timing.problem, timing.threads, len(passes) > 1, torchs, best, auto)
