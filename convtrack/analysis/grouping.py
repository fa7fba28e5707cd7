"""Groups findings into alerts, and gives each alert its id."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ..branch import Branch
from ..upgrade import Upgrade
from ..verdict import Basis, Status
from .alerts import Alert, certainty, headline_first
from .findings import Finding, State


def of_commits(branch: Branch, found: list[Finding]) -> list[Alert]:
    """Groups findings into alerts.

    The findings with the surest places start the alerts. A vaguer finding joins an alert that lies within its range,
    if something else links the two.
    """
    groups: list[list[Finding]] = []
    for finding in sorted(found, key=certainty):
        same_way = (group for group in groups if (group[0].kind is Status.FASTER) == (finding.kind is Status.FASTER))
        fitting = [group for group in same_way if finding.earliest < group[0].head <= finding.latest]
        fitting = [group for group in fitting if any(_may_share_a_cause(finding, other) for other in group)]
        if finding.is_drift:  # a drift is not caused by any one step within it
            fitting = [group for group in groups if group[0].is_drift and _are_alike(group[0], finding)]
        if finding.state is State.CONFIRMED:  # proof over many commits says nothing about any one of them
            touching = branch.library_range(finding.base, finding.head)
            fitting = [g for g in fitting if branch.library_range(g[0].base, g[0].head) == touching]
        if group := min(fitting, key=lambda group: abs(group[0].head - finding.head), default=None):
            if not any(_subject(f) == _subject(finding) for f in group):
                group.append(finding)
        else:
            groups.append([finding])

    alerts = []
    for group in groups:
        first = group[0]
        if first.is_drift:
            first = replace(first, base=min(f.base for f in group), head=max(f.head for f in group))
        touching = branch.library_range(first.base, first.head)
        if not touching:  # the step is at a commit that changed no code, so it is misplaced
            first = replace(first, base=first.earliest, head=first.latest)
            touching = branch.library_range(first.base, first.head)
        base, head = branch.commits[touching[0] - 1], branch.commits[touching[-1]]
        alerts.append(Alert(branch, base, head, len(touching), headline_first(group)))
    return _with_ids(alerts)


def _may_share_a_cause(a: Finding, b: Finding) -> bool:
    """Whether two findings have more in common than that one lies in the range of the other.

    A machine that is seldom measured has ranges of hundreds of commits, and most alerts in them are not about it.
    """
    return a.series == b.series or (a.machine, a.kind) == (b.machine, b.kind) or _are_alike(a, b)


def _subject(finding: Finding) -> tuple[object, ...]:
    """Returns what makes a row of an alert distinct.

    Each machine has its own row, so that its history shows the alert.
    """
    return finding.series, finding.metric, finding.state, finding.machine


def _are_alike(a: Finding, b: Finding) -> bool:
    """Whether two findings go one way, and share most of their commits."""
    shared, whole = min(a.head, b.head) - max(a.base, b.base), max(a.head, b.head) - min(a.base, b.base)
    return a.kind is b.kind and shared > whole / 2


def of_releases(branch: Branch, found: Iterable[tuple[Upgrade, Finding]]) -> list[Alert]:
    """Makes an alert for each proved release, and one for all the other releases that arrived at one place."""
    alerts: list[Alert] = []

    def takes(alert: Alert, upgrade: Upgrade, finding: Finding) -> bool:
        if alert.findings[0].change.basis is Basis.POINTS:
            return alert.findings[0].head == finding.head or alert.upgrade.new == upgrade.new
        return alert.upgrade.new == upgrade.new or (
            finding.change.basis is Basis.POINTS and alert.upgrade.overlaps(upgrade)
        )

    for upgrade, finding in sorted(found, key=lambda each: each[1].change.basis is Basis.POINTS):
        if not (alert := next((alert for alert in alerts if takes(alert, upgrade, finding)), None)):
            alerts.append(
                Alert(branch, branch.commits[finding.base], branch.commits[finding.head], 0, [finding], upgrade=upgrade)
            )
            continue
        if alert.findings[0].change.basis is Basis.POINTS:
            alert.upgrade = Upgrade.joined([alert.upgrade, upgrade])
        alert.findings.append(finding)
    taken: Counter[str] = Counter()
    for alert in sorted(alerts, key=lambda alert: len(alert.upgrade.bumps)):
        alert.findings = headline_first(alert.findings)
        name = re.sub(r"[^\w.]+", "-", f"{alert.upgrade.bumps[0].name}-{alert.upgrade.bumps[0].new}")
        taken[name] += 1
        alert.id = name if taken[name] == 1 else f"{name}-{taken[name]}"
    return alerts


def _with_ids(alerts: list[Alert]) -> list[Alert]:
    """Gives the alerts their ids, and merges those about the same commits.

    If several alerts end at one commit, the narrowest gets that commit's plain id.
    """
    merged: dict[tuple[bool, str, str], Alert] = {}
    named: set[tuple[bool, str]] = set()
    for alert in sorted(alerts, key=lambda alert: alert.commits):
        if (same := merged.setdefault((alert.improvement, alert.head, alert.base), alert)) is not alert:
            same.findings = headline_first(same.findings + alert.findings)
        else:
            taken = (alert.improvement, alert.head) in named
            alert.id = f"{alert.head[:8]}-{alert.base[:8]}" if taken else alert.head[:8]
            named.add((alert.improvement, alert.head))
    return list(merged.values())
