"""`convkit bisect`: convtrack's, which can also bisect torch on a workload file or a model."""

import typer

from convtrack.cli import environments
from convtrack.cli.history import Bisection, bisect_with
from convtrack.cli.options import with_option_groups
from convtrack.cli.output import progress, say
from convtrack.errors import TrackError
from convtrack.jobs import release_bisect
from convtrack.measure.comparison import Terms
from convtrack.measure.environments import Site
from convtrack.measure.releases import package_name
from convtrack.report import wording
from convtrack.verdict import THRESHOLD

from ..comparing import interpreters, model_upgrade, upgrades
from ..comparing.interpreters import Interpreter
from ..comparing.upgrades import PythonOptions
from ..tracking.extension import EXTENSION
from . import upgrade_report
from .cases import WorkloadsOption
from .check import choose_cases, runs_torch_alone


@with_option_groups
def bisect(options: Bisection, with_python: PythonOptions, workloads: WorkloadsOption = None) -> None:
    """Confirm a slowdown, and find the commit or the release that caused it."""
    if not options.package and (workloads or with_python != PythonOptions()):
        raise TrackError("--workloads, --model, --backward, --threads and --scripts need --package")
    if not options.package or not runs_torch_alone(options, with_python, workloads):
        return bisect_with(options)
    if options.target or options.environment:
        raise TrackError("a workload file or a model runs on torch alone, and takes no commit or --environment")
    choose_cases(with_python, workloads)
    name, good, bad = package_name(options.package[0]), *options.package[1:]
    threads = with_python.threads or EXTENSION.threads()
    with interpreters.other_releases(say) as releases, progress("Decided") as update:
        here = Interpreter.current()
        device = "cuda" if EXTENSION.gpus() else "cpu"
        if with_python.model:
            build, case = model_upgrade.prepared(here, with_python, device)
            cases, terms = [case], model_upgrade.terms_for(THRESHOLD, options.seconds, threads)
        else:
            build, cases = upgrades.prepared(here, options.bench, with_python, None, {"cpu", device})
            terms = Terms(seconds=options.seconds, width=threads)
        found = release_bisect.search(Site(build, releases), name, good, bad, cases, terms, say, update)
        sides = [here._replace(overlay=overlay) for overlay in (found.before, found.after)]
        if not found.slower:
            report = upgrades.report_on([side.versions() for side in sides], THRESHOLD, found.verdicts)
            last: upgrades.Layers | model_upgrade.ModelReport = upgrades.Layers(report, {}, {}, {})
        elif with_python.model:
            last = model_upgrade.compare(sides, options.bench, THRESHOLD, options.seconds, update, with_python)
        else:
            slower = "|".join(wording.pattern_for(verdict.series.name) for verdict in found.slower)
            last = upgrades.compare(sides, slower, THRESHOLD, options.seconds, update, with_python)
    lines = environments.conclusion(name, found, last.report)
    status = upgrade_report.show(last, options.form, lines, environments.as_json(name, found, lines))
    raise typer.Exit(1 if found.slower else status)
