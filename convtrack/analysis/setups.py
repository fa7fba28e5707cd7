"""Which points of a track can be compared, where the timer, the case or the versions changed along it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median

from ..store.history import Point
from ..verdict import Status
from .changes import noise
from .evidence import LIMIT, Track, logs_of
from .findings import Finding, finding_at
from .steps import SHORT, STEP_DEVIATIONS, middle
from .verdicts import log_ratio

_QUIET = 0.015  # the deviation of a point, under which two setups can be seen to agree


def comparable(track: Track) -> list[list[Point]]:
    alike = defaultdict(list)
    for point in track.points:
        alike[point.setup].append(point)
    return list(alike.values())


def bridged(track: Track) -> list[list[Point]]:
    """Groups the points by setup, and in a quiet series joins a setup to the one before it if their levels agree.

    Otherwise a step just after a change of timer would have a single point before it, which may be an outlier.
    """
    groups: dict[object, list[Point]] = defaultdict(list)
    continues: dict[object, object] = {}
    earlier: list[Point] = []
    for setup, alike in groupby(track.points, lambda point: point.setup):
        run = list(alike)
        if setup not in continues:
            continues[setup] = continues[earlier[0].setup] if earlier and _agree(track, earlier, run) else setup
        groups[continues[setup]] += (earlier := run)
    return list(groups.values())


def _agree(track: Track, earlier: list[Point], later: list[Point]) -> bool:
    """Whether a setup starts at the level of the one before it, and not just because its first point strayed."""
    old, first, following = middle(earlier[-SHORT:]), later[0].value or 0, middle(later[1 : 1 + SHORT] or later)
    if abs(log_ratio(old, first)) >= LIMIT or (deviation := noise(logs_of(track.points))) >= _QUIET:
        return False
    return abs(log_ratio(old, following)) < LIMIT or abs(log_ratio(first, following)) > STEP_DEVIATIONS * deviation


def steps_between(track: Track) -> Iterator[Finding]:
    """Yields a hint for each slowdown that coincides with a change of setup.

    A new harness or driver may explain a step, but may also hide a real one.
    """
    for before, after in pairwise(list(run) for _, run in groupby(track.points, lambda point: point.setup)):
        old, new = (median(point.value or 0 for point in side) for side in (before[-3:], after[:3]))
        changed = track.levels[before[-1].position].code != track.levels[after[0].position].code
        if changed and (step := log_ratio(old, new)) > LIMIT:
            yield finding_at(track, Status.SLOWER, before[-1], after[0], weak=True, ratio=math.exp(step))
