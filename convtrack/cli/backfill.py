"""The `backfill` command."""

import importlib.util
from typing import Annotated

import typer

from .. import machine
from ..analysis.findings import Finding, State
from ..analysis.overview import Analysis
from ..branch import Branch
from ..errors import TrackError
from ..jobs.backfill.source import JobSource
from ..jobs.confirm import Confirmer
from ..measure import check
from ..project import Project
from .options import Scope, with_option_groups
from .output import Format, print_json, progress, say, table

_CONFIRM_SECONDS = 60.0  # for one comparison


@with_option_groups
def backfill(
    scope: Scope,
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="The commits, such as HEAD~100..HEAD, or ALL.")],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler, and start no local cluster.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The local cluster's workers. Default: one for each GPU or set of cores."
        ),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Give up after this long without a worker.")
    ] = 3600,
    confirm: Annotated[bool, typer.Option(help="At the end, test the new suspects on this machine.")] = True,
) -> None:
    """Measure the commits and cases that have no results yet, on many workers at once."""
    if importlib.util.find_spec("distributed") is None:
        raise TrackError("backfill needs Dask: pip install distributed")
    if not scheduler and importlib.util.find_spec("cryptography") is None:
        raise TrackError("a local cluster needs keys that keep other users out: pip install cryptography")
    if scheduler and workers:
        raise TrackError("--workers sizes a local cluster, and does not go with --scheduler")
    from ..jobs.backfill import cluster

    project = Project.find(scope.config)
    project.asv_repository.pull()
    specs = [branch.tip for branch in project.branches] if commits == "ALL" else [commits]
    chosen = list(dict.fromkeys(commit for spec in specs for commit in project.repository.in_range(spec)))
    if not chosen:
        raise TrackError(f"the range {commits} holds no commit")
    with check.checker(project, scope.bench, scope.environment, say) as checker:
        source = JobSource(checker, chosen, scope.bench)
        with cluster.connect(scheduler, workers, project.extension) as client, progress("Measured") as update:
            dispatcher = cluster.Dispatcher(client, source, say, update)
            dispatcher.run(wait)
        for branch in project.branches if confirm and dispatcher.measured else ():
            _settle_suspects(checker, branch, chosen, scope.bench)
    if scope.form is Format.JSON:
        print_json({"measured": dispatcher.measured, "given_up": dispatcher.given_up})
    elif dispatcher.measured:
        print(table(scope.form, ("machine", "commits measured"), list(dispatcher.measured.items())))
    elif not dispatcher.given_up:
        print("Nothing is missing.")
    if dispatcher.given_up:
        raise TrackError(f"these commits could not be measured: {', '.join(c[:8] for c in dispatcher.given_up)}")


def _settle_suspects(checker: check.Checker, branch: Branch, commits: list[str], pattern: str | None) -> None:
    """Tests the suspects among the new points.

    Among dozens of series, noise alone makes a suspect now and then. Only its own hardware can refute it.
    """
    project, positions = checker.project, [branch.positions[commit] for commit in commits if commit in branch.positions]
    span, here = (min(positions, default=0) - 1, max(positions, default=-1)), machine.name(project.extension)

    def is_new(finding: Finding) -> bool:
        return finding.state is State.SUSPECTED and finding.overlaps(*span) and finding.series.matches(pattern)

    machines = {f.machine for alert in Analysis(project, branch).open_alerts for f in alert.findings if is_new(f)}
    if here in machines:
        confirmer = Confirmer(checker, branch, say, _CONFIRM_SECONDS)
        confirmer.confirm(lambda finding: finding.machine == here and is_new(finding), thorough=False, weak=False)
    command = f"{project.command} regressions --confirm"
    for other in sorted(machines - {here}):
        say(f"To settle the suspects of {other}, run `{command}` on such a machine")
