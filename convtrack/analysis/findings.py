"""What one track's history shows by itself, before anything is measured again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from ..conv.series import tracked
from ..measure.check import THRESHOLD
from ..store.history import Key, Point
from .changes import Change, find_changes, noise

HINT = "hint"  # too weak to show, but worth measuring in turns
SUSPECTED, CONFIRMED, REFUTED, FIXED = "suspected", "confirmed", "refuted", "fixed"

_HINT_STRICTNESS = 0.25
_RECENT = 20  # points
_NEWEST_SUSPECT, _NEWEST_HINT = 7.0, 1.5  # deviations by which the newest point alone must stand out
_EXACT_THRESHOLDS = {"peak memory": THRESHOLD, "registers": 0.1, "shared memory": 0.1, "spills": 0.0}
_DEVICE_TIME_NOISE = 0.1  # at the GPU's power limit
_LIMIT = math.log1p(THRESHOLD)


@dataclass(frozen=True)
class Finding:
    """One series changed after commit `base`, up to and with commit `head`. Commits are positions in the history.

    Noise blurs the place of a step, so `earliest` and `latest` widen that range to where it may lie.
    """

    series: str
    metric: str
    machine: str
    kind: str  # "slower", "faster", "wrong", "failed" or "no longer supported"; more memory is "slower"
    state: str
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
        return self.state in (SUSPECTED, CONFIRMED)

    @property
    def timed(self) -> bool:
        """Whether running the two commits in turns can test it."""
        return self.metric == "ratio"

    def overlaps(self, earliest: int, latest: int) -> bool:
        return self.earliest < latest and earliest < self.latest

    def fixed(self, position: int) -> "Finding":
        return replace(self, state=FIXED, fixed_at=position)


def undoes(slowdown: float, later: float) -> bool:
    """Whether `later`, a ratio too, takes a slowdown back. Two noisy ratios never cancel exactly."""
    return math.log(slowdown * later) < max(min(_LIMIT, math.log(slowdown) / 2), min(0.1, math.log(slowdown) / 4))


def of_track(key: Key, points: list[Point], hints: bool) -> Iterator[Finding]:
    """Times raise nothing: their ratios to torch show the same without the machine's noise."""
    valued = [point for point in points if point.value is not None]
    if key.metric in ("ratio", "registers"):
        yield from _breakages(key, points)
    if key.metric in _EXACT_THRESHOLDS:
        yield from _exact_changes(key, valued)
    elif key.metric == "ratio":
        alike: dict[tuple[str, str], list[Point]] = {}
        for point in valued:
            alike.setdefault(_setup(point), []).append(point)
        for group in alike.values():
            yield from _steps(key, group, SUSPECTED)
            if hints:
                yield from _steps(key, group, HINT)
                yield from _unseen(key, group)
        if hints:
            yield from _steps_between_setups(key, valued)


def against_device_time(finding: Finding, times: list[Point]) -> Finding:
    """cuDNN may pick another kernel in another process. A large step that our own time does not share is torch's."""
    series = tracked().get(finding.series)
    step = math.log(finding.ratio or 1)
    if not (series and series.in_device_time) or abs(step) < _DEVICE_TIME_NOISE:
        return finding
    before = [point.value for point in times if point.value and point.position <= finding.base][-3:]
    after = [point.value for point in times if point.value and point.position >= finding.head][:1]
    if before and after and math.log(after[0] / median(before)) / step < 0.25:
        return replace(finding, state=HINT, fixed_at=None)
    return finding


def _setup(point: Point) -> tuple[str, str]:
    """Points are comparable only under one ruler, shape, driver and set of libraries."""
    return point.stamp, point.software


def _finding(key: Key, kind: str, state: str, before: Point, after: Point) -> Finding:
    span = (before.position, after.position)
    return Finding(key.series, key.metric, key.machine, kind, state, *span, *span)


def _breakages(key: Key, points: list[Point]) -> Iterator[Finding]:
    for index, (before, after) in enumerate(pairwise(points), 2):
        if before.value is not None and after.value is None:
            kind = "no longer supported" if after.status == "unsupported" else after.status
            state = CONFIRMED if key.metric != "ratio" else SUSPECTED if before.stamp == after.stamp else HINT
            finding = replace(
                _finding(key, kind, state if after.stamp else SUSPECTED, before, after), detail=after.detail
            )
            mended = next((point for point in points[index:] if point.value is not None), None)
            if not mended:
                yield finding
            elif finding.state != HINT:
                yield finding.fixed(mended.position)


def _exact_changes(key: Key, points: list[Point]) -> Iterator[Finding]:
    """Memory and what the compiler reports are the same on every run, so one point is proof."""
    allowed = 1 + _EXACT_THRESHOLDS[key.metric]
    for index, (before, after) in enumerate(pairwise(points), 2):
        old, new = before.value or 0, after.value or 0
        if _setup(before) == _setup(after) and (new > old * allowed or old > new * allowed):
            finding = replace(
                _finding(key, "slower" if new > old else "faster", CONFIRMED, before, after),
                ratio=new / old if old and new else None,
                differences={key.metric: [round(old), round(new)]},
            )
            mended = next((p for p in points[index:] if new > old and (p.value or 0) <= old * allowed), None)
            yield finding.fixed(mended.position) if mended else finding


def _steps(key: Key, points: list[Point], state: str) -> Iterator[Finding]:
    values = [point.value or math.nan for point in points]
    logs = np.log(values)
    changes = find_changes(values, THRESHOLD, _HINT_STRICTNESS if state == HINT else 1)
    bounds = [0, *(change.index for change in changes), len(points)]
    if newest := _newest(logs, bounds[-2], _NEWEST_HINT if state == HINT else _NEWEST_SUSPECT):
        changes.append(newest)
        bounds.insert(-1, newest.index)
    for number, change in enumerate(changes):
        before, after = (bounds[number + side + 1] - bounds[number + side] for side in (0, 1))
        margin = math.exp(2 * noise(logs) * math.sqrt(1 / max(1, before) + 1 / max(1, after)))
        first, last = (change.first, change.last) if change.drift else (change.index, change.index)
        finding = replace(
            _finding(key, "slower" if change.ratio > 1 else "faster", state, points[first - 1], points[last]),
            earliest=points[change.first - 1].position,
            latest=points[change.last].position,
            ratio=change.ratio,
            low=change.ratio / margin,
            high=change.ratio * margin,
            detail="a slow drift over these commits" if change.drift else _doubt(points[last]),
        )
        since = 1.0
        for later in changes[number + 1 :] if change.ratio > 1 and state != HINT else []:
            since *= later.ratio
            if undoes(change.ratio, since):
                finding = finding.fixed(points[later.index].position)
                break
        yield finding


def _doubt(point: Point) -> str:
    return f"measured on a disturbed machine: {point.detail}" if point.disturbed else ""


def _newest(logs: np.ndarray, level_start: int, deviations: float) -> Change | None:
    """The last point, if it stands far from the level before it. Waiting for a second would cost a night."""
    level = logs[level_start:-1]
    if not len(level):
        return None
    step = float(logs[-1] - np.median(level))
    if abs(step) > max(_LIMIT, deviations * noise(logs[:-1]) * math.sqrt(1 + 2 / len(level))):
        return Change(len(logs) - 1, math.exp(step), len(logs) - 1, len(logs) - 1)
    return None


def _unseen(key: Key, points: list[Point]) -> Iterator[Finding]:
    """Noise can hide a small slowdown wherever it lies, and so can a series too short to show its noise."""
    recent = points[-_RECENT:]
    if len(recent) > 1 and noise(np.log([point.value or math.nan for point in recent])) > _LIMIT / 4:
        yield _finding(key, "slower", HINT, recent[0], recent[-1])


def _steps_between_setups(key: Key, points: list[Point]) -> Iterator[Finding]:
    """A new ruler or driver may explain a step, but may also hide a real one."""
    for before, after in pairwise(list(run) for _, run in groupby(points, _setup)):
        old, new = (median(point.value or math.nan for point in side) for side in (before[-3:], after[:3]))
        if new > old * (1 + THRESHOLD):
            yield replace(_finding(key, "slower", HINT, before[-1], after[0]), ratio=new / old)
