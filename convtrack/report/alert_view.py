"""An alert in words, for every place that shows one."""

from dataclasses import dataclass

from ..analysis.alerts import Alert, SetupChange
from ..analysis.findings import FIXED, Finding
from ..measure.check import Report
from ..repository import Repository, is_library
from . import wording

MOST_FILES = 8
HEADERS = ("series", "change", "95% interval", "state", "machine", "why")
UPGRADE_HEADERS = ("series", "change", "95% interval", "what differs")


@dataclass(frozen=True)
class Row:
    series: str
    metric: str
    machine: str
    state: str
    change: str
    interval: str
    why: str


@dataclass(frozen=True)
class Account:
    id: str
    title: str
    state: str
    where: str  # the commit, or the range
    subject: str
    url: str | None  # of the diff
    files: list[str]
    rows: list[Row]
    command: str
    decision: str
    time: float  # of the commit


def of_alert(repository: Repository, alert: Alert) -> Account:
    worst, commit = alert.findings[0], repository.log[alert.head]
    others = len(alert.series) - 1
    title = f"{_change(worst)}: {worst.series}" + (f" and {others} more" if others else "")
    one = alert.commits == 1
    where = f"commit {alert.id}" if one else f"the {alert.commits} commits {alert.base[:8]}..{alert.id}"
    path = f"commit/{alert.head}" if one else f"compare/{alert.base}...{alert.head}"
    rows = [
        Row(f.series, f.metric, f.machine, _state(repository, f), _change(f), wording.interval(f), wording.reason(f))
        for f in alert.findings
    ]
    changed = sorted(repository.changed_files(alert.base, alert.head), key=lambda name: not is_library(name))
    if len(changed) > MOST_FILES:
        changed[MOST_FILES:] = [f"and {len(changed) - MOST_FILES} more"]
    decision = f"{alert.triage.decision} on {alert.triage.date}: {alert.triage.note}" if alert.triage else ""
    url = repository.web_url and f"{repository.web_url}/{path}"
    subject = commit.subject if one else f"ending with “{commit.subject}”"
    return Account(
        alert.id,
        title,
        alert.state,
        where,
        subject,
        url,
        changed,
        rows,
        alert.command,
        decision.rstrip(": "),
        commit.time,
    )


def of_setup_change(repository: Repository, change: SetupChange) -> str:
    versions = wording.changes(change.versions)
    return f"{change.machine}, from commit {repository.commits[change.position][:8]}: {versions}"


@dataclass(frozen=True)
class Upgrade:
    title: str
    bad: bool
    rows: list[tuple[str, ...]]  # under UPGRADE_HEADERS


def of_upgrade(report: Report) -> Upgrade:
    bad, faster = sum(v.bad for v in report.verdicts), sum(v.status == "faster" for v in report.verdicts)
    counts = f"{bad} of {len(report.verdicts)} cases slower or broken, {faster} faster"
    title = f"{'Upgrade alert' if bad else 'Upgrade'}: {report.base} → {report.head}, on {report.machine}: {counts}"
    changed = [v for v in report.verdicts if v.bad or v.status == "faster"]
    rows = [(v.series, wording.percent(v.ratio) or v.status, wording.interval(v), wording.reason(v)) for v in changed]
    return Upgrade(title, bad > 0, list(rows))


def _change(f: Finding) -> str:
    if f.kind not in ("slower", "faster"):
        return {"wrong": "wrong result", "failed": "fails"}.get(f.kind, f.kind)
    if f.timed:
        return f"{wording.percent(f.ratio)} time"
    return f"{wording.percent(f.ratio) or ('more' if f.kind == 'slower' else 'no more')} {f.metric}"


def _state(repository: Repository, f: Finding) -> str:
    return f"fixed by {repository.commits[f.fixed_at or 0][:8]}" if f.state == FIXED else f.state


def as_markdown(account: Account) -> str:
    text = wording.markdown
    where = f"[{account.where}]({account.url})" if account.url else account.where
    rows = [(r.series, r.change, r.interval, r.state, r.machine, r.why[:300]) for r in account.rows[:60]]
    parts = [
        f"**{text(account.title)}** ({account.state}), in {where}: {text(account.subject[:300])}",
        wording.markdown_table(HEADERS, rows),
        f"Files changed: {text(', '.join(account.files))}",
        f"Triage: {text(account.decision)}" if account.decision else "",
        f"To reproduce:\n\n    {wording.plain(account.command)}",
    ]
    return "\n\n".join(filter(None, parts))
