"""Reconciles what the history suggests with what interleaved comparisons have shown."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..series import Metric, Series
from ..store.comparisons import Report, Status, Verdict
from .findings import Finding, State, undoes

_NO_SLOWER = (Status.SAME, Status.FASTER)
_RAN = (*_NO_SLOWER, Status.SLOWER, Status.UNDECIDED, Status.NEW)


class Trial(NamedTuple):
    """The verdict on one series between two commits, given as positions."""

    machine: str
    base: int
    head: int
    verdict: Verdict


Trials = dict[tuple[Series, Metric], list[Trial]]


def trials_of(reports: list[Report], positions: dict[str, int]) -> Trials:
    """The verdicts of the comparisons whose two commits are both in a history."""
    trials = defaultdict(list)
    for report in reports:
        if report.base in positions and report.head in positions:
            for verdict in report.verdicts:
                if metric := verdict.series.judged(verdict.metric):
                    trial = Trial(report.machine, positions[report.base], positions[report.head], verdict)
                    trials[verdict.series, metric].append(trial)
    return trials


def reconcile(metric: Metric, seen: list[Finding], trials: list[Trial]) -> Iterator[Finding]:
    """The findings on one metric of one series. What a comparison proved replaces what the history only suggests."""
    proved = _proved(metric, trials)
    everything = [*seen, *proved]
    for finding in proved:
        suggested = [f for f in seen if _same_change(f, finding) and f.state is State.FIXED]
        fixed_at = min((f.fixed_at or 0 for f in suggested if (f.fixed_at or 0) > finding.head), default=None)
        yield finding.fixed(fixed_at) if fixed_at else _unless_fixed(finding, trials, everything)
    for finding in seen:
        if any(_same_change(finding, other) for other in proved):
            continue
        if finding.state is State.HINT and any(
            _same_change(finding, other) for other in seen if other.state is not State.HINT
        ):
            continue
        covering = [t for t in trials if t.base <= finding.base and finding.head <= t.head]
        against: tuple[Status, ...] = (Status.SAME, Status.SLOWER) if finding.kind is Status.FASTER else _NO_SLOWER
        against += (Status.SLOWER, Status.UNDECIDED) if finding.kind.broken else ()
        doubters = {t.machine for t in covering if t.verdict.status in against or _rules_out(t, finding)}
        if finding.machine in doubters and finding.state is not State.FIXED:
            if finding.state is not State.HINT:
                yield replace(finding, state=State.REFUTED)
        elif doubters and finding.state is State.SUSPECTED:
            note = f"not seen on {', '.join(sorted(doubters))}, and could not be retested on its own hardware"
            yield _unless_fixed(replace(finding, detail=note), trials, everything)
        else:
            yield _unless_fixed(finding, trials, everything)


def _rules_out(trial: Trial, finding: Finding) -> bool:
    """A comparison too noisy to be decided at 2% can still show that a large slowdown is not there."""
    if (
        finding.kind is not Status.SLOWER
        or not finding.ratio
        or trial.verdict.status is not Status.UNDECIDED
        or not trial.verdict.high
    ):
        return False
    return undoes(finding.ratio, trial.verdict.high / finding.ratio)


def _same_change(a: Finding, b: Finding) -> bool:
    alike = a.kind == b.kind or (a.kind.broken and b.kind.broken)
    return alike and a.overlaps(b.earliest, b.latest)


def _proved(metric: Metric, trials: list[Trial]) -> list[Finding]:
    """One finding for each change, with the narrowest range in which it was seen."""
    found: list[Finding] = []
    for machine, base, head, v in sorted(trials, key=lambda trial: (trial.head - trial.base, -trial.verdict.pairs)):
        if v.bad or v.status is Status.FASTER:
            finding = Finding(v.series, metric, machine, v.status, State.CONFIRMED, base, head, base, head, v.ratio)
            if not any(_same_change(finding, other) for other in found):
                found.append(replace(finding, low=v.low, high=v.high, detail=v.detail, differences=v.differences))
    return found


def _unless_fixed(finding: Finding, trials: list[Trial], others: list[Finding]) -> Finding:
    """Any machine can see a fix, if it has seen the fault: elsewhere "same" proves nothing."""
    if not finding.open or finding.kind is Status.FASTER:
        return finding
    witnesses = {finding.machine} | {t.machine for t in trials if t.verdict.bad and finding.overlaps(t.base, t.head)}
    later = [t for t in trials if t.head > finding.head]
    if finding.kind.broken:
        fixes = [
            t.head
            for t in later
            if t.verdict.status in _RAN and (t.machine in witnesses or t.verdict.status is Status.NEW)
        ]
    else:
        fixes = [
            t.head
            for t in later
            if t.machine in witnesses
            and t.base <= finding.base
            and (t.verdict.status in _NO_SLOWER or _rules_out(t, finding))
        ]
        gains = [f for f in others if f.kind is Status.FASTER and f.state is State.CONFIRMED and f.base >= finding.head]
        fixes += [f.head for f in gains if undoes(finding.ratio or 1, f.ratio or 1)]
    return finding.fixed(min(fixes)) if fixes else finding
