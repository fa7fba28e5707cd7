"""An alert as the site and its feed show it."""

import datetime
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from ...analysis.alerts import Alert, Analysis
from ...analysis.findings import Finding, State
from ...store.history import Key
from .. import alert_view
from ..alert_view import AlertView
from .suite import Suite


@dataclass(frozen=True)
class Card:
    view: AlertView
    anchor: str
    heading: str
    words: str  # the shape
    status: str
    tone: str
    updated: float  # when it got its status
    links: list[str | None]  # for each row, its history, if the machine that saw it has one
    chart: dict[str, Any] | None


def status(alert: Alert, finding: Finding) -> str:
    """What people decided, as long as the change is there, or else how sure it is."""
    decided = alert.triage and finding.open and finding.series.name in alert.triage.series
    if alert.triage and decided and (finding in alert.settled) != (alert.triage.decision == "working"):
        return alert.triage.decision.value
    return finding.state.value


def of_alert(analysis: Analysis, suite: Suite, alert: Alert, keys: list[Key], chart: dict[str, Any] | None) -> Card:
    """An alert's card. `keys` are the tracks of its series."""
    view, first = alert_view.of_alert(analysis.project, alert), alert.findings[0]
    title, variant, words, _ = suite.describe(first.series)
    others = len(alert.series) - 1
    heading = (
        f"{alert_view.change_of(first)}: {title}"
        + f" ({variant})" * bool(variant)
        + f" and {others} more" * bool(others)
    )
    state = status(alert, first)
    tones = {State.CONFIRMED.value: "bad" if alert.open else "good", State.FIXED.value: "good"}
    tone = tones.get(state, "warn" if alert.open else "muted")
    links = [_history(analysis, finding, keys) for finding in alert.findings]
    return Card(view, alert.name, heading, words, state, tone, _updated(alert, state), links, chart)


def _updated(alert: Alert, state: str) -> float:
    branch = alert.branch
    time = branch.log[branch.commits[alert.findings[0].fixed_at or branch.positions[alert.head]]].time
    if alert.triage and state == alert.triage.decision:
        with suppress(ValueError):  # people edit the date
            day = datetime.datetime.fromisoformat(alert.triage.date)
            time = max(time, day.replace(tzinfo=day.tzinfo or datetime.UTC).timestamp())
    return time


def _history(analysis: Analysis, finding: Finding, keys: list[Key]) -> str | None:
    for key in keys:
        if (key.machine, key.series) == (finding.machine, finding.series) and finding.environment in ("", key[1]):
            place = {"machine": key.machine, "environment": key.environment, "case": key.series.chart}
            branch = {"branch": analysis.branch.name} if len(analysis.project.branches) > 1 else {}
            return "case.html?" + urlencode(place | {"metric": finding.metric.name} | branch)
    return None


def former_anchors(analysis: Analysis, alert: Alert) -> list[str]:
    """Those that an alert had while comparisons placed it in wider ranges."""
    branch, head = alert.branch, alert.branch.positions[alert.head]
    ends = {
        touching[-1]
        for finding in alert.findings
        for trial in analysis.trials.get((finding.series, finding.metric.quantity), ())
        if trial.verdict.status is finding.kind and trial.base < head < trial.head
        if (touching := branch.library_range(head, trial.head))
    }
    return [alert.name.removesuffix(alert.id) + branch.commits[end][:8] for end in sorted(ends)]
