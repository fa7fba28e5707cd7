"""Fits, for each kernel family and for torch, the trees that predict how far its estimate is from its time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from math import isfinite, log
from typing import Any, NamedTuple

import numpy as np

from convkit.backends.triton.config import Gpu
from convkit.backends.triton.families.family import Config
from convkit.backends.triton.heuristics import correction, torch_estimate
from convkit.backends.triton.planning.geometry import Geometry

from . import boosting
from .gpu_costs import relevance
from .gpu_timings import Timing

_SETTINGS = boosting.Settings(trees=150, depth=5, rate=0.15, least_samples=12, shrinkage=5, outlier=0.2)
_LEAST_SAMPLES, _SAMPLES_PER_TREE = 200, 10


class _Sample(NamedTuple):
    features: dict[str, float]
    error: float  # the logarithm of the time over the estimate
    weight: float


def fit(timings: Sequence[Timing], gpu: Gpu) -> dict[str, dict[str, Any]]:
    """Returns a forest for each family that has enough timings. `gpu` has the fitted costs."""
    forests = {}
    for family, samples in sorted(_samples(timings, gpu).items()):
        if len(samples) >= _LEAST_SAMPLES:
            settings = replace(_SETTINGS, trees=min(_SETTINGS.trees, len(samples) // _SAMPLES_PER_TREE))
            features, errors, weights = zip(*samples, strict=True)
            forests[family] = asdict(boosting.fit(features, errors, weights, settings))
    return forests


def _samples(timings: Sequence[Timing], gpu: Gpu) -> dict[str, list[_Sample]]:
    samples = defaultdict(list)

    def add(config: Config | None, g: Geometry, estimate: float, time: float, weight: float) -> None:
        sample = _Sample(correction.features(estimate, config, g, gpu), log(time / estimate), weight)
        samples[correction.forest_name(config, g)].append(sample)

    for timing in timings:
        g = timing.geometry
        estimates = {c: found for c in timing.ours if isfinite(found := c.with_passes(g, gpu))}
        if estimates:
            times = np.array([timing.ours[config] for config in estimates])
            weights = relevance(times, np.array(list(estimates.values()))) ** 2
            for (config, estimate), weight in zip(estimates.items(), weights.tolist(), strict=True):
                add(config, g, estimate, timing.ours[config], weight)
        if g.layer.groups == 1:
            for plain, time in timing.torchs:
                add(None, plain, torch_estimate.microseconds(plain, gpu), time, weight=1)
    return samples
