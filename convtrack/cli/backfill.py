"""`convkit backfill`."""

import importlib.util
from typing import Annotated

import typer

from .. import machine
from ..analysis import alerts
from ..analysis.findings import SUSPECTED, Finding
from ..jobs.backfill.source import Ledger
from ..jobs.confirm import Investigator
from ..measure import check
from ..repository import Repository, TrackError
from .output import BenchOption, Format, FormatOption, print_json, progress, say, table

_CONFIRM_SECONDS = 10.0  # for one comparison


def backfill(
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="Such as HEAD~100..HEAD, or ALL.")],
    bench: BenchOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Join this Dask scheduler.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Of the local cluster. Default: one for each GPU, or each set of cores.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, help="Give up after this many seconds without a worker.")] = 3600,
    confirm: Annotated[bool, typer.Option(help="Then measure the new suspects in turns, on this machine.")] = True,
    form: FormatOption = Format.TEXT,
) -> None:
    """Measure the commits and cases that results/ lacks, on many workers."""
    if importlib.util.find_spec("distributed") is None:
        raise TrackError("backfill needs Dask: pip install 'convkit[dask]'")
    if scheduler and workers:
        raise TrackError("--workers sizes a local cluster, and does not go with --scheduler")
    from ..jobs.backfill import cluster

    repository = Repository()
    chosen = repository.in_range("HEAD" if commits == "ALL" else commits)
    if not chosen:
        raise TrackError(f"the range {commits} holds no commit")
    ledger = Ledger(repository, chosen, bench)
    with cluster.connect(scheduler, workers) as client, progress("Measured") as update:
        foreman = cluster.Foreman(client, ledger, say, update)
        foreman.run(wait)
    if confirm and foreman.measured:
        _settle_suspects(repository, chosen, bench)
    if form is Format.JSON:
        print_json({"measured": foreman.measured, "given_up": foreman.given_up})
    elif foreman.measured:
        print(table(form, ("machine", "commits measured"), list(foreman.measured.items())))
    elif not foreman.given_up:
        print("Nothing is missing.")
    if foreman.given_up:
        raise TrackError(f"these commits could not be measured: {', '.join(c[:8] for c in foreman.given_up)}")


def _settle_suspects(repository: Repository, commits: list[str], pattern: str | None) -> None:
    """Among dozens of series, noise alone makes a suspect now and then. Only its own hardware can refute it."""
    positions = [repository.positions[commit] for commit in commits if commit in repository.positions]
    span, here = (min(positions, default=0) - 1, max(positions, default=-1)), machine.hardware()["machine"]

    def is_new(finding: Finding) -> bool:
        return finding.state == SUSPECTED and finding.overlaps(*span) and check.matches(pattern, finding.series)

    machines = {f.machine for alert in alerts.status(repository).open_alerts for f in alert.findings if is_new(f)}
    if here in machines:
        with check.checker(repository) as checker:
            investigator = Investigator(checker, say, _CONFIRM_SECONDS)
            investigator.confirm(lambda finding: finding.machine == here and is_new(finding), with_hints=False)
    for other in sorted(machines - {here}):
        say(f"To settle the suspects of {other}, run `convkit regressions --confirm` on such a machine")
