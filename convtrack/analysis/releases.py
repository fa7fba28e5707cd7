"""Findings that blame a release of a dependency, from the places where versions change and from comparisons.

They use raw times. A ratio to a reference that the release slowed too would show nothing, or even a gain.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

from packaging.utils import canonicalize_name

from ..branch import Branch
from ..project import Project
from ..series import Metric, Series, Signal
from ..store.comparisons import Report
from ..store.history import History, Key, Point, Run
from ..upgrade import Upgrade, in_order
from ..verdict import Basis, Status, Verdict
from .evidence import MARKED_DEVIATIONS, Track, Trial, way
from .findings import BROKEN_AS, Finding, undoes
from .pooling import ALWAYS_MARKED
from .reconcile import speaks_against
from .verdicts import log_ratio

_POINTS = 5  # on each side of a change of versions, that give its level
_LEAST_STEP = 0.05
Setting = tuple[str, str]  # a machine and an environment


class Crossing(NamedTuple):
    """A place in a series' history where the versions that it loads change.

    Its `finding` is weak unless the series moved there.
    """

    upgrade: Upgrade
    finding: Finding
    loaded: Mapping[str, str]  # all that it loaded with the old versions


class ReleaseTrial(NamedTuple):
    """The verdict of an interleaved comparison on one series, between two sets of versions."""

    upgrade: Upgrade
    report: Report
    verdict: Verdict


class ReleaseHistory:
    """What is known of the dependencies' releases along one branch. `commits` holds the comparisons of commits."""

    def __init__(
        self,
        project: Project,
        branch: Branch,
        history: History,
        reports: list[Report],
        commits: Mapping[tuple[Series, str], list[Trial]],
        higher_is_better: Callable[[Series], bool],
    ) -> None:
        self._project, self._branch, self._history, self._commits = project, branch, history, commits
        self._higher_is_better = higher_is_better
        self._runs = {(run.machine, run.environment, run.position): run for run in history.runs}
        self._trials: dict[tuple[Series, str], list[ReleaseTrial]] = defaultdict(list)
        for report in reports:
            if upgrade := Upgrade.parse(report.base, report.head or ""):
                for verdict in report.verdicts:
                    self._trials[verdict.series, verdict.metric].append(ReleaseTrial(upgrade, report, verdict))
        self._tracks: dict[tuple[Series, str], list[Key]] = defaultdict(list)
        self._crossings: dict[tuple[Series, str], list[Crossing]] = defaultdict(list)
        earlier = _predecessors(history.runs, project.has_matrix)
        for key in history.tracks:
            if key.metric.signal is not Signal.RATIO and key.series.judged(key.metric.name):
                self._tracks[subject := (key.series, key.metric.name)].append(key)
                found = self._crossings_of(key, earlier.get((key.machine, key.environment)))
                self._crossings[subject] += (c for c in found if not self._came_with_a_commit(subject, c.upgrade))

    @property
    def crossings(self) -> list[Crossing]:
        return [crossing for each in self._crossings.values() for crossing in each]

    def trials(self, finding: Finding) -> list[ReleaseTrial]:
        return self._trials.get((finding.series, finding.metric.quantity), [])

    def may_explain(self, finding: Finding) -> bool:
        """Whether a step lies where a release is proved or suspected to have moved the series."""
        there = (
            crossing
            for crossing in self._crossings.get((finding.series, finding.metric.quantity), ())
            if crossing.finding.machine == finding.machine
            and finding.overlaps(crossing.finding.base, crossing.finding.head)
        )
        return any(
            any(trial.verdict.bad and trial.upgrade.overlaps(crossing.upgrade) for trial in self.trials(finding))
            or not (crossing.finding.weak or self._refutation(crossing))
            for crossing in there
        )

    def findings(self) -> Iterator[tuple[Upgrade, Finding]]:
        """Yields the proved findings, each with the fewest packages that show it, and then the suspected ones."""
        for subject in dict.fromkeys([*self._trials, *self._crossings]):
            proved = self._proved(subject)
            for trial in proved:
                if metric := next((m for m in trial.verdict.series.metrics if m.name == trial.verdict.metric), None):
                    yield trial.upgrade, self._closed_if_fixed(trial.upgrade, self._placed(trial, metric))
            suspects = (c for c in self._crossings.get(subject, ()) if not c.finding.weak and c.finding.change.bad)
            for crossing in {(c.upgrade, c.finding.machine): c for c in suspects}.values():
                if any(trial.upgrade.overlaps(crossing.upgrade) for trial in proved):
                    continue
                if refutation := self._refutation(crossing):
                    yield crossing.upgrade, replace(crossing.finding, refutation=refutation)
                else:
                    yield crossing.upgrade, self._closed_if_fixed(crossing.upgrade, crossing.finding)

    def _proved(self, subject: tuple[Series, str]) -> list[ReleaseTrial]:
        bad = {trial.upgrade: trial for trial in self._trials.get(subject, ()) if trial.verdict.bad}

        def has_a_narrower(upgrade: Upgrade) -> bool:
            return any(other.is_within(upgrade) and not upgrade.is_within(other) for other in bad)

        return [t for u, t in bad.items() if not has_a_narrower(u) and not self._came_with_a_commit(subject, u)]

    def _came_with_a_commit(self, subject: tuple[Series, str], upgrade: Upgrade) -> bool:
        """Whether a commit that requires these versions was found slower. That commit then gets the alert."""
        asked = (trial.verdict.differences for trial in self._commits.get(subject, ()) if trial.verdict.bad)
        return any(all(each.get(b.name) == [b.old, b.new] for b in upgrade.bumps) for each in asked)

    def _refutation(self, crossing: Crossing) -> Verdict | None:
        finding = crossing.finding
        covering = (t for t in self.trials(finding) if crossing.upgrade.is_within(t.upgrade))
        here = (trial.verdict for trial in covering if trial.report.machine == finding.machine)
        return next((verdict for verdict in here if speaks_against(verdict, finding)), None)

    def _placed(self, trial: ReleaseTrial, metric: Metric) -> Finding:
        """Makes a proved finding, at the place where its series met the new versions, or else where any result did."""
        report, lead = trial.report, trial.upgrade.bumps[0]
        crossings = self._crossings.get((trial.verdict.series, metric.name), ())
        spans = [(c.finding.base, c.finding.head) for c in crossings if c.upgrade.overlaps(trial.upgrade)]
        positions = [run.position for run in self._history.runs if run.versions.get(lead.name) == lead.new]
        position = min(positions, default=self._branch.positions.get(report.commit, len(self._branch.commits) - 1))
        span = max(spans, default=(position, position))
        return Finding(trial.verdict, metric, report.machine, report.environment, *span, *span)

    def _closed_if_fixed(self, upgrade: Upgrade, finding: Finding) -> Finding:
        """The finding, closed if the project has gone back to an earlier release, or a later one has undone it."""
        lead, subject = upgrade.bumps[0], (finding.series, finding.metric.name)
        seen: dict[bool, list[tuple[int, float]]] = {True: [], False: []}  # the points with the release, and without
        for key in self._tracks.get(subject, ()):
            for point in self._history.tracks[key]:
                if lead.name in point.dependencies:
                    has_it = any(b.includes(point.dependencies.get(b.name, b.old)) for b in upgrade.bumps)
                    seen[has_it].append((point.position, self._run(key, point).started))
        if seen[True]:
            last, latest = map(max, zip(*seen[True], strict=True))
            if back := [position for position, started in seen[False] if position > last and started > latest]:
                return finding.fixed(last, min(back)).with_detail(f"{lead.name} {lead.new} is no longer used")
        for later, _, verdict in self.trials(finding):
            if not (bump := next((b for b in later.bumps if b.name == lead.name and lead.includes(b.old)), None)):
                continue
            gain = verdict.status is Status.FASTER and undoes(finding.ratio or 1, verdict.ratio or 1)
            is_fixed = verdict.status is Status.NEW if finding.kind.broken else gain
            if is_fixed:
                places = (c.finding.head for c in self._crossings.get(subject, ()) if c.upgrade.overlaps(later))
                at = max(places, default=finding.head)
                return finding.fixed(at - 1, at).with_detail(f"undone in {bump.name} {bump.new}")
        return finding

    def _run(self, key: Key, point: Point) -> Run:
        return self._runs[key.machine, key.environment, point.position]

    def _crossings_of(self, key: Key, earlier: Setting | None) -> Iterator[Crossing]:
        points = self._history.tracks[key]
        for index, (before, after) in enumerate(pairwise(points), 1):
            if before.dependencies and after.dependencies and before.dependencies != after.dependencies:
                sides = [points[max(0, index - _POINTS) : index][::-1], points[index : index + _POINTS]]
                if self._run(key, before).started > self._run(key, after).started:  # old commits, measured later
                    sides.reverse()
                yield from self._crossing(key, sides[0], sides[1], sides[0][0].dependencies)
        theirs = earlier and key._replace(machine=earlier[0], environment=earlier[1])
        if theirs and (old := self._history.tracks.get(theirs)):
            new = [point for point in points if point.position >= old[-1].position] or points[-1:]
            pinned = self._run(theirs, old[-1]).versions  # results of earlier releases store no more than this
            loaded = old[-1].dependencies or {canonicalize_name(n): v for n, v in pinned.items() if v and n != "python"}
            for crossing in self._crossing(key, old[::-1][:_POINTS], new[:_POINTS], loaded):
                if theirs.machine == key.machine:
                    yield crossing if old[-1].dependencies else crossing._replace(loaded={})
                elif all(in_order(bump.old) < in_order(bump.new) for bump in crossing.upgrade.bumps):
                    unknown = replace(crossing.finding.change, ratio=None, low=None, high=None)
                    yield crossing._replace(finding=replace(crossing.finding, change=unknown, weak=True))

    def _crossing(self, key: Key, old: list[Point], new: list[Point], loaded: Mapping[str, str]) -> Iterator[Crossing]:
        """Yields a crossing if the versions differ between `old` and `new`. Each starts with its nearest point."""
        before, after = old[0], new[0]
        if not (upgrade := Upgrade.between(loaded, after.dependencies)):
            return
        # With no ratio to steady it, a time is as noisy as any plain benchmark's.
        judged = key._replace(metric=key.metric._replace(signal=Signal.TIME)) if key.metric.timed else key
        inverse = self._higher_is_better(key.series)
        track = Track(judged, self._history.tracks[key], self._branch.commits, higher_is_better=inverse)
        alike = before.version == after.version and (before.stamp == after.stamp or not after.stamp)
        change, moved = track.verdict(Status.SLOWER, Basis.POINTS), False
        if before.value is not None and after.value is None:
            change, moved = replace(change, status=BROKEN_AS[after.outcome], detail=after.detail), alike
        elif before.value is not None and alike:
            was, now = ([track.flipped(p.value or 0) for p in _leading_points_alike(side)] for side in (old, new))
            step = log_ratio(median(was), median(now))
            error = track.deviation * math.sqrt(1 / len(was) + 1 / len(now))
            least = math.log1p(self._project.threshold(key.series, self._branch) or _LEAST_STEP)
            change = track.verdict(way(step), Basis.POINTS, track.ratio(median(was), median(now)), 2 * error)
            moved = abs(step) > max(least, min(MARKED_DEVIATIONS * error, math.log(ALWAYS_MARKED)))
            moved = moved and log_ratio(was[0], now[0]) / step > 0.5  # or the step lies at a commit nearby
        base, head = sorted((before.position, after.position))
        finding = Finding(change, key.metric, key.machine, key.environment, base, head, base, head, weak=not moved)
        yield Crossing(upgrade, finding, loaded)


def _leading_points_alike(points: list[Point]) -> Iterator[Point]:
    first = points[0]
    return takewhile(
        lambda p: p.value is not None and (p.setup, p.dependencies) == (first.setup, first.dependencies), points
    )


def _predecessors(runs: list[Run], has_matrix: bool) -> dict[Setting, Setting]:
    """Maps each machine and environment to the one whose history it continues.

    An environment that is named after its versions gives way to another with each upgrade. The entries of a matrix
    run side by side instead. A hosted runner may be another machine every night, in the same environment.
    """
    by_setting: dict[Setting, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.started):
        by_setting[run.machine, run.environment].append(run)

    def follows(old: list[Run], new: list[Run]) -> bool:
        last, first = old[-1], new[0]
        if last.machine != first.machine:
            return last.environment == first.environment and last.started < first.started
        shared = has_matrix and not {run.position for run in old}.isdisjoint(run.position for run in new)
        return last.started < first.started and not shared and _without_versions(last) == _without_versions(first)

    found = {}
    for setting, own in by_setting.items():
        if earlier := [other for other, theirs in by_setting.items() if other != setting and follows(theirs, own)]:
            found[setting] = max(earlier, key=lambda other: (other[0] == setting[0], by_setting[other][-1].started))
    return found


def _without_versions(run: Run) -> str:
    """An environment's name less its requirements, which leaves its type, its Python and its variables."""
    name = run.environment
    for package, version in run.versions.items():
        name = name.replace(f"-{package}{version}", "", 1)
    return name
