"""Alerts: the one account of the history that `convkit regressions`, the site and GitHub issues all give."""

import math
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise

from ..measure.check import Report
from ..repository import Repository, TrackError
from ..store import comparisons, history, quarantine, triage
from ..store.triage import Decision, Entry
from . import findings, reconcile
from .findings import CONFIRMED, FIXED, HINT, REFUTED, SUSPECTED, Finding
from .verdicts import BROKEN

_STATES = (CONFIRMED, SUSPECTED, FIXED, REFUTED)


@dataclass
class Alert:
    """The series that moved the same way after commit `base`, up to and with `head`. The worst comes first."""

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
        return self.findings[0].kind == "faster"

    @property
    def state(self) -> str:
        return min((finding.state for finding in self.findings), key=_STATES.index)

    @property
    def open(self) -> bool:
        """Whether somebody still has to look at it."""
        settled = self.triage is not None and self.triage.decision in (Decision.ACCEPTED, Decision.NOISE)
        return self.state in (CONFIRMED, SUSPECTED) and not self.improvement and not settled

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(finding.series for finding in self.findings))

    @property
    def span(self) -> tuple[int, int]:
        """The positions between which the change may lie, by its most certain finding."""
        surest = min(self.findings, key=_certainty)
        return surest.earliest, surest.latest

    @property
    def command(self) -> str:
        """Reproduces the worst finding."""
        worst, commits = self.findings[0], [self.base[:8], self.head[:8]]
        if worst.timed:
            return shlex.join(
                ["convkit", "check", *commits, "--bench", re.escape(worst.series).replace("\\-", "-") + "$"]
            )
        benchmark = "Kernels" if worst.series.startswith("kernels/") else "peak_memory"
        return shlex.join(["asv", "continuous", *commits, "--bench", benchmark])

    def matches(self, repository: Repository, base: str, head: str, series: list[str]) -> bool:
        """Whether a decision or an issue about that range and those series is about this alert."""
        positions = repository.positions
        if base not in positions or head not in positions or self.improvement:
            return False
        return (
            self.span[0] < positions[head]
            and positions[base] < self.span[1]
            and not set(series).isdisjoint(self.series)
        )


@dataclass(frozen=True)
class SetupChange:
    """A machine's versions changed between two measured commits. No commit is to blame for what moved there."""

    machine: str
    position: int
    versions: dict[str, list[str | None]]  # name: [before, after]


@dataclass
class Status:
    history: history.History
    trials: dict[str, list[reconcile.Trial]]
    alerts: list[Alert]
    hints: list[Finding]
    setup_changes: list[SetupChange]
    last_reports: dict[str, float] = field(default_factory=dict)
    upgrades: list[Report] = field(default_factory=list)  # the newest comparison of two torches, by device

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


def status(repository: Repository, hints: bool = False) -> Status:
    stored = history.load(repository)
    trials = reconcile.trials_by_series(comparisons.load(repository, stored.warnings), repository.positions)
    timed: dict[str, list[Finding]] = defaultdict(list, {series: [] for series in trials})
    found: list[Finding] = []
    for key, points in stored.tracks.items():
        for finding in findings.of_track(key, points, hints):
            if finding.timed:
                times = stored.tracks.get(key._replace(metric="time"), [])
                timed[finding.series].append(findings.against_device_time(finding, times))
            else:
                found.append(finding)
    for series, seen in timed.items():
        found += reconcile.weigh(seen, trials.get(series, []))
    found = [f for f in found if repository.library_range(f.earliest, f.latest)]  # else it can only be the machine

    alerts = _group(repository, [finding for finding in found if finding.state != HINT])
    for entry in triage.load(repository):
        for alert in alerts:
            if alert.matches(repository, entry.base, entry.head, entry.series):
                alert.triage = None if entry.decision is Decision.OPEN else entry
    reported = comparisons.last_reports(repository, stored.warnings)
    for run in stored.runs:
        reported[run.machine] = max(run.started, reported.get(run.machine, 0))
    weak = [finding for finding in found if finding.state == HINT and finding.kind != "faster"]
    compared = comparisons.load_upgrades(repository, stored.warnings)
    upgrades = list({report.on_gpu: report for report in compared}.values())
    stored.warnings += quarantine.warnings(repository)
    return Status(stored, trials, alerts, weak, _setup_changes(stored), reported, upgrades)


def _certainty(finding: Finding) -> tuple[bool, bool, int]:
    return finding.state == REFUTED, finding.state == SUSPECTED, finding.latest - finding.earliest


def _severity(finding: Finding) -> tuple[bool, int, int, float]:
    """Open before closed; then broken cases, times and memory, each with the confirmed and the largest first."""
    kind = 0 if finding.kind in BROKEN else 1 if finding.timed else 2
    return not finding.open, kind, _STATES.index(finding.state), -abs(math.log(finding.ratio or 2))


def _group(repository: Repository, found: list[Finding]) -> list[Alert]:
    """The best placed findings found the alerts, and the vaguer ones join an alert that their range allows."""
    groups: list[list[Finding]] = []
    for finding in sorted(found, key=_certainty):
        same_way = (group for group in groups if (group[0].kind == "faster") == (finding.kind == "faster"))
        fitting = [group for group in same_way if finding.earliest < group[0].head <= finding.latest]
        if finding.state == CONFIRMED:  # proof over many commits says nothing about any one of them
            touching = repository.library_range(finding.base, finding.head)
            fitting = [g for g in fitting if repository.library_range(g[0].base, g[0].head) == touching]
        if group := min(fitting, key=lambda group: abs(group[0].head - finding.head), default=None):
            if not any((f.series, f.metric, f.state) == (finding.series, finding.metric, finding.state) for f in group):
                group.append(finding)
        else:
            groups.append([finding])

    alerts = []
    for group in groups:
        first = group[0]
        touching = repository.library_range(first.base, first.head)
        if not touching:  # the step is at a commit that changed no code, so it is misplaced
            first = replace(first, base=first.earliest, head=first.latest)
            touching = repository.library_range(first.base, first.head)
        base, head = repository.commits[touching[0] - 1], repository.commits[touching[-1]]
        # The first finding is the headline, so it must be one that has the alert's state.
        ordered = sorted(group, key=lambda finding: (_STATES.index(finding.state), _severity(finding)))
        alerts.append(Alert(base, head, len(touching), ordered))
    return sorted(alerts, key=lambda alert: _severity(alert.findings[0]))


def _setup_changes(stored: history.History) -> list[SetupChange]:
    changes = []
    for machine in stored.machines:
        runs = sorted((run for run in stored.runs if run.machine == machine), key=lambda run: run.started)
        seen = [runs[0].versions]
        for before, after in pairwise(runs):
            if after.versions not in seen:
                seen.append(after.versions)
                pairs = {
                    name: [before.versions.get(name), after.versions.get(name)]
                    for name in before.versions | after.versions
                }
                position = min(run.position for run in runs if run.versions == after.versions)
                changes.append(
                    SetupChange(machine, position, {n: pair for n, pair in pairs.items() if pair[0] != pair[1]})
                )
    return changes
