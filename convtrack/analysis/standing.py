"""What "no open alerts" covers: how the newest code stands against the baseline, and what nobody has tested."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise
from statistics import median_low
from typing import NamedTuple

from ..series import Series
from ..store.history import Key, Point
from ..verdict import THRESHOLD, Basis, Status, Verdict
from . import baseline
from .alerts import Alert
from .evidence import Track
from .findings import Finding
from .overview import Analysis
from .steps import middle
from .verdicts import log_ratio

LATE_DAYS, LATE_CHANGES = 3, 10
_LEVEL_POINTS, _DEVIATIONS = 3, 3.0
_TESTED = (Status.SLOWER, Status.FASTER, Status.SAME, Status.BOUNDED)


class Against(NamedTuple):
    """The verdict on one series between the baseline and the commit at `head`, with the alerts that account for it."""

    verdict: Verdict
    machine: str
    environment: str
    head: int
    causes: tuple[tuple[Alert, Finding], ...] = ()

    @property
    def explained(self) -> bool:
        """Whether its alerts account for at least half of the change. The rest is drift, or lies in a gap."""
        ratios = [finding.ratio for _, finding in self.causes]
        if not (self.verdict.ratio and all(ratios)):
            return bool(ratios)
        return sum(math.log(ratio or 1) for ratio in ratios) >= math.log(self.verdict.ratio) / 2


def leans_slower(verdict: Verdict) -> bool:
    """Whether a comparison that stayed undecided has its whole interval beyond the threshold."""
    return verdict.basis is Basis.INTERLEAVED and (verdict.low or 0) > 1 + THRESHOLD


class Suspect(NamedTuple):
    """A step up or a failure where both the code and the way of measuring changed, which no comparison has tested."""

    key: Key
    before: Point
    after: Point
    ratio: float | None  # None for a failure
    earlier_environment: str  # that of `before`


class Coverage(NamedTuple):
    """How recently the CPU's or the GPU's series were measured, judged by the median series."""

    on_gpu: bool
    series: int
    older: int  # of those, the series that were last measured before `position`
    newer: int  # and those that were measured after it
    position: int
    behind: int  # the later commits that touch the library
    late: bool


class Standing:
    """How one branch stands against its baseline. `suite` holds the series that the benchmarks have today."""

    def __init__(self, analysis: Analysis, suite: Collection[Series]) -> None:
        self.analysis, self.branch = analysis, analysis.branch
        self.baseline = baseline.position(analysis.project, self.branch)
        self._tracks = [track for key, track in analysis.tracks.items() if key.series in suite and track.points]
        self._trials = {subject: trials for subject, trials in analysis.trials.items() if subject[0] in suite}
        self._slowdowns: dict[tuple[Series, str], list[tuple[Alert, Finding]]] = defaultdict(list)
        for alert in (alert for alert in analysis.alerts if not alert.improvement):
            for finding in alert.findings:
                self._slowdowns[finding.series, finding.metric.quantity].append((alert, finding))
        self.against = [] if self.baseline is None else self._against(self.baseline)
        self.suspects = sorted(self._suspects(), key=lambda suspect: -(suspect.ratio or math.inf))
        self.has_comparable_points = bool(self._trials) or any(len(track.points) > 1 for track in self._tracks)
        self.measured = self._newest_positions()
        self.coverage = list(self._coverage())
        last_points = ((key.series, track.all_points[-1]) for key, track in analysis.tracks.items())
        self.failing = {
            series
            for series, point in last_points
            if series in suite and point.outcome.broken and point.position >= self.measured.get(series, 0)
        }

    @property
    def slower(self) -> list[Against]:
        """The series that are slower than the baseline or broken.

        Unaccepted ones come first, then times, worst first.
        """

        def order(each: Against) -> tuple[object, ...]:
            accepted = bool(each.causes) and all(finding in alert.settled for alert, finding in each.causes)
            return accepted, not (each.verdict.timed or each.verdict.status.broken), each.verdict.rank

        return sorted((each for each in self.against if each.verdict.bad), key=order)

    @property
    def unbounded(self) -> list[Verdict]:
        """The series that were compared with the baseline and got no bound, the most suspicious first."""
        left = (each.verdict for each in self.against if each.verdict.status is Status.UNDECIDED)
        return sorted((v for v in left if v.basis is Basis.INTERLEAVED), key=lambda v: -(v.low or 0))

    def _against(self, base: int) -> list[Against]:
        """Returns each series' newest verdict, and any other machine's slowdown whose alert is still open."""
        found = []
        for subject, every in self._since(base).items():
            ranked = sorted(every, key=self._weight)
            newest = ranked[-1]
            for each in {(each.machine, each.environment): each for each in ranked}.values():
                standing = [(a, f) for a, f in self._slowdowns[subject] if f.open and base < f.head]
                if each.verdict.basis is Basis.INTERLEAVED:  # both its sides had the same releases
                    standing = [(alert, finding) for alert, finding in standing if not alert.upgrade]
                causes = tuple(pair for pair in standing if each.verdict.bad and pair[1].base < each.head)
                if each is newest or any(finding.machine == each.machine for _, finding in causes):
                    found.append(each._replace(causes=causes))
        return found

    def _weight(self, each: Against) -> tuple[bool, int, bool, bool, bool, int]:
        """Returns a sort key that puts last the verdict to show: the one on the newest code, unless it says nothing."""
        v, code = each.verdict, len(self.branch.library_range(-1, each.head))
        decided = v.status is not Status.UNDECIDED
        return decided or leans_slower(v), code, decided, v.pairs > 0, v.bad, v.pairs

    def _since(self, base: int) -> dict[tuple[Series, str], list[Against]]:
        """Returns every comparison with the baseline's code, and each track's newest point set against that code."""
        contents, found = self.branch.contents(), defaultdict(list)
        for subject, trials in self._trials.items():
            for trial in trials:
                if contents[trial.base] == contents[base] and trial.head > base:
                    found[subject].append(Against(trial.verdict, trial.machine, trial.environment, trial.head))
        for track in self._tracks:
            key, last = track.key, track.points[-1].position
            start = next((p.position for p in track.points if contents[p.position] == contents[base]), None)
            if start is not None and contents[last] != contents[base] and last > base:
                least = 1 + key.metric.threshold if track.steady and not track.threshold else None  # as for an alert
                if (verdict := track.between(start, last, least)).basis is not Basis.OTHER_SETUP:
                    found[key.series, key.metric.quantity].append(Against(verdict, key.machine, key.environment, last))
        return found

    def _suspects(self) -> Iterator[Suspect]:
        by_machine = defaultdict(list)
        for track in self._tracks:
            by_machine[track.key._replace(environment="")].append(track)
        for tracks in by_machine.values():
            for track in tracks:
                ended = (other for other in tracks if other.points[-1].position < track.points[0].position)
                replaced = max(ended, key=lambda other: other.points[-1].position, default=None)
                for suspect in (*_rises(track, replaced), *_failure(track)):
                    if self._is_untested(track, suspect):
                        yield suspect

    def _is_untested(self, track: Track, suspect: Suspect) -> bool:
        """Whether no comparison or alert covers the suspect. Places before the baseline do not count."""
        series, base, head = track.key.series, suspect.before.position, suspect.after.position
        subject = series, track.key.metric.quantity
        start = max(self.baseline or -1, self.analysis.project.first_position(series, self.branch))
        tested = any(
            trial.base <= base and head <= trial.head and trial.verdict.status in _TESTED
            for trial in self._trials.get(subject, ())
        )
        known = any(f.overlaps(base, head) for _, f in self._slowdowns[subject])
        return head > start and not (tested or known) and bool(self.analysis.changing([track], base, head))

    def _newest_positions(self) -> dict[Series, int]:
        """Where each series was last measured or compared, on any machine."""
        newest: dict[Series, int] = defaultdict(int)
        for track in self._tracks:
            newest[track.key.series] = max(newest[track.key.series], track.all_points[-1].position)
        for (series, _), trials in self._trials.items():
            heads = (trial.head for trial in trials if trial.verdict.status is not Status.UNDECIDED)
            newest[series] = max(newest[series], *heads, 0)
        return newest

    def _coverage(self) -> Iterator[Coverage]:
        for on_gpu in (False, True):
            if positions := [position for series, position in self.measured.items() if series.on_gpu == on_gpu]:
                usual, branch = median_low(positions), self.branch
                later = [at for at in branch.library_range(usual, len(branch.commits)) if branch.is_on_line(at)]
                waited = time.time() - branch.log[branch.commits[later[0]]].time if later else 0
                late = len(later) > LATE_CHANGES or waited > LATE_DAYS * 86400
                older = sum(bool(branch.library_range(position, usual)) for position in positions)
                newer = sum(bool(branch.library_range(usual, position)) for position in positions)
                yield Coverage(on_gpu, len(positions), older, newer, usual, len(later), late)


def _rises(track: Track, replaced: Track | None) -> Iterator[Suspect]:
    """The lasting steps up at a change of setup, or from the environment that this track's has `replaced`."""
    tracks = [replaced, track] if replaced else [track]
    runs = [(each.key.environment, list(run)) for each in tracks for _, run in groupby(each.points, lambda p: p.setup)]
    newest = runs[-1][1][-_LEVEL_POINTS:]
    for (environment, earlier), (_, later) in pairwise(runs):
        if later[0].position < track.points[0].position:  # the replaced track reports its own
            continue
        sides = earlier[-_LEVEL_POINTS:], later[:_LEVEL_POINTS], newest
        old, new, now = map(middle, sides)
        error = track.deviation * math.sqrt(1 / len(sides[0]) + 1 / len(sides[1]))
        least = max(math.log1p(track.threshold or track.key.metric.threshold), _DEVIATIONS * error)
        if min(log_ratio(old, new), log_ratio(old, now)) > least:
            yield Suspect(track.key, earlier[-1], later[0], math.exp(log_ratio(old, new)), environment)


def _failure(track: Track) -> Iterator[Suspect]:
    """Yields a suspect if the series once ran and now fails. There is no alert if its benchmark was edited there."""
    key, last_good = track.key, track.points[-1]
    if track.all_points[-1].outcome.broken and key.metric.quantity == key.series.first_quantity:
        first_bad = next(point for point in track.all_points if point.position > last_good.position)
        yield Suspect(key, last_good, first_bad, None, key.environment)
