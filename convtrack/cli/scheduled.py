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
    cap: Annotated[int, typer.Option(min=0, metavar="N", help="The most commits to measure on each branch.")] = 10


@with_option_groups
def nightly(night: Night) -> None:
    """Measure the commits that are new to this machine, test the suspects, and bisect the alerts."""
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


def results(
    direction: Annotated[
        Direction, typer.Argument(metavar="|".join(Direction), help="Whether to copy from the branch or to it.")
    ],
    remote: Annotated[str, typer.Option(metavar="NAME", help="The git remote that has the branch.")] = "origin",
    config: ConfigOption = None,
) -> None:
    """Share results between machines, through a git branch named `results`."""
    project = Project.find(config)
    if direction is Direction.PUSH:
        print(f"Pushed {results_branch.push(project, remote)} files")
        return
    written, kept = results_branch.fetch(project, remote)
    for name in kept:
        say(f"Kept {project.relative(project.results / name)}, which was changed here")
    print(f"Fetched {written} files")


def issues(config: ConfigOption = None) -> None:
    """Open, update and close one GitHub issue for each confirmed alert. It is meant to run in a workflow."""
    for line in github.sync_issues(Overview(Project.find(config))):
        print(line)
