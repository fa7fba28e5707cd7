"""An alert in words, for every place that shows one."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from .. import syntax
from ..analysis.alerts import Alert
from ..analysis.findings import Finding, State
from ..analysis.overview import Overview, SetupChange
from ..project import Project
from ..series import Series, Signal
from ..store.comparisons import Report
from ..store.triage import Decision, Entry
from ..verdict import Basis, Status
from . import wording

MAX_FILES, MAX_FUNCTIONS = 8, 6
_MAX_SUMMARISED, _MAX_MARKDOWN_ROWS = 20, 60
_TESTS = re.compile(r"/(tests?/|test_[^/]*$|conftest\.py$|[^/]*_test\.\w+$)")
_BESIDE = re.compile(
    rf"{_TESTS.pattern}|/(\.|(docs?|examples?|samples?\w*|scripts|benchmarks?|tests?)(/|$))|\.(md|rst)$"
)
HEADERS = ("series", "change", "95% interval", "state", "machine", "why")
UPGRADE_HEADERS = ("series", "change", "95% interval", "what differs")


@dataclass(frozen=True)
class Row:
    series: Series
    metric: str
    machine: str
    environment: str  # where the config has several
    state: str
    change: str
    interval: str
    why: str

    @property
    def cells(self) -> list[object]:
        """Under `HEADERS`."""
        place = f"{self.machine} in {self.environment}" if self.environment else self.machine
        return [self.series, self.change, self.interval, self.state, place, self.why[:500]]


@dataclass(frozen=True)
class AlertView:
    id: str
    title: str
    state: str
    branch: str
    where: str  # the commit, or the range
    subject: str
    url: str | None  # of the diff
    changed: list[str]  # the functions and files that its series load
    rows: list[Row]
    command: str
    decisions: list[str]  # oldest first
    time: float  # of the commit


def of_alert(project: Project, alert: Alert) -> AlertView:
    commit, digits = alert.branch.log[alert.head], project.conf.hash_length
    if alert.upgrade:
        where, subject, url = str(alert.upgrade), _no_commit(alert), None
    elif alert.commits == 1:
        where, subject = f"commit {alert.head[:digits]}", commit.subject
        url = project.commit_url and project.commit_url + alert.head
    else:
        where = f"the {alert.commits} commits {alert.base[:digits]}..{alert.head[:digits]}"
        subject = f"ending with “{commit.subject}”"
        url = project.compare_url and f"{project.compare_url}{alert.base}...{alert.head}"
    if len(project.branches) > 1 and not alert.upgrade:
        where += f" on {alert.branch.name}"
    rows = [_row(project, alert, finding) for finding in alert.findings]
    changed = changed_code(project, alert)
    if len(changed) > MAX_FILES:
        changed[MAX_FILES:] = [f"and {len(changed) - MAX_FILES} more"]
    return AlertView(
        alert.name,
        _title(alert),
        alert.state.value,
        alert.branch.name,
        where,
        subject,
        url,
        changed,
        rows,
        command_for(project, alert),
        [decision(alert, *each) for each in alert.decisions],
        commit.time,
    )


def _no_commit(alert: Alert) -> str:
    met = alert.head[:8]
    if alert.findings[0].change.basis is Basis.POINTS:
        return f"the versions changed where commit {met} was measured"
    return f"no commit is to blame. It shows from commit {met} on"


def _row(project: Project, alert: Alert, f: Finding) -> Row:
    verdict, change, why = f.verdict, change_of(f), wording.reason(f.verdict)
    if f.state is State.REFUTED and f.tested and f.tested.ratio:
        change, why = f"{wording.change(verdict)} {f.metric.quantity}", f"the stored points had suggested {change}"
    place = f.machine, f.environment if project.has_matrix else ""
    return Row(f.series, f.metric.name, *place, _state(alert, f), change, wording.interval(verdict), why)


def decided(alert: Alert, entry: Entry, covered: list[Finding]) -> str:
    """A decision in a few words, such as "accepted for 1 of its 2 series"."""
    part = wording.part_of_series(len({finding.series for finding in covered}), len(alert.series))
    return ("reopened" if entry.decision is Decision.OPEN else entry.decision.value) + part


def decision(alert: Alert, entry: Entry, covered: list[Finding]) -> str:
    return f"{decided(alert, entry, covered)} on {entry.date}: {entry.note}".rstrip(": ")


def summary(overview: Overview) -> Iterator[str]:
    """The open alerts in a few lines."""
    alerts, command = overview.open_alerts, overview.project.command
    yield (
        f"{wording.count(len(alerts), 'open alert')}; `{command} regressions` has the details."
        if alerts
        else "No open alerts."
    )
    for alert in alerts[:_MAX_SUMMARISED]:
        yield wording.plain(
            f"  {alert.id}, {alert.state}: {_title(alert)}{f', in {alert.upgrade}' if alert.upgrade else ''}"
        )
    if len(alerts) > _MAX_SUMMARISED:
        yield f"  and {len(alerts) - _MAX_SUMMARISED} more"


def _title(alert: Alert) -> str:
    return f"{change_of(alert.findings[0])}: {alert.findings[0].series}{and_the_others(alert)}"


def and_the_others(alert: Alert) -> str:
    """Returns the " and N more" after a title's worst series. An open alert counts only those that are still slower."""
    counted = {f.series for f in alert.findings if (f.open if alert.open else f.state is not State.REFUTED)}
    others = len(counted or alert.series) - 1
    return f" and {others} more" if others else ""


def changed_code(project: Project, alert: Alert) -> list[str]:
    """Returns a line for each changed file that an alert's series may load, with the file's changed functions.

    The likeliest come first: code that still exists, in a backend that moved, with the most changed functions. Tests
    and docs come last. They are listed at all since results without footprints do not tell what was loaded.
    """
    repository, backends = project.repository, {series.line for series in alert.series if series.line}
    ranked: list[tuple[tuple[int, ...], str]] = []
    for path in () if alert.upgrade else repository.library_changes(alert.base, alert.head):
        if _is_beside_the_library(project, path):
            ranked.append(((2,), path))
        elif not path.endswith(".py"):
            ranked.append(((1,), path))
        elif _is_loaded(project, alert, path):
            old, new = (repository.read(commit, path) for commit in (alert.base, alert.head))
            if names := syntax.changed_definitions(old, new):
                more = f" and {len(names) - MAX_FUNCTIONS} more" if len(names) > MAX_FUNCTIONS else ""
                foreign = backends.isdisjoint(path.removesuffix(".py").split("/"))
                rank = 0, names == [syntax.TOP_LEVEL], not new, foreign, -len(names)
                ranked.append((rank, f"{path}: {', '.join(names[:MAX_FUNCTIONS])}{more}"))
    return [line for _, line in sorted(ranked)]


def _is_beside_the_library(project: Project, path: str) -> bool:
    """Whether a file's name or folder says that it is a test, a doc or a tool."""
    outside, found, inside = f"/{path}".partition(f"/{project.name.lower().replace('-', '_')}/")
    return bool(_BESIDE.search(outside) or (found and _TESTS.search(f"/{inside}")))


def _is_loaded(project: Project, alert: Alert, path: str) -> bool:
    """Whether an alert's series may load a file.

    A footprint names files as they are installed. A file that the build has moved cannot be matched, and so counts as
    loaded.
    """
    if not alert.modules:
        return any(project.may_load(series, path) for series in alert.series)
    packages = {name.partition("/")[0] for name in alert.modules}
    return packages.isdisjoint(path.split("/")) or any(f"/{path}".endswith(f"/{name}") for name in alert.modules)


def command_for(project: Project, alert: Alert) -> str:
    """The command that reproduces an alert's worst finding."""
    worst = alert.findings[0]
    name = worst.series.asv_name(worst.metric) if worst.metric.signal is Signal.EXACT else worst.series.name
    sides = [alert.base[:8], alert.head[:8]]
    if alert.upgrade and not worst.tested:
        return f"{project.command} regressions --confirm"
    if alert.upgrade:
        sides = [alert.head[:8], "--package", *alert.upgrade.bumps[0]]
    if alert.upgrade and not worst.environment:  # a comparison of torch's own layers, which needs no project
        sides = ["--python", "OLD", "NEW"]
    where = ["--environment", worst.environment] if project.has_matrix and worst.environment else []
    return shlex.join([project.command, "check", *sides, "--bench", wording.pattern_for(name), *where])


def of_setup_change(change: SetupChange) -> str:
    return f"{change.machine}, from commit {change.commit[:8]}: {wording.changes(change.versions)}"


@dataclass(frozen=True)
class UpgradeView:
    title: str
    bad: bool
    rows: list[tuple[str, ...]]  # under UPGRADE_HEADERS


def of_upgrade(report: Report) -> UpgradeView:
    bad, faster = sum(v.bad for v in report.verdicts), sum(v.status is Status.FASTER for v in report.verdicts)
    counts = f"{bad} of {len(report.verdicts)} cases slower or broken, {faster} faster"
    title = f"{'Upgrade alert' if bad else 'Upgrade'}: {report.base} → {report.head}, on {report.machine}: {counts}"
    changed = [v for v in report.verdicts if v.bad or v.status is Status.FASTER]
    rows = [
        (v.series.name, wording.percent(v.ratio) or v.status.value, wording.interval(v), wording.reason(v))
        for v in changed
    ]
    return UpgradeView(title, bad > 0, list(rows))


def change_of(f: Finding) -> str:
    if f.kind.broken:
        return {Status.WRONG: "wrong result", Status.FAILED: "fails"}.get(f.kind, f.kind.value)
    ratio = f.ratio and (1 / f.ratio if f.higher_is_better else f.ratio)
    grew = (f.kind is Status.SLOWER) != f.higher_is_better
    return f"{wording.percent(ratio) or ('more' if grew else 'less')} {f.metric.quantity}"


def _state(alert: Alert, f: Finding) -> str:
    if f.state is not State.FIXED:
        if f in alert.settled and (entry := alert.decision_on(f)):
            return entry.decision.value if alert.improvement else f"{f.state}, {entry.decision}"
        return f.state.value
    if alert.upgrade:  # its detail says how
        return f.state.value
    after, at = f.fixed_after or 0, f.fixed_at or 0
    first, last = (alert.branch.commits[position][:8] for position in (after, at))
    return f"fixed by {last}" if len(alert.branch.library_range(after, at)) == 1 else f"fixed in {first}..{last}"


def as_markdown(view: AlertView) -> str:
    text = wording.markdown
    where = f"[{text(view.where)}]({view.url})" if view.url else text(view.where)
    rows = [row.cells for row in view.rows[:_MAX_MARKDOWN_ROWS]]
    parts = [
        f"**{text(view.title)}** ({view.state}), in {where}: {text(view.subject[:300])}",
        wording.markdown_table(HEADERS, rows),
        f"And {len(view.rows) - len(rows)} more rows." if len(view.rows) > len(rows) else "",
        f"Changed: {text('; '.join(view.changed))}" if view.changed else "",
        *(f"Triage: {text(words)}" for words in view.decisions),
        f"To reproduce:\n\n    {wording.plain(view.command)}",
    ]
    return "\n\n".join(filter(None, parts))
