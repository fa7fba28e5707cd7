"""What "no open alerts" covers: how the newest code stands against the baseline, and what nobody has tested."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise
from statistics import median, median_low
from typing import NamedTuple

from ..series import Series
from ..store.history import Key, Point
from ..verdict import THRESHOLD, Basis, Status, Verdict
from . import baseline
from .alerts import Alert
from .evidence import Track
from .findings import Finding
from .overview import Analysis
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
        """Whether its alerts make up at least half of it. The rest is drift, or lies in a gap."""
        ratios = [finding.ratio for _, finding in self.causes]
        if not (self.verdict.ratio and all(ratios)):
            return bool(ratios)
        return sum(math.log(ratio or 1) for ratio in ratios) >= math.log(self.verdict.ratio) / 2


def leans_slower(verdict: Verdict) -> bool:
    """Whether a comparison that stayed undecided has its whole interval beyond the threshold."""
    return verdict.basis is Basis.INTERLEAVED and (verdict.low or 0) > 1 + THRESHOLD


class Suspect(NamedTuple):
    """A step up where both the code and the way of measuring changed, which no comparison has tested."""

    key: Key
    before: Point
    after: Point
    ratio: float


class Coverage(NamedTuple):
    """How lately the CPU's or the GPU's series were measured, going by the middle one of them."""

    on_gpu: bool
    series: int
    older: int  # of those, the series that were last measured before `position`
    newer: int  # and those that were measured after it
    position: int
    behind: int  # the later commits that touch the library
    late: bool


class Standing:
    """Where one branch stands. `suite` has today's series."""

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
        self.suspects = sorted((s for track in self._tracks for s in self._suspects(track)), key=lambda s: -s.ratio)
        self.measured = self._newest_positions()
        self.coverage = list(self._coverage())

    @property
    def slower(self) -> list[Against]:
        """What is slower than the baseline or broken: what is not accepted first, then times, and the worst first."""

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
        """For each series the newest verdict, and on other machines a slowdown whose alert still stands."""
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
        """Sorts the verdict that counts last: that on the newest code, but never one that tells nothing."""
        v, code = each.verdict, len(self.branch.library_range(-1, each.head))
        decided = v.status is not Status.UNDECIDED
        return decided or leans_slower(v), code, decided, v.pairs > 0, v.bad, v.pairs

    def _since(self, base: int) -> dict[tuple[Series, str], list[Against]]:
        """Every comparison with the baseline's code, and what each track says of its newest point against that."""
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

    def _suspects(self, track: Track) -> Iterator[Suspect]:
        """Those after the baseline, which answers for all before it."""
        key, subject = track.key, (track.key.series, track.key.metric.quantity)
        start = max(self.baseline or -1, self.analysis.project.first_position(key.series, self.branch))
        runs = [list(run) for _, run in groupby(track.points, lambda point: point.setup)]
        for earlier, later in pairwise(runs):
            before, after = earlier[-1], later[0]
            if after.position <= start or not self.analysis.changing([track], before.position, after.position):
                continue
            sides = earlier[-_LEVEL_POINTS:], later[:_LEVEL_POINTS], track.points[-_LEVEL_POINTS:][-len(runs[-1]) :]
            old, new, now = (median(point.value or 0 for point in side) for side in sides)
            error = track.deviation * math.sqrt(1 / len(sides[0]) + 1 / len(sides[1]))
            least = max(math.log1p(track.threshold or key.metric.threshold), _DEVIATIONS * error)
            tested = any(
                trial.base <= before.position and after.position <= trial.head and trial.verdict.status in _TESTED
                for trial in self._trials.get(subject, ())
            )
            known = any(f.overlaps(before.position, after.position) for _, f in self._slowdowns[subject])
            if min(log_ratio(old, new), log_ratio(old, now)) > least and not (tested or known):
                yield Suspect(key, before, after, math.exp(log_ratio(old, new)))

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
                middle, branch = median_low(positions), self.branch
                later = [at for at in branch.library_range(middle, len(branch.commits)) if branch.is_on_line(at)]
                waited = time.time() - branch.log[branch.commits[later[0]]].time if later else 0
                late = len(later) > LATE_CHANGES or waited > LATE_DAYS * 86400
                older = sum(bool(branch.library_range(position, middle)) for position in positions)
                newer = sum(bool(branch.library_range(middle, position)) for position in positions)
                yield Coverage(on_gpu, len(positions), older, newer, middle, len(later), late)
