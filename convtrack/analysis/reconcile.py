"""Reconciles what the history suggests with what interleaved comparisons have shown."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..branch import Branch
from ..series import Metric, Series
from ..store.comparisons import Report
from ..verdict import Status, Verdict
from .evidence import DISPUTED, Trial
from .findings import Finding, State, is_slight, undoes

_NO_SLOWER = (Status.SAME, Status.FASTER)
_OPEN_ENDED = (Status.UNDECIDED, Status.BOUNDED)
_RAN = (*_NO_SLOWER, *_OPEN_ENDED, Status.SLOWER, Status.NEW)
SAME_CODE = "its footprint is the same, so the cause lies in what no footprint covers, such as the layout of memory"

Trials = dict[tuple[Series, str], list[Trial]]  # by series and quantity
SpeaksFor = Callable[[Trial, Finding], bool]  # whether the trial ran where the finding was seen, and so can refute it
Changing = Callable[[int, int], list[int]]  # the commits of a range that may change the series' code


def trials_of(reports: list[Report], branch: Branch, higher_is_better: Callable[[Series], bool]) -> Trials:
    """The verdicts of the comparisons whose two commits are both in a history."""
    trials = defaultdict(list)
    for report in reports:
        base, head = branch.locate(report.base), branch.locate(report.head or "")
        if base is None or head is None:
            continue
        for verdict in report.verdicts:
            # stored before the benchmark declared it
            if not verdict.higher_is_better and higher_is_better(verdict.series):
                verdict = replace(verdict.reversed(), higher_is_better=True)
            trials[verdict.series, verdict.metric].append(
                Trial(report.machine, report.environment, base, head, verdict)
            )
    return trials


def reconcile(
    metric: Metric,
    seen: list[Finding],
    trials: list[Trial],
    speaks_for: SpeaksFor,
    changing: Changing,
    beyond_doubt: Callable[[Finding], bool],
) -> Iterator[Finding]:
    """Yields the findings on one metric of one series. What a comparison proved replaces what the history suggests.

    A finding whose points are `beyond_doubt` stays open whatever a comparison says.
    """
    trials = [trial for trial in trials if trial.base < trial.head]
    proved = _proved(metric, trials)
    everything = [*seen, *proved]
    for finding in proved:
        undone = [f for f in seen if _same_change(f, finding) and (f.fixed_at or 0) > finding.head]
        if undone := [f for f in undone if not any(_shows_no_gain(trial, f) for trial in trials)]:
            first = min(undone, key=lambda f: f.fixed_at or 0)
            yield finding.fixed(first.fixed_after or 0, first.fixed_at or 0)
        else:
            yield _closed_if_fixed(finding, trials, everything, speaks_for, changing)
    for finding in seen:
        if any(_same_change(finding, other) for other in proved):
            continue
        if finding.state is State.HINT and any(_same_change(finding, f) for f in seen if f.state is not State.HINT):
            continue
        covering = [
            t for t in trials if t.base <= finding.base and finding.head <= t.head < (finding.fixed_at or math.inf)
        ]
        covering = [t for t in covering if not _may_be_hidden_by_gain(t, finding, everything, changing)]
        doubts = [t for t in covering if speaks_against(t.verdict, finding)]
        refuting = [t.verdict for t in doubts if speaks_for(t, finding)]
        if refuting and beyond_doubt(finding):
            finding = finding.with_detail(DISPUTED)
        elif refuting:
            if finding.state is not State.HINT:
                best = max(refuting, key=lambda verdict: verdict.pairs)
                yield replace(finding, refutation=best, fixed_at=None, fixed_after=None)
            continue
        elif doubts and finding.state is State.SUSPECTED:
            others = ", ".join(sorted({t.environment if t.machine == finding.machine else t.machine for t in doubts}))
            finding = finding.with_detail(f"not seen on {others}, and not retested where it was measured")
        finding = _closed_if_fixed(finding, trials, everything, speaks_for, changing)
        if finding.state is not State.FIXED or not is_slight(finding):  # a slight one that came and went was noise
            yield finding


def best_placed(seen: list[Finding]) -> list[Finding]:
    """Leaves out each jump in an exact count that another machine has traced through fewer commits.

    A machine that comes back after a pause sees all that happened meanwhile as one jump, which is nothing new.
    """
    jumps = defaultdict(list)
    for finding in sorted(seen, key=lambda f: f.head):
        if finding.change.differences:
            jumps[finding.machine, finding.environment].append(finding)
    return [finding for finding in seen if not any(_add_up_to(steps, finding) for steps in jumps.values())]


def _add_up_to(steps: list[Finding], jump: Finding) -> bool:
    """Whether the steps within the jump's commits lead from its old value to its new one.

    An open jump needs an open step to stand for it.
    """
    narrower = (f for f in steps if f.head - f.base < jump.head - jump.base)
    inside = [f for f in narrower if jump.base <= f.base and f.head <= jump.head]
    if not inside or (jump.open and not any(f.open and f.kind is jump.kind for f in inside)):
        return False
    name = jump.metric.name
    ends = [inside[0].change.differences[name][0], inside[-1].change.differences[name][1]]
    return ends == jump.change.differences.get(name)


def speaks_against(verdict: Verdict, finding: Finding) -> bool:
    """Whether a comparison across the finding's commits failed to see the change."""
    if finding.kind.broken:
        return verdict.status in _RAN and verdict.status is not Status.NEW
    if not verdict.pairs:  # equal footprints alone
        return finding.state is State.HINT
    opposite = Status.SLOWER if finding.kind is Status.FASTER else Status.FASTER
    return verdict.status in (Status.SAME, opposite) or _rules_out(verdict, finding)


def _may_be_hidden_by_gain(trial: Trial, finding: Finding, others: list[Finding], changing: Changing) -> bool:
    """Whether an earlier gain within a long comparison, such as one with the baseline, may hide the slowdown.

    For a suspected slowdown, there must be a sign of such a gain. For a proved one, the possibility is enough.
    """
    if finding.kind is not Status.SLOWER or not changing(trial.base, finding.earliest):
        return False
    gained = any(f.kind is Status.FASTER and f.open and f.overlaps(trial.base, finding.earliest) for f in others)
    return gained or trial.verdict.status is Status.FASTER or finding.state is State.CONFIRMED


def _shows_no_gain(trial: Trial, finding: Finding) -> bool:
    """Whether a comparison across the commits that seemed to fix a slowdown found them no faster."""
    across = finding.head <= trial.base <= (finding.fixed_after or 0) and trial.head >= (finding.fixed_at or 0)
    return across and trial.verdict.status in (Status.SAME, Status.SLOWER)


def _rules_out(v: Verdict, finding: Finding) -> bool:
    """Whether an undecided comparison refutes a finding.

    A comparison too noisy to be decided at 2% can still show that most of a change is not there.
    """
    if not (finding.ratio and v.status in _OPEN_ENDED and v.low and v.high):
        return False
    return (
        not v.low <= math.sqrt(finding.ratio) <= v.high
        and abs(math.log(v.ratio or 1)) < abs(math.log(finding.ratio)) / 2
    )


def _same_change(a: Finding, b: Finding) -> bool:
    alike = a.kind == b.kind or (a.kind.broken and b.kind.broken)
    return alike and a.overlaps(b.earliest, b.latest)


def _proved(metric: Metric, trials: list[Trial]) -> list[Finding]:
    """One finding for each change, with the narrowest range in which it was seen."""
    found: list[Finding] = []
    for machine, environment, base, head, v in sorted(trials, key=lambda t: (t.head - t.base, -t.verdict.pairs)):
        if v.bad or v.status is Status.FASTER:
            change = replace(v, detail=v.detail or (SAME_CODE if v.same_code else ""))
            finding = Finding(change, metric, machine, environment, base, head, base, head)
            if not any(_same_change(finding, other) for other in found):
                found.append(finding)
    return found


def _closed_if_fixed(
    finding: Finding, trials: list[Trial], others: list[Finding], speaks_for: SpeaksFor, changing: Changing
) -> Finding:
    """Returns the finding, closed if a later comparison shows that it was fixed.

    Only a machine that has seen the fault can see its fix. On any other, "same" proves nothing.
    """
    if not finding.open or finding.kind is Status.FASTER:
        return finding
    witnesses = {(t.machine, t.environment) for t in trials if t.verdict.bad and finding.overlaps(t.base, t.head)}
    later = [t for t in trials if t.head > finding.head]
    able = [t for t in later if speaks_for(t, finding) or (t.machine, t.environment) in witnesses]
    if finding.kind.broken:
        fixing = [t for t in later if t.verdict.status is Status.NEW or (t in able and t.verdict.status in _RAN)]
        fixes = [(t.head, t.base if t.verdict.status is Status.NEW else finding.head) for t in fixing]
    else:
        able = [t for t in able if not _may_be_hidden_by_gain(t, finding, others, changing)]
        fixing = [t for t in able if t.base <= finding.base and speaks_against(t.verdict, finding)]
        gains = [f for f in others if f.kind is Status.FASTER and f.state is State.CONFIRMED and f.base >= finding.head]
        fixes = [(f.head, f.base) for f in gains if undoes(finding.ratio or 1, f.ratio or 1)]
        fixes += [(t.head, finding.head) for t in fixing]
    fixes = [(at, after) for at, after in fixes if changing(after, at)]
    at, after = min(fixes, key=lambda fix: (fix[0], -fix[1]), default=(None, 0))
    return finding if at is None else finding.fixed(after, at)
