"""The `check` command."""

import math
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from ..errors import TrackError
from ..measure import check as checking
from ..project import Project
from ..series import Series
from ..store import comparisons, triage
from ..verdict import THRESHOLD
from . import check_report
from .environments import Request
from .options import Scope, with_option_groups
from .output import progress, say


def _fraction(text: str) -> float:
    """Takes "2%" and "2" as two percent. "0.02" could mean either, so it needs its sign."""
    value = float(text.removesuffix("%"))
    if not 0 < value < math.inf or (value < 1 and not text.endswith("%")):
        raise typer.BadParameter("give a percentage above 0, such as 2% or 0.5%")
    return value / 100


def _instead_of_commits(metavar: str, text: str) -> Any:
    return typer.Option(
        metavar=metavar, help=text, rich_help_panel="Compare two environments, at BASE or at the working tree"
    )


@dataclass
class Options(Scope):
    base: Annotated[
        str | None,
        typer.Argument(metavar="BASE", help="The old commit. Default: where this branch left main, or HEAD on main."),
    ] = None
    head: Annotated[
        str | None,
        typer.Argument(metavar="HEAD", help="The new commit. Default: the working tree, with its uncommitted edits."),
    ] = None
    threshold: Annotated[
        float, typer.Option(parser=_fraction, metavar="PERCENT", help="The smallest change that counts.")
    ] = "2%"  # type: ignore[assignment]
    seconds: Annotated[
        float,
        typer.Option(min=0, metavar="N", show_default="none", help="Stop N seconds after both sides are built."),
    ] = math.inf
    changed_only: Annotated[
        bool, typer.Option("--changed-only", help="Leave out the series that load the same code on both sides.")
    ] = False
    store: Annotated[
        bool, typer.Option("--store", help="Store the verdicts, for `asv compare`, the alerts and the site.")
    ] = False
    accept: Annotated[
        str | None,
        typer.Option(metavar="NOTE", help="Accept the slowdowns that are found, with this reason, in triage.json."),
    ] = None
    python: Annotated[
        tuple[str, str] | None,
        _instead_of_commits("OLD NEW", "Compare two interpreters that have the project installed."),
    ] = None
    environments: Annotated[
        tuple[str, str] | None, _instead_of_commits("OLD NEW", "Compare two entries of the config's matrix.")
    ] = None
    package: Annotated[
        tuple[str, str, str] | None,
        _instead_of_commits("NAME OLD NEW", "Compare two releases of a package, which pip installs."),
    ] = None

    def validate(self) -> None:
        """Raises for options that do not go together."""
        sides = [f"--{name}" for name in ("python", "environments", "package") if getattr(self, name)]
        if len(sides) > 1:
            raise TrackError(f"{' and '.join(sides)} each name both sides: give one of them")
        if sides and (self.head or self.changed_only or self.store or self.accept is not None):
            raise TrackError(f"{sides[0]} takes no second commit, --changed-only, --store or --accept")
        if self.python and self.base:
            raise TrackError("--python measures what the two interpreters have installed, and takes no commit")
        if self.environment and (self.python or self.environments):
            raise TrackError(f"{sides[0]} names both environments, and takes no --environment")
        if self.store and (not self.head or self.threshold != THRESHOLD):
            raise TrackError(f"--store needs two commits, and the threshold that alerts use, {THRESHOLD:.0%}")
        if self.accept is not None and (self.head or not self.accept.strip()):
            raise TrackError(
                "--accept needs a note that says why, and compares the working tree: name no second commit"
            )


@with_option_groups
def check(options: Options) -> None:
    """Is this change slower? Runs the benchmarks on two commits, or in two environments, in turn."""
    options.validate()
    check_with(options)


def check_with(o: Options, among: Callable[[Series], bool] = bool) -> None:
    """Prints the report on the series that `among` accepts, and exits."""
    if o.python:
        specs = [f"existing:{_interpreter(python)}" for python in o.python]
        Request(o, None, o.threshold, o.seconds, among).of_environments(
            specs, [f"interpreter {each}" for each in o.python]
        )
    if o.environments:
        labels = [f"environment {spec}" for spec in o.environments]
        Request(o, o.base, o.threshold, o.seconds, among).of_environments(o.environments, labels)
    if o.package:
        Request(o, o.base, o.threshold, o.seconds, among).of_releases(*o.package)
    _compare_commits(o, among)


def _interpreter(name: str) -> str:
    """Its whole path, since asv would look for it from the config's folder."""
    if not (found := shutil.which(name)):
        raise TrackError(f"there is no interpreter {name}")
    return os.path.abspath(found)


def _compare_commits(o: Options, among: Callable[[Series], bool]) -> None:
    project = Project.find(o.config).in_checkout(o.base, o.head)
    old = project.repository.resolve(o.base) if o.base else project.default_base()
    new = project.repository.resolve(o.head) if o.head else None
    triage.load(project)  # a damaged file should stop the command before it measures
    with progress("Decided") as update, checking.checker(project, o.bench, o.environment, say) as checker:
        checker.listed_with = [new, old]
        cases = checker.select(o.bench, among=among)
        report = checker.check(
            old,
            new,
            cases,
            o.threshold,
            update,
            asked_for=lambda series: series.matches(o.bench) and among(series),
            seconds=o.seconds,
            changed_only=o.changed_only,
            edits_suite=checker.edits_suite(old, new),
            interruptible=True,
        )
    if o.store:
        comparisons.store(project, report)
    if o.accept is not None and triage.accept(project, report, o.accept):
        say(f"Commit {project.triage.name} with this change, so that its reviewers see what is accepted")
    check_report.show(triage.applied(project, report), o.form, project)
