"""`convkit check`: convtrack's, which can also take other shapes, or compare two versions of torch."""

import os
from typing import Annotated, Any

import typer

from convtrack.cli.check import Options, compare_commits
from convtrack.cli.options import with_option_groups
from convtrack.cli.output import progress
from convtrack.errors import TrackError

from .. import workloads as files
from ..comparing import model_upgrade, upgrades
from ..comparing.upgrades import PythonOptions
from . import upgrade_report
from .cases import WorkloadsOption


@with_option_groups
def check(
    options: Options,
    with_python: PythonOptions,
    python: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Compare the torch of two interpreters instead.")
    ] = None,
    workloads: WorkloadsOption = None,
) -> None:
    """Is this change slower? Measures two versions interleaved."""
    if python and (options.base or options.changed_only or options.store or options.accept):
        raise TrackError("--python compares two torches, and takes no commits, --changed-only, --store or --accept")
    if not python and with_python != PythonOptions():
        raise TrackError("--model, --backward, --threads and --scripts need --python")
    if with_python.model and workloads:
        raise TrackError("--model brings its own layers, and takes no --workloads")
    if workloads:
        files.load(workloads)
        os.environ["CONVKIT_WORKLOADS"] = workloads if workloads in files.suites() else os.path.abspath(workloads)
    if not python:
        return compare_commits(options, lambda series: bool(series.group or not workloads))
    with progress("Decided") as update:
        compare = model_upgrade.compare if with_python.model else upgrades.compare
        found: Any = compare(python, options.bench, options.threshold, options.seconds, update, with_python)
    report = upgrade_report.of_model if with_python.model else upgrade_report.of_layers
    raise typer.Exit(report(found, options.form))
