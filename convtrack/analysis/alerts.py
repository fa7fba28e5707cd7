"""An alert: the findings that lie at one place, and what was decided about them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..branch import Branch
from ..series import Series
from ..store.triage import Decision, Entry
from ..upgrade import Upgrade
from ..verdict import Status
from .findings import Finding, State

_STATES = list(State)


@dataclass
class Alert:
    """The series that moved the same way after commit `base`, up to and with `head`. The worst comes first.

    With an `upgrade` it blames that and no commit, and the two commits only tell where the history met it.
    """

    branch: Branch
    base: str
    head: str
    commits: int  # in that range that touch the library
    findings: list[Finding]
    triage: Entry | None = None  # the newest decision about any of them
    decisions: list[tuple[Entry, list[Finding]]] = field(default_factory=list)  # oldest first, with what each covers
    settled: list[Finding] = field(default_factory=list)  # those that are accepted, or marked as noise
    modules: frozenset[str] = frozenset()  # the project's files that its series load, if footprints tell of them all
    id: str = ""  # its last commit, followed by its base if another alert ends there too; or the release
    upgrade: Upgrade = field(default_factory=Upgrade)

    @property
    def improvement(self) -> bool:
        return self.findings[0].kind is Status.FASTER

    @property
    def name(self) -> str:
        """Its id, made unique: an improvement can end at the commit of a slowdown."""
        return f"faster-{self.id}" if self.improvement else self.id

    @property
    def state(self) -> State:
        """The state of its surest finding, among those that keep it open if any do."""
        return self.findings[0].state

    @property
    def open(self) -> bool:
        """Whether somebody still has to look at it."""
        return not self.improvement and any(finding.open and finding not in self.settled for finding in self.findings)

    @property
    def series(self) -> list[Series]:
        return list(dict.fromkeys(finding.series for finding in self.findings))

    @property
    def span(self) -> tuple[int, int]:
        """The positions between which the change may lie, by its most certain finding."""
        surest = min(self.findings, key=certainty)
        return surest.earliest, surest.latest

    @property
    def ends(self) -> tuple[str, str]:
        """What it lies between, as a decision or an issue names that."""
        return (
            self.upgrade.pins
            if self.upgrade
            else (self.branch.commits[self.span[0]], self.branch.commits[self.span[1]])
        )

    def matches(self, base: str, head: str, names: Iterable[str], improvement: bool = False) -> bool:
        """Whether a decision or an issue about that range and the series of those names is about this alert."""
        if self.upgrade or "==" in base:
            overlaps = self.upgrade.overlaps(Upgrade.parse(base, head))
        else:
            first, last = self.branch.locate(base), self.branch.locate(head)
            overlaps = first is not None and last is not None and self.span[0] < last and first < self.span[1]
        overlaps &= self.improvement == improvement
        return overlaps and not {series.name for series in self.series}.isdisjoint(names)

    def decision_on(self, finding: Finding) -> Entry | None:
        """The newest decision about a finding, unless that reopened it."""
        last = next((entry for entry, covered in reversed(self.decisions) if finding in covered), None)
        return last if last and last.decision is not Decision.OPEN else None

    def decide(self, entries: list[Entry]) -> None:
        """Applies the decisions, oldest first. Each covers its own series, at about the size that they had."""
        for entry in entries:
            if self.matches(entry.base, entry.head, entry.series, entry.improvement):
                covered = [f for f in self.findings if entry.covers(f.series.name, f.metric.quantity, f.kind, f.ratio)]
                if covered:
                    self.decisions.append((entry, covered))
                    self.triage = None if entry.decision is Decision.OPEN else entry
                    self.settled = [finding for finding in self.settled if finding not in covered]
                    self.settled += covered if entry.decision in (Decision.ACCEPTED, Decision.NOISE) else []
        if self.improvement:
            self.findings.sort(key=lambda finding: finding in self.settled)
        elif self.open:  # the headline is what keeps it open
            self.findings.sort(key=lambda finding: finding in self.settled or not finding.open)


def certainty(finding: Finding) -> tuple[bool, bool, int]:
    """The key that sorts the best placed finding first."""
    untested = finding.state in (State.SUSPECTED, State.REMOVED)
    return finding.state is State.REFUTED, untested, finding.latest - finding.earliest


def severity(finding: Finding) -> tuple[bool, int, int, float]:
    """The key that sorts alerts.

    Open before closed; then broken cases, times and memory, each with the confirmed and the largest first.
    """
    kind = 0 if finding.kind.broken else 1 if finding.metric.timed else 2
    return not finding.open, kind, _STATES.index(finding.state), -abs(math.log(finding.ratio or 2))


def headline_first(findings: Iterable[Finding]) -> list[Finding]:
    """An alert's findings in order. The first is its headline, so it must be one that has the alert's state."""
    return sorted(findings, key=lambda finding: (_STATES.index(finding.state), severity(finding)))
