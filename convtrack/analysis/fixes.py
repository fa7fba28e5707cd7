"""Whether a slowdown is still there, by the later steps and the newest points of its track."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from ..store.history import Point
from ..verdict import Status
from .evidence import Track
from .findings import Finding, undoes
from .pooling import ALWAYS_MARKED
from .steps import SHORT, middle
from .verdicts import log_ratio

_BACK_DEVIATIONS = 3.0  # by which the newest points must have come down again


def with_fixes(steps: list[Finding]) -> Iterator[Finding]:
    """Closes the slowdowns that later steps undo. Where the step back is only a hint, so was the slowdown."""
    steps = sorted(steps, key=lambda finding: finding.head)
    for number, finding in enumerate(steps, 1):
        since = 1.0
        for later in steps[number:] if finding.kind is Status.SLOWER and finding.open else ():
            since *= later.ratio or 1
            if finding.ratio and later.kind is Status.FASTER and undoes(finding.ratio, since):
                finding = finding.fixed(later.base, later.head) if later.open else replace(finding, weak=True)
                break
        yield finding


def while_it_lasts(track: Track, groups: list[list[Point]], finding: Finding) -> Finding:
    """Keeps a slowdown open for as long as the newest points are slower than those before it, and no longer.

    The sizes of later steps can mislead, since one that starts at a spike is too large. And a step up from one low
    point, to no more than the level before that, was never a slowdown.
    """
    if finding.weak or finding.kind is not Status.SLOWER or not finding.ratio:
        return finding
    for points in groups:
        base, head = (bisect_left(points, at, key=lambda p: p.position) for at in (finding.base, finding.head))
        if head < len(points) and (points[base].position, points[head].position) == (finding.base, finding.head):
            break
    else:
        return finding
    size, before = math.log(finding.ratio), _level_up_to(track, points, base)

    def left(some: list[Point]) -> float:
        return log_ratio(before, middle(some))

    def is_back(some: list[Point]) -> bool:
        gone = size - left(some)
        return undoes(math.exp(size), math.exp(-gone)) and gone > _BACK_DEVIATIONS * track.deviation

    newest = points[head:][-SHORT:]
    if finding.fixed_at is not None:
        after_the_fix = [point for point in points[head:] if point.position >= finding.fixed_at][:SHORT]
        if not after_the_fix or left(after_the_fix) < max(size / 2, _BACK_DEVIATIONS * track.deviation):
            return finding
        finding = replace(finding, fixed_at=None, fixed_after=None)
    if not is_back(newest):
        shrunk = size - left(newest) > max(size / 3, _BACK_DEVIATIONS * track.deviation) and not finding.change.detail
        return finding.with_detail(f"it has since shrunk to {math.expm1(left(newest)):+.0%}") if shrunk else finding
    returns = (n for n in range(head, len(points)) if is_back([points[n]]) and is_back(points[n : n + SHORT]))
    if (back := next(returns, len(points) - 1)) == head:
        return replace(finding, weak=True)
    return finding.fixed(points[back - 1].position, points[back].position)


def _level_up_to(track: Track, points: list[Point], last: int) -> float:
    """The level at a point. One that was measured only once may be an outlier, unless it is a gross gain."""
    level = track.levels[points[last].position]
    if level.weight > 1 or last + 1 < SHORT:
        return level.value
    usual = middle(points[last + 1 - SHORT : last + 1])
    return usual if log_ratio(level.value, usual) < math.log(ALWAYS_MARKED) else level.value
