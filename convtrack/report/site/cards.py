"""An alert as the site and its feed show it."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from ...analysis.alerts import Alert
from ...analysis.findings import Finding, State
from ...analysis.overview import Analysis
from ...series import Series
from ...store.history import Key
from ...verdict import Culprit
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
    culprits: tuple[Culprit, ...]  # of its worst series
    links: list[str | None]  # for each row, the link to its history, if the machine that saw it has one
    chart: dict[str, Any] | None


def status(alert: Alert, finding: Finding) -> str:
    """Returns people's decision on an open finding, or else the finding's state."""
    decided = alert.decision_on(finding) if finding.open else None
    return decided.decision.value if decided else finding.state.value


def of_alert(analysis: Analysis, suite: Suite, alert: Alert, chart: dict[str, Any] | None) -> Card:
    view, first = alert_view.of_alert(analysis.project, alert), alert.findings[0]
    title, variant, words, _ = suite.describe(first.series)
    series = f"{title} ({variant})" if variant else title
    heading = f"{alert_view.change_of(first)}: {series}{alert_view.and_the_others(alert)}"
    state = status(alert, first)
    if alert.open:
        tone = "bad" if state == State.CONFIRMED else "warn"
    else:
        tone = "good" if state == State.FIXED or (alert.improvement and state == State.CONFIRMED) else "muted"
    links = [history_link(analysis, f.machine, f.environment, f.series, f.metric.name) for f in alert.findings]
    return Card(view, alert.name, heading, words, state, tone, first.verdict.functions, links, chart)


def history_link(analysis: Analysis, machine: str, environment: str, series: Series, name: str) -> str | None:
    """The address of a series' history, if the machine has one. `name` is that of a metric."""
    metrics = sorted((m for m in series.metrics if name in (m.name, m.quantity)), key=lambda m: m.name != name)
    environments = [environment] if environment else [run.environment for run in analysis.history.runs]
    for key in (Key(machine, each, series, metric) for each in environments for metric in metrics):
        if key in analysis.history.tracks:
            place = {"machine": machine, "environment": key.environment, "case": series.chart}
            branch = {"branch": analysis.branch.name} if len(analysis.project.branches) > 1 else {}
            return "case.html?" + urlencode(place | {"metric": key.metric.name} | branch)
    return None


def former_anchors(analysis: Analysis, alert: Alert) -> list[str]:
    """Returns the anchors that an alert had while comparisons placed it in wider ranges."""
    if alert.upgrade:
        return []
    branch, head = alert.branch, alert.branch.positions[alert.head]
    ends = {
        touching[-1]
        for finding in alert.findings
        for trial in analysis.trials.get((finding.series, finding.metric.quantity), ())
        if trial.verdict.status is finding.kind and trial.base < head < trial.head
        if (touching := branch.library_range(head, trial.head))
    }
    return [alert.name.removesuffix(alert.id) + branch.commits[end][:8] for end in sorted(ends)]
