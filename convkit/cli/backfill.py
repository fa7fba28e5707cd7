"""`convkit backfill`."""

import importlib.util
from typing import Annotated

import typer

from ..track.fleet.ledger import Ledger
from ..track.repository import Repository, TrackError
from .output import BenchOption, Format, FormatOption, print_json, progress, say, table


def backfill(
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="Such as HEAD~100..HEAD, or ALL.")],
    bench: BenchOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Join this Dask scheduler.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Of the local cluster. Default: one for each GPU, or each set of cores.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, help="Give up after this many seconds without a worker.")] = 3600,
    form: FormatOption = Format.TEXT,
) -> None:
    """Measure the commits and cases that results/ lacks, on many workers."""
    if importlib.util.find_spec("distributed") is None:
        raise TrackError("backfill needs Dask: pip install 'convkit[dask]'")
    if scheduler and workers:
        raise TrackError("--workers sizes a local cluster, and does not go with --scheduler")
    from ..track.fleet import cluster

    repository = Repository()
    chosen = repository.in_range("HEAD" if commits == "ALL" else commits)
    if not chosen:
        raise TrackError(f"the range {commits} holds no commit")
    ledger = Ledger(repository, chosen, bench)
    with cluster.connect(scheduler, workers) as client, progress("Measured") as update:
        foreman = cluster.Foreman(client, ledger, say, update)
        foreman.run(wait)
    if form is Format.JSON:
        print_json({"measured": foreman.measured, "given_up": foreman.given_up})
    elif foreman.measured:
        print(table(form, ("machine", "commits measured"), list(foreman.measured.items())))
    elif not foreman.given_up:
        print("Nothing is missing.")
    if foreman.given_up:
        raise TrackError(f"these commits could not be measured: {', '.join(c[:8] for c in foreman.given_up)}")
