"""Weigh what the history shows against what was measured in turns."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..measure.check import Report
from .findings import CONFIRMED, FIXED, HINT, REFUTED, SUSPECTED, Finding, undoes
from .verdicts import BROKEN, Verdict

_NO_SLOWER = ("same", "faster")


class Trial(NamedTuple):
    """The verdict on one series between two commits, given as positions."""

    machine: str
    base: int
    head: int
    verdict: Verdict


def trials_by_series(reports: list[Report], positions: dict[str, int]) -> dict[str, list[Trial]]:
    trials = defaultdict(list)
    for report in reports:
        for verdict in report.verdicts:
            trials[verdict.series].append(
                Trial(report.machine, positions[report.base], positions[report.head or ""], verdict)
            )
    return trials


def weigh(seen: list[Finding], trials: list[Trial]) -> Iterator[Finding]:
    """The findings on one series. What was proved in turns replaces what the history only suggests."""
    proved = _proved(trials)
    everything = [*seen, *proved]
    for finding in proved:
        suggested = [f for f in seen if _same_change(f, finding) and f.state == FIXED]
        fixed_at = min((f.fixed_at or 0 for f in suggested if (f.fixed_at or 0) > finding.head), default=None)
        yield finding.fixed(fixed_at) if fixed_at else _unless_fixed(finding, trials, everything)
    for finding in seen:
        if any(_same_change(finding, other) for other in proved):
            continue
        if finding.state == HINT and any(_same_change(finding, other) for other in seen if other.state != HINT):
            continue
        covering = [t for t in trials if t.base <= finding.base and finding.head <= t.head]
        against: tuple[str, ...] = ("same", "slower") if finding.kind == "faster" else _NO_SLOWER
        against += ("slower", "undecided") if finding.kind in BROKEN else ()
        doubters = {t.machine for t in covering if t.verdict.status in against or _rules_out(t, finding)}
        if finding.machine in doubters and finding.state != FIXED:
            if finding.state != HINT:
                yield replace(finding, state=REFUTED)
        elif doubters and finding.state == SUSPECTED:
            note = f"not seen on {', '.join(sorted(doubters))}, and could not be retested on its own hardware"
            yield _unless_fixed(replace(finding, detail=note), trials, everything)
        else:
            yield _unless_fixed(finding, trials, everything)


def _rules_out(trial: Trial, finding: Finding) -> bool:
    """A comparison too noisy to be decided at 2% can still show that a large slowdown is not there."""
    if finding.kind != "slower" or not finding.ratio or trial.verdict.status != "undecided" or not trial.verdict.high:
        return False
    return undoes(finding.ratio, trial.verdict.high / finding.ratio)


def _same_change(a: Finding, b: Finding) -> bool:
    alike = a.kind == b.kind or (a.kind in BROKEN and b.kind in BROKEN)
    return alike and a.overlaps(b.earliest, b.latest)


def _proved(trials: list[Trial]) -> list[Finding]:
    """One finding for each change, with the narrowest range in which it was seen."""
    found: list[Finding] = []
    for machine, base, head, v in sorted(trials, key=lambda trial: (trial.head - trial.base, -trial.verdict.pairs)):
        if v.bad or v.status == "faster":
            finding = Finding(v.series, "ratio", machine, v.status, CONFIRMED, base, head, base, head, v.ratio)
            if not any(_same_change(finding, other) for other in found):
                found.append(replace(finding, low=v.low, high=v.high, detail=v.detail, differences=v.differences))
    return found


def _unless_fixed(finding: Finding, trials: list[Trial], others: list[Finding]) -> Finding:
    """Any machine can see a fix, if it has seen the fault: elsewhere "same" proves nothing."""
    if not finding.open or finding.kind == "faster":
        return finding
    witnesses = {finding.machine} | {t.machine for t in trials if t.verdict.bad and finding.overlaps(t.base, t.head)}
    later = [t for t in trials if t.head > finding.head]
    if finding.kind in BROKEN:
        fixes = [
            t.head
            for t in later
            if t.verdict.status not in BROKEN and (t.machine in witnesses or t.verdict.status == "new")
        ]
    else:
        fixes = [
            t.head
            for t in later
            if t.machine in witnesses
            and t.base <= finding.base
            and (t.verdict.status in _NO_SLOWER or _rules_out(t, finding))
        ]
        gains = [f for f in others if f.kind == "faster" and f.state == CONFIRMED and f.base >= finding.head]
        fixes += [f.head for f in gains if undoes(finding.ratio or 1, f.ratio or 1)]
    return finding.fixed(min(fixes)) if fixes else finding
