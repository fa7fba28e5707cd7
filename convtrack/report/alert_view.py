"""An alert in words, for every place that shows one."""

from dataclasses import dataclass

from ..analysis.alerts import Alert, SetupChange
from ..analysis.findings import Finding, State
from ..project import Project
from ..series import Series, Signal
from ..store.comparisons import Report, Status
from . import wording

MAX_FILES = 8
HEADERS = ("series", "change", "95% interval", "state", "machine", "why")
UPGRADE_HEADERS = ("series", "change", "95% interval", "what differs")


@dataclass(frozen=True)
class Row:
    series: Series
    metric: str
    machine: str
    state: str
    change: str
    interval: str
    why: str


@dataclass(frozen=True)
class AlertView:
    id: str
    title: str
    state: str
    branch: str
    where: str  # the commit, or the range
    subject: str
    url: str | None  # of the diff
    files: list[str]
    rows: list[Row]
    command: str
    decision: str
    time: float  # of the commit


def of_alert(project: Project, alert: Alert) -> AlertView:
    worst, commit, digits = alert.findings[0], alert.branch.log[alert.head], project.conf.hash_length
    others = len(alert.series) - 1
    title = f"{_change(worst)}: {worst.series}" + (f" and {others} more" if others else "")
    if alert.commits == 1:
        where, subject = f"commit {alert.head[:digits]}", commit.subject
        url = project.commit_url and project.commit_url + alert.head
    else:
        where = f"the {alert.commits} commits {alert.base[:digits]}..{alert.head[:digits]}"
        subject = f"ending with “{commit.subject}”"
        url = project.compare_url and f"{project.compare_url}{alert.base}...{alert.head}"
    where += f" on {alert.branch.name}" if len(project.branches) > 1 else ""
    rows = [
        Row(f.series, f.metric.name, f.machine, _state(alert, f), _change(f), wording.interval(f), wording.reason(f))
        for f in alert.findings
    ]
    changed = project.repository.changed_files(alert.base, alert.head)
    if len(changed) > MAX_FILES:
        changed[MAX_FILES:] = [f"and {len(changed) - MAX_FILES} more"]
    decision = f"{alert.triage.decision} on {alert.triage.date}: {alert.triage.note}" if alert.triage else ""
    return AlertView(
        alert.id,
        title,
        alert.state.value,
        alert.branch.name,
        where,
        subject,
        url,
        changed,
        rows,
        command_for(project, alert),
        decision.rstrip(": "),
        commit.time,
    )


def command_for(project: Project, alert: Alert) -> str:
    """The command that reproduces an alert's worst finding."""
    worst = alert.findings[0]
    name = worst.series.metrics[worst.metric] if worst.metric.signal is Signal.EXACT else worst.series.name
    commits = (alert.base[:8], alert.head[:8])
    return wording.command(project.extension.command, "check", *commits, "--bench", wording.pattern_for(name))


def of_setup_change(change: SetupChange) -> str:
    return f"{change.machine}, from commit {change.commit[:8]}: {wording.changes(change.versions)}"


@dataclass(frozen=True)
class Upgrade:
    title: str
    bad: bool
    rows: list[tuple[str, ...]]  # under UPGRADE_HEADERS


def of_upgrade(report: Report) -> Upgrade:
    bad, faster = sum(v.bad for v in report.verdicts), sum(v.status is Status.FASTER for v in report.verdicts)
    counts = f"{bad} of {len(report.verdicts)} cases slower or broken, {faster} faster"
    title = f"{'Upgrade alert' if bad else 'Upgrade'}: {report.base} → {report.head}, on {report.machine}: {counts}"
    changed = [v for v in report.verdicts if v.bad or v.status is Status.FASTER]
    rows = [
        (v.series.name, wording.percent(v.ratio) or v.status.value, wording.interval(v), wording.reason(v))
        for v in changed
    ]
    return Upgrade(title, bad > 0, list(rows))


def _change(f: Finding) -> str:
    if f.kind.broken:
        return {Status.WRONG: "wrong result", Status.FAILED: "fails"}.get(f.kind, f.kind.value)
    return f"{wording.percent(f.ratio) or ('more' if f.kind is Status.SLOWER else 'less')} {f.metric.quantity}"


def _state(alert: Alert, f: Finding) -> str:
    return f"fixed by {alert.branch.commits[f.fixed_at or 0][:8]}" if f.state is State.FIXED else f.state.value


def as_markdown(view: AlertView) -> str:
    text = wording.markdown
    where = f"[{view.where}]({view.url})" if view.url else view.where
    rows = [(r.series, r.change, r.interval, r.state, r.machine, r.why[:300]) for r in view.rows[:60]]
    parts = [
        f"**{text(view.title)}** ({view.state}), in {where}: {text(view.subject[:300])}",
        wording.markdown_table(HEADERS, rows),
        f"Files changed: {text(', '.join(view.files))}",
        f"Triage: {text(view.decision)}" if view.decision else "",
        f"To reproduce:\n\n    {wording.plain(view.command)}",
    ]
    return "\n\n".join(filter(None, parts))
