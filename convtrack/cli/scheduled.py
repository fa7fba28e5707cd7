"""The commands that the scheduled workflows run: nightly, results and issues."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer

from .. import machine
from ..analysis.overview import Overview
from ..jobs import nightly as nights
from ..measure import check
from ..project import Project
from ..report import github
from ..store import comparisons, results_branch
from .alert_report import report
from .options import ConfigOption, Scope, with_option_groups
from .output import say


@dataclass
class Night(Scope):
    cap: Annotated[int, typer.Option(min=0, help="The most commits to measure on each branch.")] = 10


@with_option_groups
def nightly(night: Night) -> None:
    """Measure this machine's new commits, compare the last measured one with the newest, confirm and bisect."""
    work_through(night)


def work_through(night: Night, afterwards: Callable[[Project], None] = lambda project: None) -> None:
    """Does a night's work, prints the alerts and exits."""
    project = Project.find(night.config)
    say(f"This is {machine.name(project.extension)}")
    project.asv_repository.pull()
    with check.checker(project, night.bench, night.environment, say) as checker:
        for branch in project.branches:
            nights.run(checker, branch, night.cap, night.bench, say)
    afterwards(project)
    comparisons.report_in(project, machine.name(project.extension))
    report(Overview(project), night.bench, night.form)


class Direction(StrEnum):
    FETCH = "fetch"
    PUSH = "push"


def results(direction: Direction, remote: str = "origin", config: ConfigOption = None) -> None:
    """Copy the results from or to the remote's `results` branch."""
    project = Project.find(config)
    if direction is Direction.PUSH:
        print(f"Pushed {results_branch.push(project, remote)} files")
        return
    written, kept = results_branch.fetch(project, remote)
    for name in kept:
        say(f"Kept {project.relative(project.results / name)}, which was changed here")
    print(f"Fetched {written} files")


def issues(config: ConfigOption = None) -> None:
    """Keep one GitHub issue for each confirmed alert. For the Pages workflow."""
    for line in github.sync_issues(Overview(Project.find(config))):
        print(line)
