"""The `check` command."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from ..errors import TrackError
from ..measure import check as checking
from ..project import Project
from ..series import Series
from ..store import comparisons, triage
from ..verdict import THRESHOLD
from . import check_report
from .options import Scope, with_option_groups
from .output import Format, print_json, progress, say


def _fraction(text: str) -> float:
    """Takes "2%" and "2" as two percent. "0.02" could mean either, so it needs its sign."""
    value = float(text.removesuffix("%"))
    if not 0 < value < math.inf or (value < 1 and not text.endswith("%")):
        raise typer.BadParameter("give a percentage above 0, such as 2% or 0.5%")
    return value / 100


@dataclass
class Options(Scope):
    base: Annotated[str | None, typer.Argument(help="Default: where this branch left main; on main, HEAD.")] = None
    head: Annotated[str | None, typer.Argument(help="Default: the working tree, uncommitted edits included.")] = None
    threshold: Annotated[
        float, typer.Option(parser=_fraction, metavar="PERCENT", help="The smallest change that counts.")
    ] = "2%"  # type: ignore[assignment]
    seconds: Annotated[
        float, typer.Option(min=0, show_default="none", help="The time limit, from when both versions are built.")
    ] = math.inf
    changed_only: Annotated[
        bool, typer.Option("--changed-only", help="Leave out the series that run the same code on both sides.")
    ] = False
    store: Annotated[
        bool, typer.Option("--store", help="Keep the verdicts with the results, for `asv compare` and the alerts.")
    ] = False
    accept: Annotated[
        str | None,
        typer.Option(metavar="NOTE", help="Accept the slowdowns that are found, in triage.json, and say why."),
    ] = None


@with_option_groups
def check(options: Options) -> None:
    """Is this change slower? Measures two versions interleaved."""
    compare_commits(options)


def compare_commits(o: Options, among: Callable[[Series], bool] = bool) -> None:
    """Prints the report on the series that `among` accepts, and exits."""
    if o.store and (not o.head or o.threshold != THRESHOLD):
        raise TrackError(f"--store needs two commits, and the threshold that alerts use, {THRESHOLD:.0%}")
    if o.accept is not None and (o.head or not o.accept.strip()):
        raise TrackError("--accept needs a note that says why, and compares the working tree: name no second commit")
    project = Project.find(o.config)
    old = project.repository.resolve(o.base) if o.base else project.default_base()
    new = project.repository.resolve(o.head) if o.head else None
    triage.load(project)  # a damaged file should stop the command before it measures
    with progress("Decided") as update, checking.checker(project, o.bench, o.environment, say) as checker:
        checker.listed_with = [new, old]
        cases = checker.select(o.bench, among=among)
        report = checker.check(old, new, cases, o.threshold, update, seconds=o.seconds, changed_only=o.changed_only)
    if o.store:
        comparisons.store(project, report)
    if o.accept is not None and triage.accept(project, report, o.accept):
        say(f"Commit {project.triage.name} with this change, so that its reviewers see what is accepted")
    report = triage.applied(project, report)
    if o.form is Format.JSON:
        print_json(check_report.as_json(report))
    else:
        print(check_report.render(report, o.form, project.extension.gpu_paths, project.command))
    raise typer.Exit(check_report.exit_status(report))
