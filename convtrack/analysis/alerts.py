"""An alert groups the findings at one place in the history, with people's decisions about them."""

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
    """The series that moved the same way after commit `base`, up to and including `head`. The worst comes first.

    An alert with an `upgrade` blames that upgrade and no commit. The two commits then only say where the history met
    it.
    """

    branch: Branch
    base: str
    head: str
    commits: int  # how many commits in that range touch the library
    findings: list[Finding]
    triage: Entry | None = None  # the newest decision about any of them
    decisions: list[tuple[Entry, list[Finding]]] = field(default_factory=list)  # oldest first, with what each covers
    settled: list[Finding] = field(default_factory=list)  # the findings that are accepted, or marked as noise
    modules: frozenset[str] = frozenset()  # the project's files that its series load, if each series has a footprint
    id: str = ""  # its last commit, followed by its base if another alert ends there too; or the release
    upgrade: Upgrade = field(default_factory=Upgrade)

    @property
    def improvement(self) -> bool:
        return self.findings[0].kind is Status.FASTER

    @property
    def name(self) -> str:
        """The id, with a prefix for an improvement, which can end at the same commit as a slowdown."""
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
        """The two commits, or the two sets of versions, by which a decision or an issue refers to the alert."""
        if self.upgrade:
            return self.upgrade.pins
        earliest, latest = self.span
        return self.branch.commits[earliest], self.branch.commits[latest]

    def matches(self, base: str, head: str, names: Iterable[str], improvement: bool = False) -> bool:
        """Whether a decision or an issue with this range and these series refers to this alert."""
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
        """Applies the decisions, oldest first. Each covers only its own series, at about the size that it recorded."""
        for entry in entries:
            if self.matches(entry.base, entry.head, entry.series, entry.improvement):
                covered = [f for f in self.findings if entry.covers(f.series.name, f.metric.quantity, f.kind, f.ratio)]
                if covered:
                    self.decisions.append((entry, covered))
                    self.triage = None if entry.decision is Decision.OPEN else entry
                    self.settled = [finding for finding in self.settled if finding not in covered]
                    if entry.decision in (Decision.ACCEPTED, Decision.NOISE):
                        self.settled += covered
        if self.improvement:
            self.findings.sort(key=lambda finding: finding in self.settled)
        elif self.open:  # a finding that keeps the alert open becomes its headline
            self.findings.sort(key=lambda finding: finding in self.settled or not finding.open)


def certainty(finding: Finding) -> tuple[bool, bool, int]:
    """Returns a sort key that puts the finding with the surest place first."""
    untested = finding.state in (State.SUSPECTED, State.REMOVED)
    return finding.state is State.REFUTED, untested, finding.latest - finding.earliest


def severity(finding: Finding) -> tuple[bool, int, int, float]:
    """Returns the sort key of findings and alerts.

    Open ones come before closed ones. Then come broken cases, times and memory, each with the confirmed and the largest
    first.
    """
    kind = 0 if finding.kind.broken else 1 if finding.metric.timed else 2
    return not finding.open, kind, _STATES.index(finding.state), -abs(math.log(finding.ratio or 2))


def headline_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sorts an alert's findings. The first becomes its headline and gives it its state."""
    return sorted(findings, key=lambda finding: (_STATES.index(finding.state), severity(finding)))
