"""What one track's history shows by itself, before anything is measured again."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby, pairwise
from statistics import median
from typing import Any

import numpy as np

from ..series import Metric, Outcome, Series, Signal
from ..store.history import Point
from ..verdict import THRESHOLD, Basis, Status, Verdict
from .changes import Change, Values, find_changes, noise
from .evidence import FACTOR, LIMIT, Track, logs_of, way
from .pooling import ALWAYS_MARKED
from .verdicts import log_ratio

_HINT_STRICTNESS = 0.25
_RECENT, _SHORT = 20, 3  # points
_NEWEST_SUSPECT, _NEWEST_HINT = 7.0, 1.5  # deviations by which the newest point alone must stand out
_STEP_DEVIATIONS = 3.5  # by which a step must stand out, where no ratio has taken the machine's noise away
_BACK_DEVIATIONS = 3.0  # by which the newest points must have come down again
_LEAST_SHARE = 0.3  # of a step, that must lie between the two commits that are blamed
_QUIET = 0.015  # the deviation of a point, under which two setups can be seen to agree
_LEAST_BRIDGED = 0.05  # the smallest step that counts where it takes the points of two setups to see it
_DEVICE_TIME_NOISE = 0.1  # at the GPU's power limit
_FIRST_POINT_NOISE = 0.25  # it has no earlier neighbour to show it for a spike
_DRIFT = "a slow drift over these commits"
BROKEN_AS = {Outcome.WRONG: Status.WRONG, Outcome.FAILED: Status.FAILED, Outcome.UNSUPPORTED: Status.UNSUPPORTED}


class State(StrEnum):
    """Where a finding stands, surest first. It follows from the finding's verdicts, and is stored nowhere."""

    CONFIRMED = "confirmed"
    SUSPECTED = "suspected"
    FIXED = "fixed"
    REFUTED = "refuted"
    HINT = "hint"


@dataclass(frozen=True)
class Finding:
    """A verdict with its place: `change` came after commit `base`, up to and with commit `head`.

    Commits are positions in the history. Noise blurs the place of a step, so `earliest` and `latest` widen that range
    to where it may lie. A fix lies after `fixed_after`, up to and with `fixed_at`.
    """

    change: Verdict  # slower, faster or broken
    metric: Metric
    machine: str
    environment: str
    base: int
    head: int
    earliest: int
    latest: int
    weak: bool = False  # too weak to show, but worth a comparison
    refutation: Verdict | None = None
    fixed_at: int | None = None
    fixed_after: int | None = None

    @property
    def series(self) -> Series:
        return self.change.series

    @property
    def kind(self) -> Status:
        return self.change.status

    @property
    def ratio(self) -> float | None:
        return self.change.ratio

    @property
    def higher_is_better(self) -> bool:
        return self.change.higher_is_better

    @property
    def verdict(self) -> Verdict:
        """The last word on it."""
        return self.refutation or self.change

    @property
    def tested(self) -> Verdict | None:
        """The comparison that confirmed or refuted it."""
        return self.verdict if self.verdict.basis is Basis.INTERLEAVED else None

    @property
    def state(self) -> State:
        if self.weak:
            return State.HINT
        if self.refutation:
            return State.REFUTED
        if self.fixed_at is not None:
            return State.FIXED
        return State.SUSPECTED if self.change.basis is Basis.POINTS else State.CONFIRMED

    @property
    def open(self) -> bool:
        return self.state in (State.SUSPECTED, State.CONFIRMED)

    @property
    def is_drift(self) -> bool:
        return self.change.detail == _DRIFT

    def overlaps(self, earliest: int, latest: int) -> bool:
        return self.earliest < latest and earliest < self.latest

    def fixed(self, after: int, at: int) -> "Finding":
        return replace(self, fixed_after=max(after, self.head), fixed_at=at)

    def with_detail(self, detail: str) -> "Finding":
        return replace(self, change=replace(self.change, detail=detail))


def undoes(slowdown: float, later: float) -> bool:
    """Whether `later`, a ratio too, takes a slowdown back. Two noisy ratios never cancel exactly."""
    return math.log(slowdown * later) < max(min(LIMIT, math.log(slowdown) / 2), min(0.1, math.log(slowdown) / 4))


def of_track(track: Track, threshold: float, hints: bool, device_times: list[Point]) -> list[Finding]:
    """A track's findings, each of which lies where the code changed. `device_times` are those behind its ratios."""
    found = list(_breakages(track)) if track.key.metric.quantity == track.key.series.first_quantity else []
    if track.steady:
        jumps = list(_jumps(track, threshold))
        return [*found, *jumps, *_creeping(track, jumps, threshold)]
    groups, bridged = _comparable(track), _bridged(track)
    steps = [finding for group in groups for finding in _steps(track, group, threshold, hinting=False)]
    for group in (group for group in bridged if group not in groups):
        for step in _steps(track, group, max(threshold, _LEAST_BRIDGED), hinting=False):
            if step.open and not any(
                f.open and f.kind is step.kind and f.overlaps(step.base, step.head) for f in steps
            ):
                steps.append(step)
    steps += _gross_steps(track, steps, threshold)
    steps = list(_with_fixes([_against_device_time(finding, device_times) for finding in steps]))
    steps = [_while_it_lasts(track, bridged, finding) for finding in steps]
    found += [f for f in steps if not f.weak or track.levels[f.base].code != track.levels[f.head].code]
    for group in groups if hints else ():
        found += _steps(track, group, min(threshold, THRESHOLD), hinting=True)
        found += _unseen(track, group)
    return found + (list(_steps_between_setups(track)) if hints else [])


def finding_at(track: Track, kind: Status, before: Point, after: Point, weak: bool = False, **fields: Any) -> Finding:
    """What two stored points show. `fields` are those of its verdict."""
    key, span = track.key, (before.position, after.position)
    change = replace(track.verdict(kind, Basis.POINTS), **fields)
    return Finding(change, key.metric, key.machine, key.environment, *span, *span, weak)


def _comparable(track: Track) -> list[list[Point]]:
    alike = defaultdict(list)
    for point in track.points:
        alike[point.setup].append(point)
    return list(alike.values())


def _bridged(track: Track) -> list[list[Point]]:
    """The points of each setup, but in a quiet series, a setup that starts at the level of the last one continues it.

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
    old, first, following = _middle(earlier[-_SHORT:]), later[0].value or 0, _middle(later[1 : 1 + _SHORT] or later)
    if abs(log_ratio(old, first)) >= LIMIT or (deviation := noise(logs_of(track.points))) >= _QUIET:
        return False
    return abs(log_ratio(old, following)) < LIMIT or abs(log_ratio(first, following)) > _STEP_DEVIATIONS * deviation


def _middle(points: list[Point]) -> float:
    return median(point.value or 0 for point in points)


def _creeping(track: Track, jumps: list[Finding], threshold: float) -> Iterator[Finding]:
    """The changes of level in a nearly exact value, such as peak memory, that no two neighbours show by themselves."""
    groups = _comparable(track) if track.key.metric.signal is not Signal.EXACT else []
    for finding in (finding for group in groups for finding in _steps(track, group, threshold, hinting=False)):
        if not finding.weak and not any(finding.overlaps(jump.base, jump.head) for jump in jumps):
            yield _while_it_lasts(track, groups, finding)


def _while_it_lasts(track: Track, groups: list[list[Point]], finding: Finding) -> Finding:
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
        return log_ratio(before, _middle(some))

    def is_back(some: list[Point]) -> bool:
        gone = size - left(some)
        return undoes(math.exp(size), math.exp(-gone)) and gone > _BACK_DEVIATIONS * track.deviation

    newest = points[head:][-_SHORT:]
    if finding.fixed_at is not None:
        after_the_fix = [point for point in points[head:] if point.position >= finding.fixed_at][:_SHORT]
        if not after_the_fix or left(after_the_fix) < max(size / 2, _BACK_DEVIATIONS * track.deviation):
            return finding
        finding = replace(finding, fixed_at=None, fixed_after=None)
    if not is_back(newest):
        shrunk = size - left(newest) > max(size / 3, _BACK_DEVIATIONS * track.deviation) and not finding.change.detail
        return finding.with_detail(f"it has since shrunk to {math.expm1(left(newest)):+.0%}") if shrunk else finding
    returns = (n for n in range(head, len(points)) if is_back([points[n]]) and is_back(points[n : n + _SHORT]))
    if (back := next(returns, len(points) - 1)) == head:
        return replace(finding, weak=True)
    return finding.fixed(points[back - 1].position, points[back].position)


def _level_up_to(track: Track, points: list[Point], last: int) -> float:
    """The level at a point. One that was measured only once may be an outlier, unless it is a gross gain."""
    level = track.levels[points[last].position]
    if level.weight > 1 or last + 1 < _SHORT:
        return level.value
    usual = _middle(points[last + 1 - _SHORT : last + 1])
    return usual if log_ratio(level.value, usual) < math.log(ALWAYS_MARKED) else level.value


def _against_device_time(finding: Finding, times: list[Point]) -> Finding:
    """Makes a hint of a large step in a ratio that our own time does not share.

    A reference may pick another kernel in another process.
    """
    step = math.log(finding.ratio or 1)
    before = [point.value for point in times if point.value and point.position <= finding.base][-3:]
    after = [point.value for point in times if point.value and point.position >= finding.head][:1]
    if before and after and abs(step) >= _DEVICE_TIME_NOISE and math.log(after[0] / median(before)) / step < 0.25:
        return replace(finding, weak=True)
    return finding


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
    """The changes of a value without noise, of which one point is enough."""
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


def _steps(track: Track, points: list[Point], threshold: float, hinting: bool) -> Iterator[Finding]:
    """The detector's changes, each moved to the nearest change of code that it may lie at. The rest are hints."""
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
            yield from () if hinting else [weak]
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
            explained = min(before, after) < _SHORT and abs(size) <= track.explains(min(before, after))
            pooled, _ = track.step(points[first - 1].position, points[last].position)
            if (unsure and abs(size) < _STEP_DEVIATIONS * error) or explained or pooled / size < _LEAST_SHARE:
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
            detail=_DRIFT if change.drift else _doubt(points[last]),
        )
        yield replace(finding, earliest=points[cuts[0] - 1].position, latest=points[cuts[-1]].position)


def _gross_steps(track: Track, known: list[Finding], threshold: float) -> list[Finding]:
    """What `asv compare` marks between two neighbours. It replaces a step that the detector has put nearby."""
    found = []
    for before, after in track.boundaries():
        old, new = track.levels[before.position].value, track.levels[after.position].value
        if 0 < old < new * FACTOR and new < old * FACTOR:  # as nearly all are, and far quicker to see
            continue
        marked = track.by_points(before.position, after.position)
        size = abs(math.log(marked.ratio or math.inf))
        if marked.unconfirmed and size > math.log1p(threshold):
            finding = finding_at(track, marked.status, before, after, ratio=marked.ratio, detail=_doubt(after))
            alike = [f for f in known if f.kind is marked.status and f.overlaps(finding.base, finding.head)]
            placed = any(f.open and f.base <= finding.base and finding.head <= f.head for f in alike)
            if not placed and not any(_is_spike(track, point, size) for point in (before, after)):
                known[:] = [f for f in known if f not in alike]
                found.append(finding)
    return found


def _is_spike(track: Track, point: Point, size: float) -> bool:
    """Whether a step of `size` rests on one point, which those after it contradict."""
    index, levels = track.points.index(point), track.levels
    if levels[point.position].weight > 1 or len(later := track.points[index + 1 :]) < 1 + (not index):
        return False
    if not index:
        return size < _FIRST_POINT_NOISE
    around, _ = track.step(track.points[index - 1].position, later[0].position)
    return abs(around) < size / 4 and size < math.log(ALWAYS_MARKED)


def _with_fixes(steps: list[Finding]) -> Iterator[Finding]:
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


def is_slight(finding: Finding) -> bool:
    """Whether stored points alone would not be marked for it."""
    return finding.kind is Status.SLOWER and (finding.ratio or math.inf) < FACTOR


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


def _unseen(track: Track, points: list[Point]) -> Iterator[Finding]:
    """A hint that spans the recent points, if their code changed.

    Noise can hide a small slowdown wherever it lies, and so can a series too short to show its noise.
    """
    recent = points[-_RECENT:]
    old, new = (track.levels[point.position].code for point in (recent[0], recent[-1]))
    if old != new and noise(logs_of(recent)) > LIMIT / 4:
        yield finding_at(track, Status.SLOWER, recent[0], recent[-1], weak=True)


def _steps_between_setups(track: Track) -> Iterator[Finding]:
    """Hints at the slowdowns that coincide with a change of setup.

    A new harness or driver may explain a step, but may also hide a real one.
    """
    for before, after in pairwise(list(run) for _, run in groupby(track.points, lambda point: point.setup)):
        old, new = (median(point.value or 0 for point in side) for side in (before[-3:], after[:3]))
        changed = track.levels[before[-1].position].code != track.levels[after[0].position].code
        if changed and (step := log_ratio(old, new)) > LIMIT:
            yield finding_at(track, Status.SLOWER, before[-1], after[0], weak=True, ratio=math.exp(step))
