"""The one analysis of the history that `regressions`, the site and GitHub issues all report."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise

from msgspec.structs import asdict

from ..branch import Branch
from ..errors import FormatError, TrackError
from ..project import Project
from ..series import Series, Signal, benchmark_of, higher_is_better
from ..store import comparisons, history, quarantine, results, triage
from ..store.history import Key, Point, Run
from ..store.results import WHOLE_PACKAGE
from ..verdict import Status
from . import detection, grouping
from .alerts import Alert, severity
from .evidence import Track, Trial, share_noise
from .findings import Finding, State
from .reconcile import best_placed, reconcile, trials_of
from .releases import ReleaseHistory


@dataclass(frozen=True)
class SetupChange:
    """A machine's versions changed between two measured commits. No commit is to blame for what moved there."""

    machine: str
    commit: str
    versions: dict[str, list[str | None]]  # name: [before, after]


class Analysis:
    """The tracks, comparisons and alerts of one branch, by default the config's first, on one machine or on all.

    With `near`, a long history is read only around those positions, and around the changes that were proved between
    them.
    """

    def __init__(
        self,
        project: Project,
        branch: Branch | None = None,
        hints: bool = False,
        machine: str | None = None,
        near: Collection[int] = (),
    ) -> None:
        self.project, self.branch, self._with_hints = project, branch or project.branches[0], hints
        self.listed = _listed_benchmarks(project)
        inverse, warnings = _higher_is_better(self.listed), list[str]()
        self.trials = trials_of(comparisons.load(project, warnings), self.branch, inverse)
        proved = (t for trials in self.trials.values() for t in trials if t.verdict.status.changed)
        between = {at for t in proved for at in (t.base, t.head) if near and min(near) < at < max(near)}
        self.history = history.load(project, self.branch, machine, near, between)
        self.history.warnings += warnings
        self._threshold = cache(lambda series: project.threshold(series, self.branch))
        contents = cache(lambda series: self.branch.contents(partial(project.may_load, series)))
        self.tracks: dict[Key, Track] = {}
        for key, points in _judged(self.history.tracks):
            series, tried = key.series, self.trials.get((key.series, key.metric.quantity), [])
            threshold, times = self._threshold(series), self._device_times(key)
            self.tracks[key] = Track(key, points, contents(series), tried, threshold, inverse(series), times)
        share_noise(self.tracks.values())
        self._started: dict[tuple[str, str], list[float]] = defaultdict(list)  # by machine and environment
        for run in self.history.runs:
            self._started[run.machine, run.environment].append(run.started)
        upgrades = comparisons.load_upgrades(project, self.history.warnings)
        self.releases = ReleaseHistory(project, self.branch, self.history, upgrades, self.trials, inverse)

    @cached_property
    def _findings(self) -> list[Finding]:
        """The findings that a commit can be blamed for, within the config's thresholds and first commits."""
        project, branch, found = self.project, self.branch, []
        tracks: dict[tuple[Series, str], list[Track]] = defaultdict(list, {subject: [] for subject in self.trials})
        for key, track in self.tracks.items():
            tracks[key.series, key.metric.quantity].append(track)
        for (series, quantity), own in tracks.items():
            if not (metric := series.judged(quantity)):
                continue
            asked, tried = self._threshold(series), self.trials.get((series, quantity), [])
            seen = [f for track in own for f in self._of_track(track, asked)]
            seen = [replace(f, weak=True) if self.releases.may_explain(f) else f for f in seen]
            start = project.first_position(series, branch)
            if metric.signal is Signal.EXACT and not tried:
                judged = best_placed(seen)
            else:
                changing = partial(self.changing, own)
                judged = list(reconcile(metric, seen, tried, self.speaks_for, changing, self._is_gross))
            for f in judged:
                large = f.ratio is None or abs(math.log(f.ratio)) >= math.log1p(asked or 0)
                if large and f.head > start and branch.library_range(f.earliest, f.latest):
                    found += self._with_its_fix_placed(f, own, tried)
        removed = {series for (series, _), own in tracks.items() if self._is_removed(series, own)}
        return [replace(f, removed=True) if f.series in removed else f for f in found]

    def _is_removed(self, series: Series, tracks: list[Track]) -> bool:
        """Whether a benchmark has left the suite. The list alone may be stale, so later results must lack it too."""
        if not (self.listed and tracks) or any(benchmark_of(name) in self.listed for name in series.metrics.values()):
            return False
        return max(track.all_points[-1].position for track in tracks) < self.history.runs[-1].position

    def _of_track(self, track: Track, threshold: float | None) -> list[Finding]:
        threshold = track.key.metric.threshold if threshold is None else threshold
        return detection.of_track(track, threshold, self._with_hints)

    def _device_times(self, key: Key) -> list[Point]:
        on_device = next((m for m in key.series.metrics if m.signal is Signal.DEVICE_TIME), None)
        return self.history.tracks.get(key._replace(metric=on_device), []) if on_device and key.metric.timed else []

    def _is_gross(self, f: Finding) -> bool:
        track = self.tracks.get(Key(f.machine, f.environment, f.series, f.metric))
        return bool(track and f.state is State.SUSPECTED and f.kind is Status.SLOWER and track.disputes(f.base, f.head))

    def speaks_for(self, trial: Trial, finding: Finding) -> bool:
        """Whether a trial ran on the finding's machine, in its environment or in one that has since replaced it."""
        ours, theirs = (self._started[finding.machine, each.environment] for each in (finding, trial))
        side_by_side = trial.environment != finding.environment and max(ours, default=0) > min(theirs, default=math.inf)
        return trial.machine == finding.machine and not side_by_side

    def _with_its_fix_placed(self, finding: Finding, tracks: list[Track], tried: list[Trial]) -> list[Finding]:
        """The finding with its fix narrowed to the commits that changed the series' code."""
        if finding.fixed_at is None or finding.fixed_after is None:
            return [finding]
        if fixing := self.changing(tracks, finding.fixed_after, finding.fixed_at):
            return [finding.fixed(fixing[0] - 1, fixing[-1])]
        # No code changed where it ended, so it was noise, unless a comparison has proved it.
        proved = any(t.verdict.bad and (t.base, t.head) == (finding.base, finding.head) for t in tried)
        return [replace(finding, fixed_at=None, fixed_after=None)] if proved else []

    def changing(self, tracks: Iterable[Track], base: int, head: int) -> list[int]:
        """Returns the positions after `base`, up to and including `head`, at which the tracks' code may change."""
        left = set(self.branch.library_range(base, head))
        for track in tracks:
            for (before, after), (old, new) in zip(pairwise(track.points), pairwise(track.codes), strict=True):
                if old == new and before.position < head and after.position > base:
                    left -= set(range(before.position + 1, after.position + 1))
        return sorted(left)

    @cached_property
    def hints(self) -> list[Finding]:
        return [finding for finding in self._findings if finding.state is State.HINT]

    @cached_property
    def alerts(self) -> list[Alert]:
        found = grouping.of_commits(
            self.branch, [finding for finding in self._findings if finding.state is not State.HINT]
        )
        for alert in found:
            alert.modules = self._modules(alert)
        found += grouping.of_releases(self.branch, self.releases.findings())
        entries = triage.on_branch(self.project, self.branch)
        for alert in found:
            alert.decide(entries)
        return sorted(found, key=lambda alert: severity(alert.findings[0]))

    def _modules(self, alert: Alert) -> frozenset[str]:
        """The modules that an alert's series load, by the footprints on either side of it."""
        head, series = self.branch.positions[alert.head], set(alert.series)
        known: dict[Series, set[str]] = defaultdict(set)
        for key, track in self.tracks.items():
            if key.series in series:
                index = bisect_left(track.points, head, key=lambda point: point.position)
                for point in track.points[max(0, index - 1) : index + 1]:
                    known[key.series] |= set(self.history.footprints.get(point.footprint, ()))
        loaded = [known[each] for each in series]
        return (
            frozenset().union(*loaded)
            if all(loaded) and not any(WHOLE_PACKAGE in each for each in loaded)
            else frozenset()
        )

    @cached_property
    def setup_changes(self) -> list[SetupChange]:
        return list(_setup_changes(self.branch, self.history))

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.open]


class Overview:
    """The analyses of all of a project's branches.

    An alert that several share is listed once, as open if any has it so.
    """

    def __init__(self, project: Project, branches: Iterable[Branch] = ()) -> None:
        self.project = project
        self.analyses = [Analysis(project, branch) for branch in branches or project.branches]
        places: dict[tuple[str, str, bool], list[Alert]] = defaultdict(list)
        for alert in (alert for analysis in self.analyses for alert in analysis.alerts):
            places[*(alert.ends if alert.upgrade else (alert.base, alert.head)), alert.improvement].append(alert)
        shown = (a for same in places.values() for a in same if a.branch is max(same, key=lambda a: a.open).branch)
        self.alerts = sorted(shown, key=lambda alert: severity(alert.findings[0]))
        changes = (change for analysis in self.analyses for change in analysis.setup_changes)
        self.setup_changes = list({(c.machine, repr(c.versions)): c for c in changes}.values())

        warnings = [warning for analysis in self.analyses for warning in analysis.history.warnings]
        self.last_reports = comparisons.last_reports(project, warnings)
        for run in (run for analysis in self.analyses for run in analysis.history.runs):
            self.last_reports[run.machine] = max(run.started, self.last_reports.get(run.machine, 0))
        of_layers = (report for report in comparisons.load_upgrades(project, warnings) if not report.commit)
        self.upgrades = list({report.on_gpu: report for report in of_layers}.values())  # the newest
        tracks = (track for analysis in self.analyses for track in analysis.tracks.values() if track.points)
        if busy := len({track.key.series for track in tracks if track.points[-1].disturbed}):
            again = f"`{project.command} nightly` and `backfill` measure such points again"
            warnings.append(
                f"the newest points of {busy} series were measured on a busy or throttling machine; {again}"
            )
        warnings += quarantine.warnings(project.root, project.results, *project.results.glob("*/"))
        self.warnings = list(dict.fromkeys(map(project.relative, warnings)))

    @property
    def measured(self) -> bool:
        return any(analysis.history.runs or analysis.trials for analysis in self.analyses)

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.open]

    def named(self, name: str) -> list[Alert]:
        """The alert of that name, or else the slowdowns whose last commit starts with it."""
        slowdowns = [alert for alert in self.alerts if not alert.improvement]
        found = [alert for alert in self.alerts if alert.name == name]
        found = found or [alert for alert in slowdowns if name and not alert.upgrade and alert.head.startswith(name)]
        if len({alert.head for alert in found}) != 1:
            problem = "several alerts match" if found else "there is no alert"
            raise TrackError(f"{problem} {name}; the alerts are: {', '.join(a.id for a in slowdowns) or 'none'}")
        return found


def _listed_benchmarks(project: Project) -> dict[str, results.Listed]:
    """The benchmarks as they were when they were last measured."""
    try:
        return results.read_listing(project.results / results.LISTING)
    except (FormatError, FileNotFoundError):
        return {}


def _higher_is_better(listed: dict[str, results.Listed]) -> Callable[[Series], bool]:
    names = {name for name, entry in listed.items() if higher_is_better(asdict(entry))}
    return lambda series: bool(names) and benchmark_of(series.name) in names


def _judged(tracks: history.Tracks) -> Iterator[tuple[Key, list[Point]]]:
    """Yields the tracks that can raise alerts. A time is among them only if its ratio was never measured."""
    for key, points in tracks.items():
        ratio = key.series.judged(key.metric.name)
        if key.metric.judged:
            yield key, points
        elif ratio and key._replace(metric=ratio) not in tracks:
            yield key._replace(metric=key.metric._replace(signal=Signal.TIME)), points


def _setup_changes(branch: Branch, stored: history.History) -> Iterator[SetupChange]:
    """Where each machine's versions changed. Environments that run side by side, as in a matrix, are no change."""
    for machine in stored.machines:
        runs = sorted((run for run in stored.runs if run.machine == machine), key=lambda run: run.started)
        seen = [runs[0].versions]
        for index, (before, after) in enumerate(pairwise(runs), 1):
            if after.versions not in seen:
                seen.append(after.versions)
                if all(run.versions != before.versions for run in runs[index:]):
                    names = before.versions | after.versions
                    pairs = {name: [_version(before, name), _version(after, name)] for name in names}
                    commit = branch.commits[min(run.position for run in runs if run.versions == after.versions)]
                    yield SetupChange(machine, commit, {n: pair for n, pair in pairs.items() if pair[0] != pair[1]})


def _version(run: Run, name: str) -> str | None:
    """Returns a package's version, "any" if it is not pinned, or None if the environment did not ask for it."""
    return "any" if run.versions.get(name) == "" else run.versions.get(name)
