"""The commands about alerts: regressions, bisect and triage."""

import datetime
from typing import Annotated

import typer

from ..analysis import alerts
from ..jobs import confirm
from ..measure import check
from ..repository import Repository, TrackError
from ..store import triage as decisions
from .alert_report import matching, report
from .output import BenchOption, Format, FormatOption, say

SecondsOption = Annotated[float, typer.Option(min=1, help="The time limit for one comparison.")]


def regressions(
    confirming: Annotated[bool, typer.Option("--confirm", help="First measure each suspect in turns.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Show improvements and closed alerts too.")] = False,
    bench: BenchOption = None,
    seconds: SecondsOption = confirm.SECONDS,
    form: FormatOption = Format.TEXT,
) -> None:
    """What does the stored history flag?"""
    repository = Repository()
    if confirming:
        with check.checker(repository) as checker:
            confirm.Investigator(checker, say, seconds).confirm(lambda finding: check.matches(bench, finding.series))
    status = alerts.status(repository)
    if not status.history.runs and not status.trials:
        raise TrackError("there are no results for this history: run `asv run` or `convkit results fetch`")
    report(repository, status, bench, form, every)


def bisect(
    target: Annotated[str | None, typer.Argument(help="An alert's id, or BASE..HEAD. Default: every alert.")] = None,
    bench: BenchOption = None,
    seconds: SecondsOption = confirm.SECONDS,
    form: FormatOption = Format.TEXT,
) -> None:
    """Which commit did it? Confirms a slowdown and narrows it to one commit."""
    repository = Repository()
    span = (-1, len(repository.commits) - 1)
    with check.checker(repository) as checker:
        investigator = confirm.Investigator(checker, say, seconds)
        if target and ".." in target:
            base, _, head = target.partition("..")
            span = repository.position(base), repository.position(head or "HEAD")
            if not repository.library_range(*span):
                raise TrackError(f"no commit in {target} touches the library")
            investigator.compare(*span, check.select(bench))
        else:
            span = alerts.status(repository).named(target)[0].span if target else span
            investigator.confirm(lambda finding: finding.overlaps(*span) and check.matches(bench, finding.series))
        for alert in matching(alerts.status(repository).open_alerts, bench):
            if alert.commits > 1 and alert.findings[0].overlaps(*span):
                investigator.bisect_alert(alert)
    report(repository, alerts.status(repository), bench, form)


def triage(
    alert: Annotated[str, typer.Argument(help="The id that `convkit regressions` shows.")],
    decision: decisions.Decision,
    note: Annotated[str, typer.Option(help="Why.")] = "",
) -> None:
    """Record what we decided about an alert. Accepted and noise stop failing `convkit regressions`."""
    repository = Repository()
    today = datetime.date.today().isoformat()
    for found in alerts.status(repository).named(alert):
        base, head = (repository.commits[position] for position in found.span)
        decisions.add(repository, decisions.Entry(base, head, found.series, decision, note, today))
    print(f"Alert {found.id} is now {decision}. Commit {decisions.FILE} to share that.")
