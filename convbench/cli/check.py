"""`convkit check`: convtrack's, which can also take other shapes, or compare two versions of torch."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from convtrack.cli.check import Options, compare_commits
from convtrack.cli.option_groups import with_option_groups
from convtrack.cli.output import progress
from convtrack.errors import TrackError

from .. import workloads as files
from ..comparing.upgrades import PythonOptions
from .cases import WorkloadsOption


def _with_python(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="With --python", **settings)


@dataclass
class _WithPython:
    model: Annotated[
        str | None, _with_python("Compare a whole model, and then its layers: see `bench`.", metavar="MODULE:FUNCTION")
    ] = None
    backward: Annotated[bool, _with_python("The backward pass too.", "--backward")] = False
    threads: Annotated[int | None, _with_python("CPU threads. Default: 1.", min=1, max=4096)] = None
    scripts: Annotated[
        str | None,
        _with_python("Write a script for each slower layer here. With --model: slower-layers.", metavar="FOLDER"),
    ] = None


@with_option_groups
def check(
    options: Options,
    with_python: _WithPython,
    python: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Compare the torch of two interpreters instead.")
    ] = None,
    workloads: WorkloadsOption = None,
) -> None:
    """Is this change slower? Measures two versions interleaved."""
    if python and (options.base or options.changed_only or options.store):
        raise TrackError("--python compares two versions of torch, and takes no commits, --changed-only or --store")
    if not python and with_python != _WithPython():
        raise TrackError("--model, --backward, --threads and --scripts need --python")
    if with_python.model and workloads:
        raise TrackError("--model brings its own layers, and takes no --workloads")
    if workloads:
        files.load(workloads)
        os.environ["CONVKIT_WORKLOADS"] = workloads if workloads in files.suites() else os.path.abspath(workloads)
    if python:
        _compare_pythons(python, options, PythonOptions(**vars(with_python)))
    else:
        compare_commits(options, lambda series: bool(series.group or not workloads))


def _compare_pythons(pythons: tuple[str, str], options: Options, chosen: PythonOptions) -> None:
    from ..comparing import model_upgrade, upgrades  # here, since the first imports torch
    from . import upgrade_report

    compare, report = (
        (model_upgrade.compare, upgrade_report.of_model)
        if chosen.model
        else (upgrades.compare, upgrade_report.of_layers)
    )
    with progress("Decided") as update:
        found: Any = compare(pythons, options.bench, options.threshold, options.seconds, update, chosen)
    raise typer.Exit(int(report(found, options.form)))
