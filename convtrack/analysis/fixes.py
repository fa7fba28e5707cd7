"""Decides whether a slowdown is still there, from the later steps and the newest points of its track."""

import math
from bisect import bisect_left
from dataclasses import replace

from ..store.history import Point
from ..verdict import Status
from .changes import WINDOW
from .evidence import Track
from .findings import Finding, undoes
from .pooling import ALWAYS_MARKED
from .steps import SHORT, middle
from .verdicts import log_ratio

_BACK_DEVIATIONS = 3.0  # by which the newest points must have come down again


def with_fixes(track: Track, steps: list[Finding]) -> list[Finding]:
    """Closes the slowdowns that later steps undo."""
    steps = sorted(steps, key=lambda finding: finding.head)
    return [_closed_if_undone(track, step, steps[number:]) for number, step in enumerate(steps, 1)]


def _closed_if_undone(track: Track, finding: Finding, later_steps: list[Finding]) -> Finding:
    """Marks the slowdown as fixed if a later step undoes it. If that step is only a hint, the slowdown becomes one."""
    if not (finding.kind is Status.SLOWER and finding.open and finding.ratio):
        return finding
    since = 1.0
    for later in later_steps:
        since *= later.ratio or 1
        if later.kind is Status.FASTER and undoes(finding.ratio, since) and not _is_too_early_to_tell(track, later):
            return finding.fixed(later.base, later.head) if later.open else replace(finding, weak=True)
    return finding


def _is_too_early_to_tell(track: Track, gain: Finding) -> bool:
    """Whether a gain rests on the newest point or two, and those are disturbed or give only a hint."""
    after = [point for point in track.points[-SHORT:] if point.position >= gain.head]
    return len(after) < SHORT and (gain.weak or all(point.disturbed for point in after))


def closed_when_over(track: Track, groups: list[list[Point]], steps: list[Finding]) -> list[Finding]:
    """Keeps each slowdown open for as long as the newest points are slower than those before it, and no longer."""
    found: list[Finding] = []
    for step in sorted(steps, key=lambda finding: -finding.head):
        next_rise = next((f.base for f in reversed(found) if f.open and f.kind is Status.SLOWER), None)
        found.append(_closed_when_over(track, groups, step, next_rise))
    return found[::-1]


def _closed_when_over(track: Track, groups: list[list[Point]], finding: Finding, next_rise: int | None) -> Finding:
    """Closes or reopens one slowdown by the level of the newest points.

    It is also over if it was gone by `next_rise`, the position after which a later slowdown begins. Levels are used
    since the sizes of later steps can mislead: a step that starts at a spike is too large. A step up from one low
    point, back to the level before that, was never a slowdown.
    """
    if finding.weak or finding.kind is not Status.SLOWER or not finding.ratio:
        return finding
    for points in groups:
        base, head = (bisect_left(points, at, key=lambda p: p.position) for at in (finding.base, finding.head))
        if head < len(points) and (points[base].position, points[head].position) == (finding.base, finding.head):
            break
    else:
        return finding
    usual = [point for point in points if point.position not in track.dips]
    earlier = [point for point in usual if point.position <= finding.base] or points[: base + 1]
    later = [point for point in usual if point.position >= finding.head] or points[head:]
    size, before = math.log(finding.ratio), _level_at_the_end(track, earlier)

    def left(some: list[Point]) -> float:
        return log_ratio(before, middle(some))

    def is_back(some: list[Point]) -> bool:
        gone = size - left(some)
        return undoes(math.exp(size), math.exp(-gone)) and gone > _BACK_DEVIATIONS * track.deviation

    meanwhile = [point for point in later if next_rise is not None and point.position <= next_rise]
    if len(meanwhile) > WINDOW and is_back(meanwhile[-WINDOW:]):
        later = meanwhile
    newest = later[-SHORT:]
    if finding.fixed_at is not None:
        after_the_fix = [point for point in later if point.position >= finding.fixed_at][:SHORT]
        if not after_the_fix or left(after_the_fix) < max(size / 2, _BACK_DEVIATIONS * track.deviation):
            return finding
        finding = replace(finding, fixed_at=None, fixed_after=None)
    if not is_back(newest):
        shrunk = size - left(newest) > max(size / 3, _BACK_DEVIATIONS * track.deviation) and not finding.change.detail
        return finding.with_detail(f"it has since shrunk to {math.expm1(left(newest)):+.0%}") if shrunk else finding
    returns = (n for n, point in enumerate(later) if is_back([point]) and is_back(later[n : n + SHORT]))
    if (back := next(returns, len(later) - 1)) == 0:
        return replace(finding, weak=True)
    return finding.fixed(later[back - 1].position, later[back].position)


def _level_at_the_end(track: Track, points: list[Point]) -> float:
    """Returns the level at the last point. A single measurement may be an outlier, unless it is a very large gain."""
    recent = points[-WINDOW:]
    if sum(recent[0].position < dip < recent[-1].position for dip in track.dips) > SHORT:
        return middle(recent)  # where dips crowd, not all of them stand out
    level = track.levels[points[-1].position]
    if level.weight > 1 or len(points) < SHORT:
        return level.value
    usual = middle(points[-SHORT:])
    return usual if log_ratio(level.value, usual) < math.log(ALWAYS_MARKED) else level.value
