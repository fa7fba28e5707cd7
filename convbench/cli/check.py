"""`convkit check`: convtrack's, which can also take other shapes, or compare two versions of torch by themselves."""

import os
from contextlib import ExitStack

import typer

from convtrack.cli.check import Options, check_with
from convtrack.cli.options import Scope, with_option_groups
from convtrack.cli.output import progress, say
from convtrack.errors import TrackError
from convtrack.measure.releases import package_name
from convtrack.project import Project

from .. import workloads as files
from ..comparing import interpreters, model_upgrade, upgrades
from ..comparing.interpreters import Interpreter
from ..comparing.upgrades import PythonOptions
from . import upgrade_report
from .cases import WorkloadsOption


@with_option_groups
def check(options: Options, with_python: PythonOptions, workloads: WorkloadsOption = None) -> None:
    """Is this change slower? Runs the benchmarks on two commits, or in two environments, in turn.

    `convkit check --python` compares torch's own convolutions in the two interpreters, and needs no asv project.
    """
    options.validate()
    alone = options.python or (options.package and runs_torch_alone(options, with_python, workloads))
    if alone and (options.base or options.environment):
        raise TrackError("this compares two torches by themselves, and takes no commit or --environment")
    if not alone and with_python != PythonOptions():
        raise TrackError("--model, --backward, --threads and --scripts need --python or --package")
    choose_cases(with_python, workloads)
    if not alone:
        return check_with(options, lambda series: bool(series.group or not workloads))
    with ExitStack() as stack:
        sides = list(map(Interpreter, options.python or ()))
        if options.package:
            releases, name = stack.enter_context(interpreters.other_releases(say)), package_name(options.package[0])
            versions = [releases.named(name, version) for version in options.package[1:]]
            sides = [Interpreter.current()._replace(overlay=releases.of_release(name, each)) for each in versions]
        compare = model_upgrade.compare if with_python.model else upgrades.compare
        update = stack.enter_context(progress("Decided"))
        found = compare(sides, options.bench, options.threshold, options.seconds, update, with_python)
    raise typer.Exit(upgrade_report.show(found, options.form))


def runs_torch_alone(scope: Scope, with_python: PythonOptions, workloads: str | None) -> bool:
    """Whether releases are compared on torch's own convolutions, and not on the benchmarks of an asv project."""
    return bool(workloads or with_python != PythonOptions() or not (scope.config or Project.nearest_config()))


def choose_cases(with_python: PythonOptions, workloads: str | None) -> None:
    """Has the benchmarks take their cases from a workload file, if one is given."""
    if with_python.model and workloads:
        raise TrackError("--model brings its own layers, and takes no --workloads")
    if workloads:
        files.load(workloads)
        os.environ["CONVKIT_WORKLOADS"] = workloads if workloads in files.suites() else os.path.abspath(workloads)
