"""Will another torch be slower? A ratio to torch cannot tell, so the two versions are compared interleaved."""

import math
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from convtrack import locks, machine
from convtrack.errors import TrackError
from convtrack.measure import environments
from convtrack.measure.client import Build, NotMeasuredError
from convtrack.measure.comparison import Progress, Terms, unwatched
from convtrack.measure.suite import Case, Suite, Uses, request
from convtrack.project import Project
from convtrack.series import Series
from convtrack.store import comparisons, history
from convtrack.store.comparisons import Report
from convtrack.verdict import THRESHOLD, Status, Verdict

from .. import workloads
from ..tracking.extension import EXTENSION, torch_build
from ..workloads import catalog
from . import interpreters
from .interpreters import Interpreter


def _with_python(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="With --python or --package", **settings)


@dataclass(frozen=True)
class PythonOptions:
    model: Annotated[
        str | None,
        _with_python("Compare a whole model, as `bench` takes it, and then its layers.", metavar="MODULE:FUNCTION"),
    ] = None
    backward: Annotated[bool, _with_python("Include the backward pass.", "--backward")] = False
    threads: Annotated[int | None, _with_python("The CPU threads. Default: 1.", metavar="N", min=1, max=4096)] = None
    scripts: Annotated[
        str | None,
        _with_python(
            "Write a script for each slower layer here. Default with --model: slower-layers.", metavar="FOLDER"
        ),
    ] = None


_USUAL, _NIGHTLY_SECONDS = PythonOptions(), 900.0


class Layers(NamedTuple):
    """A report on single convolutions, with each one's case, its time with the old torch, and its script."""

    report: Report
    workloads: dict[str, workloads.Workload]
    seconds: dict[Series, float]
    scripts: dict[str, str]


def prepared(
    side: Interpreter, pattern: str | None, options: PythonOptions, source: Path | None, devices: Collection[str]
) -> tuple[Build, list[Case]]:
    """An interpreter's build of the layers' benchmarks, and its cases on these devices."""
    request([pattern])
    build = _build(side, options, source)
    with locks.scratch() as folder:
        try:
            cases = Suite(build, EXTENSION, folder).cases
        except NotMeasuredError as error:
            raise TrackError(f"{side} cannot run the benchmarks: {error.detail}") from None
    cases = [case for case in cases if ("cuda" if case.traits.uses is Uses.GPU else "cpu") in devices]
    if not (cases := [case for case in cases if case.series.matches(pattern) and not case.traits.skip_reason]):
        raise TrackError(f"no case matches {pattern or ''!r}; long ones need CONVKIT_INCLUDE=long")
    return build, cases


def _build(side: Interpreter, options: PythonOptions, source: Path | None) -> Build:
    settings = {"CONVKIT_BACKWARD": "1" if options.backward else ""}
    if source:
        settings["CONVKIT_WORKLOADS"] = str(source)
    return side.build(interpreters.LAYERS, options.threads or EXTENSION.threads(), settings)


def compare(
    sides: Sequence[Interpreter],
    pattern: str | None = None,
    threshold: float = THRESHOLD,
    seconds: float = math.inf,
    progress: Progress = unwatched,
    options: PythonOptions = _USUAL,
    source: Path | None = None,
    device: str | None = None,
) -> Layers:
    """Compares layers under two interpreters, which need only torch.

    They run on `device` if it is given. Otherwise they run on the CPU, and also on the GPU if both interpreters have
    one.
    """
    versions, threads = [side.versions() for side in sides], options.threads or EXTENSION.threads()
    available = ["cpu", "cuda"] if on_gpu(versions) else ["cpu"]
    devices = [device] if device else available
    new, cases = prepared(sides[1], pattern, options, source, devices)
    terms = Terms(lambda series: threshold, seconds, width=threads)
    verdicts, times = environments.compare([_build(sides[0], options, source), new], cases, terms, progress)
    chosen = source or os.environ.get("CONVKIT_WORKLOADS")
    named = {
        f"{group}/{case.name}/{catalog.TORCH}": case
        for group in {verdict.series.group for verdict in verdicts}
        for case in workloads.load(chosen or catalog.USUAL_SUITES[group])
    }
    scripts = {}
    for verdict in verdicts:
        if options.scripts and verdict.status is Status.SLOWER:
            from . import reproducer  # which imports torch

            case, place = named[verdict.series.name], "cuda" if verdict.series.on_gpu else "cpu"
            text = reproducer.script(case.problem, verdict, versions, place, threads, options.backward)
            scripts[verdict.series.name] = str(reproducer.write(Path(options.scripts), case.name, text))
    return Layers(report_on(versions, threshold, verdicts), named, times, scripts)


def on_gpu(versions: Sequence[Mapping[str, str]]) -> bool:
    return all("cuda" in side for side in versions)


def report_on(versions: Sequence[dict[str, str]], threshold: float, verdicts: list[Verdict]) -> Report:
    old, new = versions
    differing = [name for name in old | new if name == "torch" or old.get(name) != new.get(name)]
    base, head = (", ".join(f"{name} {side[name]}" for name in differing if name in side) for side in versions)
    return Report(base, head, machine.name(EXTENSION), threshold, [], verdicts)


def compare_with_the_last_torch(
    project: Project, say: Callable[[str], None], pattern: str | None, python: str | None
) -> None:
    """After an upgrade of torch, compares it once with the torch that was measured before, and stores the result.

    `python` is an interpreter that has the old torch. Without it, the old release is laid over this one.
    """
    if not (old := _pending(project)):
        return
    say(f"Comparing torch {old} with torch {torch_build()['__version__']}")
    named = map(project.extension.series_named, catalog.tracked(project.root))
    cases = pattern and "|".join({re.escape(series.short) for series in named if series.matches(pattern)})
    try:
        with interpreters.other_releases(say, project.env_dir / "releases") as releases:
            overlay = None if python else releases.of_release("torch", releases.named("torch", old))
            sides = Interpreter(python or sys.executable, overlay), Interpreter.current()
            report = compare(sides, cases or pattern, seconds=_NIGHTLY_SECONDS).report
        comparisons.store_upgrade(project, report)
    except TrackError as error:
        say(f"Warning: the upgrade is not compared, and the next night will try again: {error}")


def _pending(project: Project) -> str | None:
    """Returns the version of torch that was measured before this one, unless the two have been compared already."""
    now, on_gpu = _release(torch_build()["__version__"]), bool(project.extension.gpus())
    runs = [run for run in history.load(project).runs if ("cuda" in run.versions) == on_gpu]
    versions = [_release(run.versions.get("torch", now)) for run in sorted(runs, key=lambda run: run.started)]
    earlier = versions[: versions.index(now)] if now in versions else versions
    done = comparisons.load_upgrades(project, [])
    compared = any(_release(report.head or "") == now and report.on_gpu == on_gpu for report in done)
    return earlier[-1] if earlier and not compared else None


def _release(text: str) -> str:
    """2.13.0, from a version such as 2.13.0+cpu or from a report's side."""
    return text.removeprefix("torch ").partition(",")[0].partition("+")[0]
