"""The steps of `convkit calibrate` for a GPU."""

import operator
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from time import monotonic
from typing import Any

import torch

from convkit.backends import triton
from convkit.backends.triton.config import Gpu
from convkit.backends.triton.families.family import Config, Verdict
from convkit.backends.triton.heuristics import against_torch, rule
from convkit.backends.triton.runtime.runner import gpu_of
from convkit.calibration import gpu as models
from convkit.calibration import store
from convtrack.errors import TrackError

from . import UNCALIBRATED, gpu_cases, gpu_collect, gpu_corrections, gpu_costs, gpu_timings
from .gpu_timings import Timing
from .layers import is_held_out

_FEWEST_TIMINGS, _SAVED_EVERY = 60, 50
_LEAST_SPEEDUP = 0.95  # of a family that counts as a winner, in three quarters of its calls


def collect(device: torch.device, folder: Path, seconds: float, update: Callable[[int, int], None]) -> Path:
    _require_kernels(device)
    path = folder / f"{store.name_of('', torch.cuda.get_device_name(device))}.jsonl.gz"
    timings = gpu_timings.read(path) if path.exists() else []
    cases = gpu_cases.draw(seed=len(timings))
    start = monotonic()
    try:
        for timing in gpu_collect.collect(cases, device, seconds):
            timings.append(timing)
            if len(timings) % _SAVED_EVERY == 0:
                gpu_timings.write(path, timings)
            update(round(monotonic() - start), round(seconds))
    finally:
        gpu_timings.write(path, timings)
    return path


def fit(timings: Path) -> dict[str, Any]:
    return _fit(gpu_timings.read(timings))


def check(timings: Path) -> list[dict[str, Any]]:
    """Cross-validates the fit on the held-out families, the only ones that are timed on every candidate.

    Each third of them is judged by a fit to all other timings.
    """
    stored, judged = gpu_timings.read(timings), []
    families = sorted({timing.case.family for timing in stored if is_held_out(timing.case.family)})
    for unseen in (families[start::3] for start in range(3)):
        model = models.parse(_fit([timing for timing in stored if timing.case.family not in unseen]))
        judged += [
            (timing, replace(timing.gpu, calibration=model)) for timing in stored if timing.case.family in unseen
        ]
    return _figures(judged)


def verify(device: torch.device, seconds: float) -> list[dict[str, Any]]:
    _require_kernels(device)
    gpu_of.cache_clear()  # the model may be new
    cases = (case for case in gpu_cases.draw(random.getrandbits(32), unseen=True) if is_held_out(case.family))
    timings = list(gpu_collect.collect(cases, device, seconds))
    *kinds, total = _figures((timing, timing.gpu) for timing in timings)
    if gains := list(_gains_over_shipped(timings)):
        total[UNCALIBRATED] = geometric_mean(gains)
    return [*kinds, total]


def _require_kernels(device: torch.device) -> None:
    if reason := triton.missing(device):
        raise TrackError(f"there is nothing to calibrate, since the triton backend cannot run: {reason}")


def _fit(timings: Sequence[Timing]) -> dict[str, Any]:
    if faulty := next((timing for timing in timings if timing.wrong), None):
        raise TrackError(
            f"no model is fitted, since the kernel {faulty.wrong[0]} gave a wrong result on this GPU. "
            f"Please report it, with this case: {faulty.case}"
        )
    if len(timings) < _FEWEST_TIMINGS:
        raise TrackError(
            f"{len(timings)} timed calls are too few to fit: it takes {_FEWEST_TIMINGS}. "
            "They are kept, so run `convkit calibrate` again, with more --seconds"
        )
    content = {"capability": timings[0].gpu.capability, "costs": gpu_costs.fit(timings), "winners": []}

    def as_fitted_so_far() -> Gpu:
        return replace(timings[0].gpu, calibration=models.parse(content))

    content["corrections"] = gpu_corrections.fit(timings, as_fitted_so_far())
    content["winners"] = _winners(timings, as_fitted_so_far())
    return content


def _winners(timings: Sequence[Timing], gpu: Gpu) -> list[str]:
    """The families that beat torch on the calls where their rule says that they do."""
    speedups: dict[str, list[float]] = {}
    for timing in timings:
        if timing.case.fusion or (config := _untuned(timing, gpu)) is None:
            continue
        for g, torchs in timing.torchs:
            if against_torch.by_rule(g, gpu, config) is Verdict.WINS:
                speedups.setdefault(config.name, []).append(torchs / timing.ours[config])
    return sorted(name for name, found in speedups.items() if sorted(found)[len(found) // 4] >= _LEAST_SPEEDUP)


def _untuned(timing: Timing, gpu: Gpu) -> Config | None:
    """The rule's choice among the configs that were timed."""
    timed = [config for config in rule.menu(timing.geometry, gpu) if config in timing.ours]
    return rule.fastest(timed, timing.geometry, gpu) if timed else None


def _speedups(timing: Timing, gpu: Gpu) -> list[float]:
    """The speed-up of `auto` over torch on each call in `timing.torchs`. A call with fused steps has none."""
    if timing.case.fusion or (config := _untuned(timing, gpu)) is None:
        return []
    ours = timing.ours[config]
    return [torchs / ours if against_torch.surely_beats_torch(g, gpu) else 1.0 for g, torchs in timing.torchs]


def _gains_over_shipped(timings: Iterable[Timing]) -> Iterator[float]:
    """Yields the speed-up that the user's own calibration gives `auto` on each call."""
    for timing in timings:
        uncalibrated = replace(timing.gpu, calibration=None)
        if timing.gpu.model is not uncalibrated.model:
            yield from map(operator.truediv, _speedups(timing, timing.gpu), _speedups(timing, uncalibrated))


def _figures(judged: Iterable[tuple[Timing, Gpu]]) -> list[dict[str, Any]]:
    tuned: dict[str, list[float]] = {}
    against: dict[str, list[float]] = {}
    for timing, gpu in judged:
        if (config := _untuned(timing, gpu)) is None:
            continue
        kind, ours = "fused" if timing.case.fusion else timing.case.direction, timing.ours[config]
        speedups = _speedups(timing, gpu)
        for row in (kind, "all"):
            tuned.setdefault(row, []).append(min(timing.ours.values()) / ours)
            against.setdefault(row, []).extend(speedups)
    if not tuned:
        raise TrackError("no call was timed: give more --seconds")
    rows = sorted(tuned, key=lambda row: (row == "all", row))
    return [{"calls": row, "layers": len(tuned[row])} | _columns(tuned[row], against[row]) for row in rows]


def _columns(tuned: list[float], against: list[float]) -> dict[str, Any]:
    columns = {"tuned ÷ untuned": geometric_mean(tuned), "worst": min(tuned), "under 0.8": sum(r < 0.8 for r in tuned)}
    return columns | ({"torch ÷ auto": geometric_mean(against), "auto's worst": min(against)} if against else {})
