"""Alerts: the one account of the history that `regressions`, the site and GitHub issues all give."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

from ..errors import TrackError
from ..project import Project
from ..repository import Branch
from ..series import Metric, Series, Signal
from ..store import comparisons, history, quarantine, triage
from ..store.comparisons import Status
from ..store.triage import Decision, Entry
from . import findings
from .findings import Finding, State
from .reconcile import Trials, reconcile, trials_of

_STATES = list(State)


@dataclass
class Alert:
    """The series that moved the same way after commit `base`, up to and with `head`. The worst comes first."""

    branch: Branch
    base: str
    head: str
    commits: int  # in that range that touch the library
    findings: list[Finding]
    triage: Entry | None = None

    @property
    def id(self) -> str:
        return self.head[:8]

    @property
    def improvement(self) -> bool:
        return self.findings[0].kind is Status.FASTER

    @property
    def state(self) -> State:
        return min((finding.state for finding in self.findings), key=_STATES.index)

    @property
    def open(self) -> bool:
        """Whether somebody still has to look at it."""
        settled = self.triage is not None and self.triage.decision in (Decision.ACCEPTED, Decision.NOISE)
        return self.state in (State.CONFIRMED, State.SUSPECTED) and not self.improvement and not settled

    @property
    def series(self) -> list[Series]:
        return list(dict.fromkeys(finding.series for finding in self.findings))

    @property
    def span(self) -> tuple[int, int]:
        """The positions between which the change may lie, by its most certain finding."""
        surest = min(self.findings, key=_certainty)
        return surest.earliest, surest.latest

    def matches(self, base: str, head: str, names: Iterable[str]) -> bool:
        """Whether a decision or an issue about that range and the series of those names is about this alert."""
        positions = self.branch.positions
        if base not in positions or head not in positions or self.improvement:
            return False
        overlaps = self.span[0] < positions[head] and positions[base] < self.span[1]
        return overlaps and not {series.name for series in self.series}.isdisjoint(names)


@dataclass(frozen=True)
class SetupChange:
    """A machine's versions changed between two measured commits. No commit is to blame for what moved there."""

    machine: str
    commit: str
    versions: dict[str, list[str | None]]  # name: [before, after]


class Analysis:
    """All that is known of one branch, by default the config's first."""

    def __init__(self, project: Project, branch: Branch | None = None, hints: bool = False) -> None:
        self.branch = branch = branch or project.branches[0]
        self.history = history.load(project, branch)
        self.trials = trials_of(comparisons.load(project, self.history.warnings), branch.positions)
        found = list(_findings(project, branch, self.history.tracks, self.trials, hints))
        self.hints = [f for f in found if f.state is State.HINT and f.kind is not Status.FASTER]
        self.alerts = _group(branch, [finding for finding in found if finding.state is not State.HINT])
        for entry in triage.load(project):
            for alert in self.alerts:
                if alert.matches(entry.base, entry.head, entry.series):
                    alert.triage = None if entry.decision is Decision.OPEN else entry
        self.setup_changes = list(_setup_changes(branch, self.history))

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.open]


class Overview:
    """All that is known of a project. An alert that several branches share stands once, open if it is on any."""

    def __init__(self, project: Project, branches: Iterable[Branch] = ()) -> None:
        self.project = project
        self.analyses = [Analysis(project, branch) for branch in branches or project.branches]
        places: dict[tuple[str, str, bool], list[Alert]] = defaultdict(list)
        for alert in (alert for analysis in self.analyses for alert in analysis.alerts):
            places[alert.base, alert.head, alert.improvement].append(alert)
        shown = (a for same in places.values() for a in same if a.branch is max(same, key=lambda a: a.open).branch)
        self.alerts = sorted(shown, key=lambda alert: _severity(alert.findings[0]))
        changes = (change for analysis in self.analyses for change in analysis.setup_changes)
        self.setup_changes = list({(c.machine, repr(c.versions)): c for c in changes}.values())

        warnings = [warning for analysis in self.analyses for warning in analysis.history.warnings]
        self.last_reports = comparisons.last_reports(project, warnings)
        for run in (run for analysis in self.analyses for run in analysis.history.runs):
            self.last_reports[run.machine] = max(run.started, self.last_reports.get(run.machine, 0))
        self.upgrades = list({r.on_gpu: r for r in comparisons.load_upgrades(project, warnings)}.values())  # the newest
        warnings += quarantine.warnings(project.root, project.results, *project.results.glob("*/"))
        self.warnings = list(dict.fromkeys(map(project.relative, warnings)))

    @property
    def measured(self) -> bool:
        return any(analysis.history.runs or analysis.trials for analysis in self.analyses)

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.open]

    def named(self, name: str) -> list[Alert]:
        """The alerts whose id starts with `name`. Two share an id if one commit ends both their ranges."""
        slowdowns = [alert for alert in self.alerts if not alert.improvement]
        found = [alert for alert in slowdowns if name and alert.head.startswith(name)]
        if len({alert.head for alert in found}) != 1:
            problem = "several alerts match" if found else "there is no alert"
            raise TrackError(f"{problem} {name}; the alerts are: {', '.join(a.id for a in slowdowns) or 'none'}")
        return found


def _findings(
    project: Project, branch: Branch, tracks: history.Tracks, trials: Trials, hints: bool
) -> Iterator[Finding]:
    """Those that a commit can be blamed for, and that the config's thresholds and first commits let count."""
    threshold = cache(lambda series: project.threshold(series, branch))
    seen: dict[tuple[Series, Metric], list[Finding]] = defaultdict(list, {subject: [] for subject in trials})
    for finding in findings.of_tracks(tracks, hints, threshold):
        seen[finding.series, finding.metric].append(finding)
    for (series, metric), found in seen.items():
        tried = trials.get((series, metric), [])
        least, start = math.log1p(threshold(series) or 0), project.first_position(series, branch)
        for f in found if metric.signal is Signal.EXACT and not tried else reconcile(metric, found, tried):
            large = f.ratio is None or abs(math.log(f.ratio)) >= least
            if large and f.head > start and branch.library_range(f.earliest, f.latest):
                yield f


def _certainty(finding: Finding) -> tuple[bool, bool, int]:
    return finding.state is State.REFUTED, finding.state is State.SUSPECTED, finding.latest - finding.earliest


def _severity(finding: Finding) -> tuple[bool, int, int, float]:
    """Open before closed; then broken cases, times and memory, each with the confirmed and the largest first."""
    kind = 0 if finding.kind.broken else 1 if finding.metric.timed else 2
    return not finding.open, kind, _STATES.index(finding.state), -abs(math.log(finding.ratio or 2))


def _group(branch: Branch, found: list[Finding]) -> list[Alert]:
    """The best placed findings found the alerts, and the vaguer ones join an alert that their range allows."""
    groups: list[list[Finding]] = []
    for finding in sorted(found, key=_certainty):
        same_way = (group for group in groups if (group[0].kind is Status.FASTER) == (finding.kind is Status.FASTER))
        fitting = [group for group in same_way if finding.earliest < group[0].head <= finding.latest]
        if finding.state is State.CONFIRMED:  # proof over many commits says nothing about any one of them
            touching = branch.library_range(finding.base, finding.head)
            fitting = [g for g in fitting if branch.library_range(g[0].base, g[0].head) == touching]
        if group := min(fitting, key=lambda group: abs(group[0].head - finding.head), default=None):
            if not any((f.series, f.metric, f.state) == (finding.series, finding.metric, finding.state) for f in group):
                group.append(finding)
        else:
            groups.append([finding])

    alerts = []
    for group in groups:
        first = group[0]
        touching = branch.library_range(first.base, first.head)
        if not touching:  # the step is at a commit that changed no code, so it is misplaced
            first = replace(first, base=first.earliest, head=first.latest)
            touching = branch.library_range(first.base, first.head)
        base, head = branch.commits[touching[0] - 1], branch.commits[touching[-1]]
        # The first finding is the headline, so it must be one that has the alert's state.
        ordered = sorted(group, key=lambda finding: (_STATES.index(finding.state), _severity(finding)))
        alerts.append(Alert(branch, base, head, len(touching), ordered))
    return sorted(alerts, key=lambda alert: _severity(alert.findings[0]))


def _setup_changes(branch: Branch, stored: history.History) -> Iterator[SetupChange]:
    """Environments that run side by side, as those of a matrix do, are no change."""
    for machine in stored.machines:
        runs = sorted((run for run in stored.runs if run.machine == machine), key=lambda run: run.started)
        seen = [runs[0].versions]
        for index, (before, after) in enumerate(pairwise(runs), 1):
            if after.versions not in seen:
                seen.append(after.versions)
                if all(run.versions != before.versions for run in runs[index:]):
                    names = before.versions | after.versions
                    pairs = {name: [before.versions.get(name), after.versions.get(name)] for name in names}
                    commit = branch.commits[min(run.position for run in runs if run.versions == after.versions)]
                    yield SetupChange(machine, commit, {n: pair for n, pair in pairs.items() if pair[0] != pair[1]})
