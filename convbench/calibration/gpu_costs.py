"""Fits the constants of the kernels' estimates, by Gauss-Newton steps on their logarithms."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from math import isfinite
from typing import Any

import numpy as np

from convkit.backends.triton.heuristics import torch_estimate
from convkit.backends.triton.heuristics.estimate import Costs
from convkit.backends.triton.heuristics.torch_estimate import CudnnCosts
from convkit.calibration.gpu import GpuModel

from .gpu_timings import Timing

Array = np.ndarray[Any, np.dtype[np.float64]]
Constants = dict[str, dict[str, Any]]
Errors = Callable[[Timing, GpuModel], list[Array]]  # weighted relative errors, each under every set of constants

_STEPS = 8
_NUDGE = 1e-4  # of a logarithm, to find a slope
_LONGEST_STEP = 0.7
_OUTLIER = 0.08  # a larger error pulls no harder than this
_LEVEL_WEIGHT = 0.5  # an error that all configs of a call share changes no choice among them
_GUESS_WEIGHT = 0.07  # keeps a constant near its guess where the timings say little of it
_TORCH_QUANTILE = 0.3  # torch is quicker than its estimate in this share of calls


def fit(timings: Sequence[Timing]) -> Constants:
    """Fits the constants of each `Costs` class, to three digits.

    Ours are fitted first, since the estimate of torch's time uses our estimate of memory traffic.
    """
    kinds = list(_kinds(Costs))
    ours = _fit([kind for kind in kinds if not issubclass(kind, CudnnCosts)], {}, timings, _our_errors)
    return ours | _fit([kind for kind in kinds if issubclass(kind, CudnnCosts)], ours, timings, _torchs_errors)


def relevance(times: Array, estimates: Array) -> Array:
    """How much each config of a call matters to a choice, from 0 to 1: much if it is fast, or is expected to be."""
    return np.maximum(times.min() / times, estimates.min() / estimates)


def _fit(kinds: list[type[Costs]], known: Constants, timings: Sequence[Timing], errors_of: Errors) -> Constants:
    guesses = {(kind.__name__, each.name): each.default for kind in kinds for each in fields(kind)}
    names = sorted(guesses)
    start = np.log(np.array([guesses[name] for name in names], dtype=float))
    logs, pull = start.copy(), _GUESS_WEIGHT**2
    for _ in range(_STEPS):
        # Each constant is an array: its value, and then one copy for each constant, in which that constant is nudged.
        nudged = np.exp(logs[:, None] + _NUDGE * np.eye(len(names), len(names) + 1, k=1))
        model = GpuModel(timings[0].gpu.capability, known | _grouped(names, list(nudged)))
        rows = np.array([row for timing in timings for row in errors_of(timing, model)]).reshape(-1, len(names) + 1)
        errors, slopes = rows[:, 0], (rows[:, 1:] - rows[:, :1]) / _NUDGE
        step = np.linalg.solve(slopes.T @ slopes + pull * np.eye(len(names)), slopes.T @ errors + pull * (logs - start))
        logs -= np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
    return _grouped(names, [float(f"{value:.3g}") for value in np.exp(logs)])


def _kinds(kind: type[Costs]) -> Iterator[type[Costs]]:
    """Yields the subclasses that have no subclasses of their own."""
    for subclass in kind.__subclasses__():
        yield from _kinds(subclass) if subclass.__subclasses__() else [subclass]


def _grouped(names: Sequence[tuple[str, str]], values: Sequence[Any]) -> Constants:
    groups: Constants = {}
    for (kind, name), value in zip(names, values, strict=True):
        groups.setdefault(kind, {})[name] = value
    return groups


def _our_errors(timing: Timing, model: GpuModel) -> list[Array]:
    gpu = replace(timing.gpu, calibration=model)
    estimates = {config: config.with_passes(timing.geometry, gpu) for config in timing.ours}
    fitting = [config for config, estimate in estimates.items() if isfinite(np.max(estimate))]
    if not fitting:
        return []
    times = np.array([timing.ours[config] for config in fitting])
    estimated = np.array([estimates[config] for config in fitting])
    errors = np.log(estimated / times[:, None])
    shares = relevance(times, estimated[:, 0]) ** 4
    shares /= shares.sum()
    errors -= (1 - _LEVEL_WEIGHT) * (shares @ errors)
    return [_weighted(error, share) for error, share in zip(errors, shares, strict=True)]


def _torchs_errors(timing: Timing, model: GpuModel) -> list[Array]:
    if timing.geometry.layer.groups > 1:
        return []
    gpu = replace(timing.gpu, calibration=model)
    errors = [np.log(torch_estimate.microseconds(g, gpu) / time) for g, time in timing.torchs]
    return [_weighted(error, 1 - _TORCH_QUANTILE if error[0] > 0 else _TORCH_QUANTILE) for error in errors]


def _weighted(error: Array, weight: float) -> Array:
    return error * float(weight * _OUTLIER / max(_OUTLIER, abs(error[0]))) ** 0.5
