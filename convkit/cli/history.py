"""The commands about stored history: regressions, bisect, triage, nightly and results."""

import datetime
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

import typer

from ..track import account, alerts, branch, check, confirm, github, machine, wording
from ..track import nightly as nights
from ..track import triage as decisions
from ..track.alerts import Alert, Status
from ..track.repository import Repository, TrackError
from .output import BenchOption, Format, FormatOption, print_json, say, table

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
    _report(repository, status, bench, form, every)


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
        for alert in _matching(alerts.status(repository).open_alerts, bench):
            if alert.commits > 1 and alert.findings[0].overlaps(*span):
                investigator.bisect_alert(alert)
    _report(repository, alerts.status(repository), bench, form)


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


def nightly(
    cap: Annotated[int, typer.Option(min=0, help="The most commits to measure.")] = 10,
    old_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="After an upgrade, a Python with the old torch. Default: install one."),
    ] = None,
    bench: BenchOption = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Measure this machine's new commits, compare the last measured one with HEAD, confirm and bisect."""
    repository = Repository()
    say(f"This is {machine.hardware()['machine']}")
    nights.run(repository, cap, bench, say, old_python)
    _report(repository, alerts.status(repository), bench, form)


class Direction(StrEnum):
    FETCH = "fetch"
    PUSH = "push"


def results(direction: Direction, remote: str = "origin") -> None:
    """Copy results/ from or to the remote's `results` branch."""
    repository = Repository()
    if direction is Direction.PUSH:
        print(f"Pushed {branch.push(repository, remote)} files")
        return
    written, kept = branch.fetch(repository, remote)
    for name in kept:
        say(f"Kept results/{name}, which was changed here")
    print(f"Fetched {written} files")


def issues() -> None:
    """Keep one GitHub issue for each confirmed alert. For the Pages workflow."""
    repository = Repository()
    for line in github.sync_issues(repository, alerts.status(repository)):
        print(line)


def _matching(found: list[Alert], pattern: str | None) -> list[Alert]:
    return [alert for alert in found if any(check.matches(pattern, series) for series in alert.series)]


def _report(repository: Repository, status: Status, pattern: str | None, form: Format, every: bool = False) -> None:
    for warning in status.history.warnings:
        say(f"Warning: {warning}")
    shown = _matching(status.alerts if every else status.open_alerts, pattern)
    setups = [account.of_setup_change(repository, change) for change in status.setup_changes]
    if form is Format.JSON:
        listed = [_as_json(repository, alert) for alert in shown]
        print_json({"alerts": listed, "setup_changes": setups, "upgrades": list(map(asdict, status.upgrades))})
    else:
        text = wording.markdown if form is Format.MARKDOWN else wording.plain
        tell = account.as_markdown if form is Format.MARKDOWN else _as_text
        parts = [tell(account.of_alert(repository, alert)) for alert in shown]
        parts += [] if any(alert.open for alert in shown) else ["No open alerts."]
        for upgrade in map(account.of_upgrade, status.upgrades):
            parts += [text(upgrade.title)] + [table(form, account.UPGRADE_HEADERS, upgrade.rows)] * bool(upgrade.rows)
        print("\n\n".join(parts + [text(f"New versions on {setup}") for setup in setups]))
    raise typer.Exit(int(any(alert.open for alert in shown)))


def _as_json(repository: Repository, alert: Alert) -> dict[str, Any]:
    def with_hashes(finding: dict[str, Any]) -> dict[str, Any]:
        places = ("base", "head", "earliest", "latest", "fixed_at")
        return finding | {key: repository.commits[finding[key]] for key in places if finding[key] is not None}

    return asdict(alert) | {
        "id": alert.id,
        "state": alert.state,
        "open": alert.open,
        "command": alert.command,
        "files": repository.changed_files(alert.base, alert.head),
        "findings": [with_hashes(asdict(finding)) for finding in alert.findings],
    }


def _as_text(told: account.Account) -> str:
    rows = [(r.series, r.change, r.interval, r.state, r.machine, r.why) for r in told.rows]
    before = [f"Alert {told.id}, {told.state}: {told.title}", f"In {told.where}: {told.subject}"]
    after = [f"Files changed: {', '.join(told.files)}", f"To reproduce: {told.command}"]
    after += [f"Triage: {told.decision}"] if told.decision else []
    return "\n".join(
        [*map(wording.plain, before), table(Format.TEXT, account.HEADERS, rows), *map(wording.plain, after)]
    )
