"""The steps in a track's noisy points, each placed at a change of code."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median

import numpy as np

from ..series import Signal
from ..store.history import Point
from ..verdict import Status
from .changes import Change, Values, find_changes, noise
from .evidence import ENOUGH_POINTS, FACTOR, LIMIT, Track, logs_of, way
from .findings import DRIFT, Finding, finding_at
from .pooling import ALWAYS_MARKED

_HINT_STRICTNESS = 0.25
_RECENT, SHORT = 20, 3  # points
_NEWEST_SUSPECT, _NEWEST_HINT = 7.0, 1.5  # deviations by which the newest point alone must stand out
STEP_DEVIATIONS = 3.5  # by which a step must stand out, where no ratio has taken the machine's noise away
_LEAST_SHARE = 0.3  # of a step, that must lie between the two commits that are blamed
_CLIMB_POINTS, _CLIMB_SETBACK = 5, 0.15  # the fewest points of a climb, and the share of it that one may fall back
_FIRST_POINT_NOISE = 0.25  # the first point has no earlier neighbour that could show it to be a spike


def middle(points: list[Point]) -> float:
    return median(point.value or 0 for point in points)


def steps_in(track: Track, points: list[Point], threshold: float, hinting: bool) -> Iterator[Finding]:
    """Yields the detector's changes, each moved to the nearest change of code within its range.

    A change with no such place becomes a hint.
    """
    logs = logs_of(points)
    changes = find_changes(np.exp(logs), threshold, _HINT_STRICTNESS if hinting else 1)
    bounds = [0, *(change.index for change in changes), len(points)]
    if newest := _newest(logs, bounds[-2], _NEWEST_HINT if hinting else _NEWEST_SUSPECT, threshold):
        changes.append(newest)
        bounds.insert(-1, newest.index)
    for number, change in enumerate(changes):
        before, after = (bounds[number + side + 1] - bounds[number + side] for side in (0, 1))
        error = track.deviation * math.sqrt(1 / max(1, before) + 1 / max(1, after))
        codes = [track.levels[point.position].code for point in points[change.first - 1 : change.last + 1]]
        cuts = [index for index, (old, new) in enumerate(pairwise(codes), change.first) if old != new]
        size = math.log(change.ratio)
        around = points[change.index - 1], points[change.index]
        weak = finding_at(track, way(size), *around, weak=True, ratio=change.ratio)
        if not cuts:
            if not hinting:
                yield weak
            continue
        shares = {index: track.step(points[index - 1].position, points[index].position)[0] / size for index in cuts}
        cut = min(cuts, key=lambda index: (shares[index] < _LEAST_SHARE, abs(index - change.index)))
        if not change.drift:  # it cannot lie between two points that plainly lack it
            room = _NEWEST_SUSPECT * math.sqrt(2) * track.deviation / abs(size)
            cuts = [index for index in cuts if index == cut or shares[index] >= min(_LEAST_SHARE, 1 - room)]
        first, last = (cuts[0], cuts[-1]) if change.drift else (cut, cut)
        if not hinting:
            unsure = track.key.metric.signal is not Signal.RATIO
            # Repeats of one code that differ as much show that the machine can do this by itself.
            explained = min(before, after) < SHORT and abs(size) <= track.explains(min(before, after))
            pooled, _ = track.step(points[first - 1].position, points[last].position)
            if (unsure and abs(size) < STEP_DEVIATIONS * error) or explained or pooled / size < _LEAST_SHARE:
                yield weak
                continue
        finding = finding_at(
            track,
            way(size),
            points[first - 1],
            points[last],
            weak=hinting,
            ratio=change.ratio,
            low=math.exp(size - 2 * error),
            high=math.exp(size + 2 * error),
            detail=DRIFT if change.drift else _doubt(points[last]),
        )
        yield replace(finding, earliest=points[cuts[0] - 1].position, latest=points[cuts[-1]].position)


def _newest(logs: Values, level_start: int, deviations: float, threshold: float) -> Change | None:
    """Returns the last point as a change if it is far from the level before it. A second point would cost a night."""
    level = logs[level_start:-1]
    if not len(level):
        return None
    step = float(logs[-1] - np.median(level))
    if abs(step) > max(math.log1p(threshold), deviations * noise(logs[:-1]) * math.sqrt(1 + 2 / len(level))):
        return Change(len(logs) - 1, math.exp(step), len(logs) - 1, len(logs) - 1)
    return None


def with_gross_steps(track: Track, known: list[Finding], threshold: float) -> list[Finding]:
    """Adds the steps that `asv compare` marks between two neighbours.

    Each replaces a detected step that lies nearby.
    """
    found = []
    for before, after in track.boundaries():
        old, new = track.levels[before.position].value, track.levels[after.position].value
        if 0 < old < new * FACTOR and new < old * FACTOR:  # nearly all pairs are this close, which is quick to check
            continue
        marked = track.by_points(before.position, after.position)
        size = abs(math.log(marked.ratio or math.inf))
        if marked.unconfirmed and size > math.log1p(threshold):
            finding = finding_at(track, marked.status, before, after, ratio=marked.ratio, detail=_doubt(after))
            alike = [f for f in known if f.kind is marked.status and f.overlaps(finding.base, finding.head)]
            placed = any(f.open and f.base <= finding.base and finding.head <= f.head for f in alike)
            if not placed and not any(_is_spike(track, point, size) for point in (before, after)):
                known = [f for f in known if f not in alike]
                found.append(finding)
    return known + found


def _is_spike(track: Track, point: Point, size: float) -> bool:
    """Whether a step of `size` rests on one point, which those after it contradict."""
    index, levels = track.points.index(point), track.levels
    later, needed = track.points[index + 1 :], 2 if index == 0 else 1
    if levels[point.position].weight > 1 or len(later) < needed:
        return False
    if not index:
        return size < _FIRST_POINT_NOISE
    around, _ = track.step(track.points[index - 1].position, later[0].position)
    return abs(around) < size / 4 and size < math.log(ALWAYS_MARKED)


def climb(track: Track, points: list[Point], threshold: float) -> Iterator[Finding]:
    """Finds a steady rise in a series that is too short to show its noise, using the noise of the machine's others.

    Ratios are left out, since they are assumed to have little noise anyway.
    """
    short = len(points) >= _CLIMB_POINTS and len(track.points) < ENOUGH_POINTS
    if not short or track.key.metric.signal is Signal.RATIO or any(point.disturbed for point in points):
        return
    logs, (old, new) = logs_of(points), (track.levels[point.position].code for point in (points[0], points[-1]))
    rise = float(logs[-2:].mean() - logs[:2].mean())
    least = max(math.log(FACTOR), math.log1p(threshold), STEP_DEVIATIONS * track.usual_noise, track.explains(2))
    steady = np.diff(logs).min() > -_CLIMB_SETBACK * rise and logs[-2:].min() - logs[1] > rise / 2
    if old != new and rise > least and steady:
        ratio = math.exp(logs[-2:].mean() - logs[0])
        yield finding_at(track, Status.SLOWER, points[0], points[-1], ratio=ratio, detail=DRIFT)


def _doubt(point: Point) -> str:
    return f"measured on a disturbed machine: {point.detail}" if point.disturbed else ""


def unseen(track: Track, points: list[Point]) -> Iterator[Finding]:
    """A hint that spans the recent points, if their code changed.

    Noise can hide a small slowdown wherever it lies, and so can a series too short to show its noise.
    """
    recent = points[-_RECENT:]
    old, new = (track.levels[point.position].code for point in (recent[0], recent[-1]))
    if old != new and noise(logs_of(recent)) > LIMIT / 4:
        yield finding_at(track, Status.SLOWER, recent[0], recent[-1], weak=True)
