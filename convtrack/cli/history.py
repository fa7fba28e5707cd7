"""The commands about alerts: regressions, bisect and triage."""

import datetime
from typing import Annotated

import typer

from ..analysis.alerts import Analysis, Overview
from ..errors import TrackError
from ..jobs import confirm
from ..measure import check
from ..project import Project
from ..repository import Branch
from ..store import triage as decisions
from .alert_report import matching, report
from .output import BenchOption, Format, FormatOption, say
from .project_options import ConfigOption, EnvironmentOption

SecondsOption = Annotated[float, typer.Option(min=1, help="The time limit for one comparison.")]


def regressions(
    confirming: Annotated[bool, typer.Option("--confirm", help="First test each suspect, interleaved.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Show improvements and closed alerts too.")] = False,
    bench: BenchOption = None,
    seconds: SecondsOption = confirm.SECONDS,
    form: FormatOption = Format.TEXT,
    environment: EnvironmentOption = None,
    config: ConfigOption = None,
) -> None:
    """What does the stored history flag?"""
    project = Project.find(config)
    if confirming:
        with check.checker(project, bench, environment, say) as checker:
            for branch in project.branches:
                confirm.Bisector(checker, branch, say, seconds).confirm(lambda finding: finding.series.matches(bench))
    overview = Overview(project)
    if not overview.measured:
        for warning in overview.warnings:
            say(f"Warning: {warning}")
        fetch = f"{project.extension.command} results fetch"
        raise TrackError(f"there are no results for this history: run `asv run` or `{fetch}`")
    report(overview, bench, form, every)


def bisect(
    target: Annotated[str | None, typer.Argument(help="An alert's id, or BASE..HEAD. Default: every alert.")] = None,
    bench: BenchOption = None,
    seconds: SecondsOption = confirm.SECONDS,
    form: FormatOption = Format.TEXT,
    environment: EnvironmentOption = None,
    config: ConfigOption = None,
) -> None:
    """Which commit did it? Confirms a slowdown and narrows it to one commit."""
    project = Project.find(config)
    spans = {branch: (-1, len(branch.commits) - 1) for branch in project.branches}
    is_range = bool(target and ".." in target)
    if target and is_range:
        base, head = (project.repository.resolve(name or "HEAD") for name in target.partition("..")[::2])
        branch = project.branch_with(base, head)
        spans = {branch: (branch.positions[base], branch.positions[head])}
        if not branch.library_range(*spans[branch]):
            raise TrackError(f"no commit in {target} touches the library")
    elif target:
        alert = Overview(project).named(target)[0]
        spans = {alert.branch: alert.span}
    with check.checker(project, bench, environment, say) as checker:
        for branch, span in spans.items():
            _bisect(checker, branch, span, is_range, bench, seconds)
    report(Overview(project, dict.fromkeys([*spans, *project.branches])), bench, form)


def _bisect(
    checker: check.Checker, branch: Branch, span: tuple[int, int], is_range: bool, pattern: str | None, seconds: float
) -> None:
    bisector = confirm.Bisector(checker, branch, say, seconds)
    if is_range:
        checker.listed_with = [branch.commits[position] for position in reversed(span)]
        bisector.compare(*span, checker.select(pattern))
    else:
        bisector.confirm(lambda finding: finding.overlaps(*span) and finding.series.matches(pattern))
    for alert in matching(Analysis(checker.project, branch).open_alerts, pattern):
        if alert.commits > 1 and alert.findings[0].overlaps(*span):
            bisector.bisect_alert(alert)


def triage(
    alert: Annotated[str, typer.Argument(help="The id that `regressions` shows.")],
    decision: decisions.Decision,
    note: Annotated[str, typer.Option(help="Why.")] = "",
    config: ConfigOption = None,
) -> None:
    """Record what we decided about an alert. Accepted and noise stop failing `regressions`."""
    project = Project.find(config)
    today = datetime.date.today().isoformat()
    for found in Overview(project).named(alert):
        base, head = (found.branch.commits[position] for position in found.span)
        names = [series.name for series in found.series]
        decisions.add(project, decisions.Entry(base, head, names, decision, note, today))
    print(f"Alert {found.id} is now {decision}. Commit {project.triage.name} to share that.")
