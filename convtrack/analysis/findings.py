"""What one track's history shows by itself, before anything is measured again."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from ..series import Metric, Outcome, Series, Signal
from ..store.comparisons import Status
from ..store.history import Key, Point, Tracks
from .changes import Change, Values, find_changes, noise
from .verdicts import THRESHOLD, log_ratio

_HINT_STRICTNESS = 0.25
_RECENT = 20  # points
_NEWEST_SUSPECT, _NEWEST_HINT = 7.0, 1.5  # deviations by which the newest point alone must stand out
_DEVICE_TIME_NOISE = 0.1  # at the GPU's power limit
# The least deviation of a point without a ratio: in a series too short to show its noise, and in any other.
_RAW_NOISE_UNSEEN, _RAW_NOISE, _ENOUGH_POINTS = 0.1, 0.02, 8
_RAW_DEVIATIONS = 3.5
_LEAST_AMOUNT_NOISE = 1e-3
_LIMIT = math.log1p(THRESHOLD)
BROKEN_AS = {Outcome.WRONG: Status.WRONG, Outcome.FAILED: Status.FAILED, Outcome.UNSUPPORTED: Status.UNSUPPORTED}


class State(StrEnum):
    """How sure a finding is, surest first."""

    CONFIRMED = "confirmed"
    SUSPECTED = "suspected"
    FIXED = "fixed"
    REFUTED = "refuted"
    HINT = "hint"  # too weak to show, but worth a comparison


@dataclass(frozen=True)
class Finding:
    """One series changed after commit `base`, up to and with commit `head`. Commits are positions in the history.

    Noise blurs the place of a step, so `earliest` and `latest` widen that range to where it may lie.
    """

    series: Series
    metric: Metric
    machine: str
    kind: Status  # slower, faster or broken
    state: State
    base: int
    head: int
    earliest: int
    latest: int
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    detail: str = ""
    differences: dict[str, list[object]] = field(default_factory=dict)
    fixed_at: int | None = None

    @property
    def open(self) -> bool:
        return self.state in (State.SUSPECTED, State.CONFIRMED)

    def overlaps(self, earliest: int, latest: int) -> bool:
        return self.earliest < latest and earliest < self.latest

    def fixed(self, position: int) -> "Finding":
        return replace(self, state=State.FIXED, fixed_at=position)


def undoes(slowdown: float, later: float) -> bool:
    """Whether `later`, a ratio too, takes a slowdown back. Two noisy ratios never cancel exactly."""
    return math.log(slowdown * later) < max(min(_LIMIT, math.log(slowdown) / 2), min(0.1, math.log(slowdown) / 4))


def of_tracks(tracks: Tracks, hints: bool, threshold: Callable[[Series], float | None]) -> Iterator[Finding]:
    """The findings of every judged metric. `threshold` may replace a metric's own."""
    for key, points in tracks.items():
        if key.metric.judged:
            asked = threshold(key.series)
            device_time = next((m for m in key.series.metrics if m.signal is Signal.DEVICE_TIME), None)
            times = tracks.get(key._replace(metric=device_time), []) if device_time and key.metric.timed else []
            for finding in _of_track(key, points, hints, key.metric.threshold if asked is None else asked):
                yield _against_device_time(finding, times)


def _of_track(key: Key, points: list[Point], hints: bool, threshold: float) -> Iterator[Finding]:
    valued = [point for point in points if point.value is not None]
    if key.metric == key.series.judged():
        yield from _breakages(key, points)
    if _is_steady(key.metric, valued):
        state = State.CONFIRMED if key.metric.signal is Signal.EXACT else State.SUSPECTED
        yield from _jumps(key, valued, state, threshold)
    else:
        alike: dict[object, list[Point]] = {}
        for point in valued:
            alike.setdefault(point.setup, []).append(point)
        for group in alike.values():
            yield from _steps(key, group, State.SUSPECTED, threshold)
            if hints:
                yield from _steps(key, group, State.HINT, min(threshold, THRESHOLD))
                yield from _unseen(key, group)
    if hints and key.metric.signal is not Signal.EXACT:
        yield from _steps_between_setups(key, valued)


def _against_device_time(finding: Finding, times: list[Point]) -> Finding:
    """A reference may pick another kernel in another process. A large step that our own time does not share is its."""
    step = math.log(finding.ratio or 1)
    before = [point.value for point in times if point.value and point.position <= finding.base][-3:]
    after = [point.value for point in times if point.value and point.position >= finding.head][:1]
    if before and after and abs(step) >= _DEVICE_TIME_NOISE and math.log(after[0] / median(before)) / step < 0.25:
        return replace(finding, state=State.HINT, fixed_at=None)
    return finding


def _finding(key: Key, kind: Status, state: State, before: Point, after: Point) -> Finding:
    span = (before.position, after.position)
    return Finding(key.series, key.metric, key.machine, kind, state, *span, *span)


def _breakages(key: Key, points: list[Point]) -> Iterator[Finding]:
    for index, (before, after) in enumerate(pairwise(points), 2):
        if before.value is not None and after.value is None:
            edited = before.version != after.version or (after.stamp and before.stamp != after.stamp)
            sure = after.stamp and key.metric.signal is Signal.EXACT
            state = State.CONFIRMED if sure else State.HINT if edited else State.SUSPECTED
            finding = replace(_finding(key, BROKEN_AS[after.outcome], state, before, after), detail=after.detail)
            repaired = next((point for point in points[index:] if point.value is not None), None)
            if not repaired:
                yield finding
            elif state is not State.HINT:
                yield finding.fixed(repaired.position)


def deviation(metric: Metric, points: list[Point]) -> float:
    """How far a track's points scatter without a cause, as the standard deviation of their logarithms."""
    valued = [point for point in points if point.value is not None]
    if not valued or _is_steady(metric, valued):
        return _LEAST_AMOUNT_NOISE if metric.signal is Signal.AMOUNT else 0
    least = _RAW_NOISE if len(valued) >= _ENOUGH_POINTS else _RAW_NOISE_UNSEEN
    return max(noise(_logs(valued)), 0 if metric.signal is Signal.RATIO else least)


def _is_steady(metric: Metric, points: list[Point]) -> bool:
    """Whether a track holds a count that repeats itself, and not a noisy reading."""
    if metric.signal is not Signal.AMOUNT:
        return metric.signal is Signal.EXACT
    values = [point.value or 0 for point in points]
    moves = sorted(abs(log_ratio(old, new)) for old, new in pairwise(values))
    if len(moves) < 4 and all(value == round(value) for value in values):
        return True
    return not moves or moves[(len(moves) - 1) // 2] < _LIMIT / 4


def _jumps(key: Key, points: list[Point], state: State, threshold: float) -> Iterator[Finding]:
    """The changes of a value without noise, of which one point is enough."""
    limit = math.log1p(threshold)
    for index, (before, after) in enumerate(pairwise(points), 2):
        old, new = before.value or 0, after.value or 0
        if before.setup == after.setup and abs(log_ratio(old, new)) > limit:
            finding = replace(
                _finding(key, Status.SLOWER if new > old else Status.FASTER, state, before, after),
                ratio=new / old if old > 0 and new > 0 else None,
                differences={key.metric.name: [old, new]},
            )
            undone = next((p for p in points[index:] if new > old and log_ratio(old, p.value or 0) <= limit), None)
            yield finding.fixed(undone.position) if undone else finding


def _logs(points: list[Point]) -> Values:
    """Values that are not all positive have no logarithms, so their share of the usual size stands in."""
    values = np.array([point.value for point in points], dtype=float)
    return np.log(values) if values.min() > 0 else np.clip(values / (np.abs(values).mean() or 1), -50, 50)


def _steps(key: Key, points: list[Point], state: State, threshold: float) -> Iterator[Finding]:
    logs, hinting = _logs(points), state is State.HINT
    changes = find_changes(np.exp(logs), threshold, _HINT_STRICTNESS if hinting else 1)
    bounds = [0, *(change.index for change in changes), len(points)]
    if newest := _newest(logs, bounds[-2], _NEWEST_HINT if hinting else _NEWEST_SUSPECT, threshold):
        changes.append(newest)
        bounds.insert(-1, newest.index)
    scatter = deviation(key.metric, points) if changes else 0
    for number, change in enumerate(changes):
        before, after = (bounds[number + side + 1] - bounds[number + side] for side in (0, 1))
        spread = math.sqrt(1 / max(1, before) + 1 / max(1, after))
        raw = key.metric.signal is not Signal.RATIO
        if raw and not hinting and abs(math.log(change.ratio)) < _RAW_DEVIATIONS * scatter * spread:
            continue
        margin = math.exp(2 * scatter * spread)
        first, last = (change.first, change.last) if change.drift else (change.index, change.index)
        finding = replace(
            _finding(key, Status.SLOWER if change.ratio > 1 else Status.FASTER, state, points[first - 1], points[last]),
            earliest=points[change.first - 1].position,
            latest=points[change.last].position,
            ratio=change.ratio,
            low=change.ratio / margin,
            high=change.ratio * margin,
            detail="a slow drift over these commits" if change.drift else _doubt(points[last]),
        )
        since = 1.0
        for later in changes[number + 1 :] if change.ratio > 1 and not hinting else []:
            since *= later.ratio
            if undoes(change.ratio, since):
                finding = finding.fixed(points[later.index].position)
                break
        yield finding


def _doubt(point: Point) -> str:
    return f"measured on a disturbed machine: {point.detail}" if point.disturbed else ""


def _newest(logs: Values, level_start: int, deviations: float, threshold: float) -> Change | None:
    """The last point, if it stands far from the level before it. Waiting for a second would cost a night."""
    level = logs[level_start:-1]
    if not len(level):
        return None
    step = float(logs[-1] - np.median(level))
    if abs(step) > max(math.log1p(threshold), deviations * noise(logs[:-1]) * math.sqrt(1 + 2 / len(level))):
        return Change(len(logs) - 1, math.exp(step), len(logs) - 1, len(logs) - 1)
    return None


def _unseen(key: Key, points: list[Point]) -> Iterator[Finding]:
    """Noise can hide a small slowdown wherever it lies, and so can a series too short to show its noise."""
    recent = points[-_RECENT:]
    if len(recent) > 1 and noise(_logs(recent)) > _LIMIT / 4:
        yield _finding(key, Status.SLOWER, State.HINT, recent[0], recent[-1])


def _steps_between_setups(key: Key, points: list[Point]) -> Iterator[Finding]:
    """A new harness or driver may explain a step, but may also hide a real one."""
    for before, after in pairwise(list(run) for _, run in groupby(points, lambda point: point.setup)):
        old, new = (median(point.value or 0 for point in side) for side in (before[-3:], after[:3]))
        if (step := log_ratio(old, new)) > _LIMIT:
            yield replace(_finding(key, Status.SLOWER, State.HINT, before[-1], after[0]), ratio=math.exp(step))
