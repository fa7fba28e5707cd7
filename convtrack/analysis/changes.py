"""Find the steps and the slow drift in a series, judged by the series' own noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# A change must lower the sum of squares by 2 ln(points) variances, less this allowance.
_ALLOWANCE = 2.4
# Each segment also costs this many variances divided by its length, because noise comes in short bursts.
_SHORTNESS = 38.0
_LEAST_NOISE = 1e-3
_ASSUMED_NOISE = 0.015  # for a series too short to show its own
_CLIP = 2.0  # how many deviations a lone point may lie from its neighbours
_TAILS = 4  # degrees of freedom of the noise, whose tails are heavier than a Gaussian's
_FAR = 10.0  # deviations
_REACH = 40  # points on each side that place a change
WINDOW = 21  # of the running median, from which spikes and flips stand out
_NEAR = 60  # points on each side, since spikes come in bursts
_SURPRISE = 4.0  # a change's chance under noise alone must be below exp(-this) ÷ the number of points
_SPIKE, _LEAST_SPIKES = 4.0, 3  # that test applies if the series has this many spikes of this many deviations


@dataclass(frozen=True)
class Change:
    """A step or a drift in a series.

    `index` is the first point at the new level, or halfway there for a drift. `ratio` is new over old. The change very
    likely lies between `first` and `last`, which are indices like `index`.
    """

    index: int
    ratio: float
    first: int
    last: int
    drift: bool = False


def find_changes(values: Iterable[float | None], threshold: float = 0.02, strictness: float = 1.0) -> list[Change]:
    """Returns the changes of `threshold` or more, in order. None, NaN and values that are not positive are gaps.

    A new level needs two points: one alone, even the last, is an outlier. `strictness` scales the
    evidence that a change needs.
    """
    raw = np.array([math.nan if value is None else value for value in values], dtype=float)
    places = np.flatnonzero(np.isfinite(raw) & (raw > 0))
    if len(places) < 4:
        return []
    logs = np.log(raw[places])
    sigma = noise(logs)
    calm = _without_outliers(logs, sigma)
    # The threshold protects a quiet series from false alarms. A series that is noisier than it needs more evidence.
    allowance = _ALLOWANCE - 5 * min(1, max(0, sigma / max(threshold, _LEAST_NOISE) - 1.5))
    # The noise is itself an estimate, which is less sure for a short series.
    penalty = strictness * (2 * math.log(len(logs)) - allowance) * sigma**2 * (1 + 8 / len(logs))

    def levels(x: Values) -> list[int]:
        return _large_enough(x, _partition(x, penalty, strictness * _SHORTNESS * sigma**2), math.log1p(threshold))

    bounds = levels(calm)
    if len(bounds) > 2 and len(logs) >= WINDOW:
        trend = running_median(logs)
        if (kept := _beyond_chance(logs, trend, bounds, strictness)) != bounds:
            # The spikes have distorted the other levels too, so those are found again without the spikes.
            for start, end in pairwise(kept):
                if end - start >= WINDOW:
                    calm[start:end] = np.clip(logs, trend - _CLIP * sigma, trend + _CLIP * sigma)[start:end]
            bounds = _beyond_chance(logs, trend, levels(calm), strictness) if len(kept) > 2 else kept
            bounds = _large_enough(calm, bounds, math.log1p(threshold))
    changes: list[Change] = []
    for start, cut, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
        changes.append(_place(logs, calm, sigma, (start, cut, end), changes[-1].index if changes else 0))
    changes = _join_drifts(calm, bounds, changes, sigma)
    return [
        replace(c, index=int(places[c.index]), first=int(places[c.first]), last=int(places[c.last])) for c in changes
    ]


def noise(logs: Values) -> float:
    """Estimates a point's standard deviation from the differences between neighbours, which steps hardly affect."""
    steps = np.abs(np.diff(logs))
    if len(steps) < 3:
        return _ASSUMED_NOISE
    rough = np.median(steps) / 0.6745
    sigma = math.sqrt(np.mean(steps[steps <= 3 * rough] ** 2) / 2)
    return max(sigma, _ASSUMED_NOISE if len(logs) < 8 else _LEAST_NOISE)


def _without_outliers(logs: Values, sigma: float) -> Values:
    """Pull each point to near the median of itself and its neighbours, which keeps steps sharp."""
    middle = np.median([logs[:-2], logs[1:-1], logs[2:]], axis=0)
    middle = np.concatenate([middle[:1], middle, middle[-1:]])
    return np.clip(logs, middle - _CLIP * sigma, middle + _CLIP * sigma)


def _partition(x: Values, penalty: float, shortness: float) -> list[int]:
    """Returns the bounds of the segments, each of two points or more, that minimize sum of squares plus penalties."""
    sums = np.concatenate([[0], np.cumsum(x - x.mean())])
    lengths = np.arange(len(x), 0, -1)
    cost = np.full(len(x) + 1, np.inf)
    cost[0] = 0
    start = [0] * (len(x) + 1)
    for end in range(2, len(x) + 1):
        options = cost[: end - 1] + (shortness - (sums[end] - sums[: end - 1]) ** 2) / lengths[-end:-1]
        start[end] = int(options.argmin())
        cost[end] = options[start[end]] + penalty
    bounds = [len(x)]
    while bounds[-1]:
        bounds.append(start[bounds[-1]])
    return bounds[::-1]


def _large_enough(x: Values, bounds: list[int], least: float) -> list[int]:
    """Drop the smallest change until all are large enough, so that many small ones can add up to one."""
    sums = np.concatenate([[0], np.cumsum(x)])
    while len(bounds) > 2:
        sizes = np.abs(np.diff(np.diff(sums[bounds]) / np.diff(bounds)))
        if sizes.min() >= least:
            break
        del bounds[int(sizes.argmin()) + 1]
    return bounds


def running_median(logs: Values) -> Values:
    padded = np.pad(logs, WINDOW // 2, mode="symmetric")
    return np.sort(np.lib.stride_tricks.sliding_window_view(padded, WINDOW), axis=1)[:, WINDOW // 2]


def _beyond_chance(logs: Values, trend: Values, bounds: list[int], strictness: float) -> list[int]:
    """Drops, weakest first, the changes that the series' own spikes and flips between levels explain.

    The partition takes the noise for Gaussian. Where it is not, a change is weighed against the noise as it is.
    """
    residuals, needed = logs - trend, strictness * (math.log(len(logs)) + _SURPRISE)
    core = max(_LEAST_NOISE, float(np.quantile(np.abs(np.diff(logs)), 0.3)) / 0.545)  # the deviation between flips

    @cache
    def margin(start: int, cut: int, end: int) -> float:
        first, last = min((start, cut), (cut, end), key=lambda span: span[1] - span[0])
        own = range(first, last if last - first < WINDOW else first)  # a short level is all residual itself
        low, high = sorted(float(np.median(logs[a:b])) for a, b in ((start, cut), (cut, end)))
        # A spike beyond the two levels counts for no more than the other level would.
        level, reach = logs[start:end].clip(low - _CLIP * core, high + _CLIP * core), high - low + _CLIP * core
        step = level[cut - start :].mean() - level[: cut - start].mean()
        others = np.delete(residuals, own)
        if np.count_nonzero(np.diff(np.abs(others) > max(abs(step) / 2, _SPIKE * core))) < 2 * _LEAST_SPIKES:
            return math.inf
        others = others.clip(-reach, reach)
        noises = [others, others[max(0, first - _NEAR) : last - len(own) + _NEAR]]
        noises += [np.concatenate([others, -others])] if own else []  # what spikes one way may spike the other
        return min(_surprise(noise - noise.mean(), step, cut - start, end - cut) for noise in noises) - needed

    bounds = list(bounds)
    while len(bounds) > 2:
        margins = list(map(margin, bounds, bounds[1:], bounds[2:]))
        if min(margins) >= 0:
            break
        del bounds[int(np.argmin(margins)) + 1]
    return bounds


def _surprise(noise: Values, step: float, before: int, after: int) -> float:
    """Minus the log of Chernoff's bound on the chance that this noise moves two means so far apart.

    Noise that comes in runs counts as fewer points.
    """
    if not (variance := float(noise @ noise)) or not step:
        return math.inf if step else 0
    tilts = np.geomspace(0.1, 1000, 40) / step

    def cumulant(weights: Values) -> Values:
        return np.logaddexp.reduce(np.outer(weights, noise), axis=1) - math.log(len(noise))

    exponent = tilts * step - after * cumulant(tilts / after) - before * cumulant(-tilts / before)
    lag = max(0.0, float(noise[1:] @ noise[:-1]) / variance)
    return float(exponent.max()) * (1 - lag) / (1 + lag)


def _place(logs: Values, calm: Values, sigma: float, bounds: tuple[int, int, int], earlier: int) -> Change:
    """Finds the likeliest place of the step between two levels, after the `earlier` step, and its range."""
    start, cut, end = bounds
    old, new = calm[start:cut].mean(), calm[cut:end].mean()
    start, end = max(start, earlier, cut - _REACH), min(end, cut + _REACH)

    def misfit(level: float) -> Values:
        """How badly the points fit a level. A spike that is far from both levels speaks for neither."""
        deviations = np.minimum(np.abs(logs[start:end] - level) / sigma, _FAR)
        return (_TAILS + 1) / 2 * np.log1p(deviations**2 / (_TAILS - 1.5))

    score = np.cumsum(misfit(new) - misfit(old))[:-1]
    chance = np.exp(score - score.max())
    chance /= chance.sum()
    # Unless one place stands out, take the one most likely to be right to within a point.
    best = int((chance if chance.max() > 0.75 else np.convolve(chance, [1, 1.05, 1])[1:-1]).argmax())
    low, high = np.searchsorted(np.cumsum(chance), [0.01, 0.99])
    first, last = min(best, int(low)), max(best, int(high))
    return Change(start + 1 + best, math.exp(new - old), start + 1 + first, start + 1 + last)


def _join_drifts(x: Values, bounds: list[int], changes: list[Change], sigma: float) -> list[Change]:
    """Replace each run of steps in one direction with a ramp, where that fits better."""
    joined: list[Change] = []
    first = 0
    while first < len(changes):
        last = first
        while last + 1 < len(changes) and (changes[last + 1].ratio > 1) == (changes[first].ratio > 1):
            last += 1
        run = bounds[first : last + 3]
        run = [max(run[0], run[1] - _REACH), *run[1:-1], min(run[-1], run[-2] + _REACH)]
        steps_misfit = sum(x[a:b].var() * (b - a) for a, b in pairwise(run))
        misfit, ramp = _best_ramp(x, run[0], run[-1])
        # A ramp has one parameter more than a step, and one fewer than two steps.
        after = changes[last + 1].index if last + 1 < len(changes) else len(x)
        in_order = (joined[-1].index if joined else 0) < ramp.index < after
        better = misfit < steps_misfit + sigma**2 * (8 * (last - first) - 7)
        joined += [ramp] if better and in_order else changes[first : last + 1]
        first = last + 1
    return joined


def _best_ramp(x: Values, start: int, end: int) -> tuple[float, Change]:
    """Fits a level, a slope over five points or more, and another level. Returns the sum of squares and the drift."""
    y = x[start:end] - x[start:end].mean()
    corners = np.unique(np.linspace(0, len(y) - 1, 48).astype(int))
    a, b = (grid.ravel() for grid in np.meshgrid(corners, corners))
    a, b = a[b - a >= 5], b[b - a >= 5]
    if not len(a):
        return math.inf, Change(start, 1, start, start)
    shapes = np.clip((np.arange(len(y)) - a[:, None]) / (b - a)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    sizes = shapes @ y / (shapes**2).sum(axis=1)
    i = int((sizes * (shapes @ y)).argmax())
    first, last = start + int(a[i]) + 1, start + int(b[i])
    misfit = float(((y - sizes[i] * shapes[i]) ** 2).sum())
    return misfit, Change((first + last) // 2, math.exp(sizes[i]), first, last, drift=True)
