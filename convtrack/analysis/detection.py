"""What one track's history shows by itself, before anything is measured again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..series import Signal
from ..verdict import THRESHOLD, Basis, Status
from . import setups
from .evidence import Track, way
from .findings import BROKEN_AS, Finding, finding_at
from .fixes import closed_when_over, with_fixes
from .steps import SHORT, climb, steps_in, unseen, with_gross_steps
from .verdicts import log_ratio

_LEAST_BRIDGED = 0.05  # the smallest step that counts if it is seen only across two setups


def of_track(track: Track, threshold: float, hints: bool) -> list[Finding]:
    """Returns a track's findings, each placed where the code changed."""
    found = list(_breakages(track)) if track.key.metric.quantity == track.key.series.first_quantity else []
    if track.steady:
        jumps = list(_jumps(track, threshold))
        return [*found, *jumps, *_creeping(track, jumps, threshold)]
    groups, bridged = setups.comparable(track), setups.bridged(track)
    steps = [finding for group in groups for finding in steps_in(track, group, threshold, hinting=False)]
    for group in (group for group in bridged if group not in groups):
        for step in steps_in(track, group, max(threshold, _LEAST_BRIDGED), hinting=False):
            if step.open and not any(
                f.open and f.kind is step.kind and f.overlaps(step.base, step.head) for f in steps
            ):
                steps.append(step)
    steps = [step for step in steps if not _is_a_dip(track, step)]
    steps = with_gross_steps(track, steps, threshold)
    steps = [replace(f, weak=True) if track.reference_moved(f.base, f.head, f.ratio) else f for f in steps]
    steps = with_fixes(track, steps)
    steps = closed_when_over(track, bridged, steps)
    found += [f for f in steps if not f.weak or track.levels[f.base].code != track.levels[f.head].code]
    for rise in (rise for group in groups for rise in climb(track, group, threshold)):
        if not any(f.open and f.kind is Status.SLOWER and f.overlaps(rise.base, rise.head) for f in found):
            found.append(rise)
    if hints:
        for group in groups:
            found += steps_in(track, group, min(threshold, THRESHOLD), hinting=True)
            found += unseen(track, group)
        found += setups.steps_between(track)
    return found


def _is_a_dip(track: Track, step: Finding) -> bool:
    """Whether a gain rests on nothing but dips."""
    if step.kind is not Status.FASTER:
        return False
    after = [point.position for point in track.points if point.position >= step.head][:SHORT]
    return all(position in track.dips for position in after)


def _breakages(track: Track) -> Iterator[Finding]:
    points = track.all_points
    for index, (before, after) in enumerate(pairwise(points), 1):
        if before.value is not None and after.value is None:
            edited = before.version != after.version or (after.stamp and before.stamp != after.stamp)
            sure = after.stamp and track.key.metric.signal is Signal.EXACT
            about: dict[str, Any] = {"detail": after.detail, "basis": Basis.EXACT if sure else Basis.POINTS}
            finding = finding_at(track, BROKEN_AS[after.outcome], before, after, bool(edited and not sure), **about)
            repair = next((pair for pair in pairwise(points[index:]) if pair[1].value is not None), None)
            if not repair:
                yield finding
            elif not finding.weak:
                yield finding.fixed(repair[0].position, repair[1].position)


def _jumps(track: Track, threshold: float) -> Iterator[Finding]:
    """Yields the changes in a value that has no noise, for which one point is proof enough."""
    limit, boundaries = max(math.log1p(threshold), track.reach), list(track.boundaries())
    basis = Basis.EXACT if track.key.metric.signal is Signal.EXACT else Basis.POINTS
    for index, (before, after) in enumerate(boundaries, 1):
        old, new = before.value or 0, after.value or 0
        if before.setup == after.setup and abs(log_ratio(old, new)) > limit:
            values = {track.key.metric.name: [track.flipped(old), track.flipped(new)]}
            ratio = track.ratio(old, new)
            finding = finding_at(track, way(new - old), before, after, basis=basis, ratio=ratio, differences=values)
            left = min(limit, log_ratio(old, new) / 4)  # sinking just under the threshold is no fix
            undone = (pair for pair in boundaries[index:] if new > old and log_ratio(old, pair[1].value or 0) <= left)
            yield next((finding.fixed(last.position, first.position) for last, first in undone), finding)


def _creeping(track: Track, jumps: list[Finding], threshold: float) -> Iterator[Finding]:
    """Yields the changes of level in a nearly exact value, such as peak memory, that build up over several points."""
    groups = setups.comparable(track) if track.key.metric.signal is not Signal.EXACT else []
    for finding in (finding for group in groups for finding in steps_in(track, group, threshold, hinting=False)):
        if not finding.weak and not any(finding.overlaps(jump.base, jump.head) for jump in jumps):
            yield from closed_when_over(track, groups, [finding])
