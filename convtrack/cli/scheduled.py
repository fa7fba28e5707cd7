"""The commands that the scheduled workflows run: nightly, results and issues."""

from enum import StrEnum
from typing import Annotated

import typer

from .. import machine
from ..analysis import alerts
from ..jobs import nightly as nights
from ..report import github
from ..repository import Repository
from ..store import branch
from .alert_report import report
from .output import BenchOption, Format, FormatOption, say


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
    report(repository, alerts.status(repository), bench, form)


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
