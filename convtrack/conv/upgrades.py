"""Will another torch be slower? A ratio to torch cannot tell, so the two versions are compared interleaved."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import locks, machine
from ..analysis.verdicts import THRESHOLD
from ..errors import TrackError
from ..extension import for_convolutions
from ..measure import check
from ..measure.client import Build, NotMeasuredError
from ..measure.comparison import Comparison, Progress
from ..measure.side import Version
from ..measure.suite import Suite, Uses
from ..project import Project
from ..store import comparisons, history
from ..store.comparisons import Report
from . import catalog
from .extension import torch_build

_VERSIONS = """
import json, runpy, sys, torch
print(json.dumps({"torch": str(torch.__version__), **runpy.run_path(sys.argv[1])["software"]()}))
"""


def compare(
    pythons: Sequence[str],
    pattern: str | None = None,
    threshold: float = THRESHOLD,
    seconds: float = check.SECONDS,
    progress: Progress = lambda decided, total: None,
) -> Report:
    """On the CPU, and on the GPU if both have one. The interpreters need only torch."""
    extension = for_convolutions()
    extension.request([pattern or ""], Path.cwd())
    builds = list(map(_build, pythons))
    old, new = map(_versions, builds)
    with locks.scratch() as folder:
        try:
            cases = Suite(builds[1], extension, folder).cases
        except NotMeasuredError as error:
            raise TrackError(f"{pythons[1]} cannot run the benchmarks: {error.detail}") from None
        on_gpu = "cuda" in old and "cuda" in new
        cases = [c for c in cases if c.series.matches(pattern) and (on_gpu or c.traits.uses is not Uses.GPU)]
        if not (cases := [case for case in cases if not case.traits.skip_reason]):
            raise TrackError(f"no case matches {pattern or ''!r}; long ones need CONVKIT_INCLUDE=long")
        versions = [Version(build, folder) for build in builds]
        verdicts = Comparison(versions, threshold, seconds, width=extension.threads()).run(cases, progress)
    differing = [name for name in old | new if name == "torch" or old.get(name) != new.get(name)]
    base, head = (", ".join(f"{name} {side[name]}" for name in differing if name in side) for side in (old, new))
    return Report(base, head, machine.name(extension), threshold, [], verdicts)


def _build(python: str) -> Build:
    """Another Python must find its own torch."""
    extension, dropped = for_convolutions(), () if python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
    environ = extension.environ({name: value for name, value in os.environ.items() if name not in dropped})
    found = os.path.abspath(python) if os.sep in python else python
    build = Build(found, environ, Path(__file__).with_name("torch_benchmarks"), preload=extension.preload)
    return replace(build, keeps_server=True, lends_runner=True)


def _versions(build: Build) -> dict[str, str]:
    command = [build.python, "-c", _VERSIONS, str(Path(__file__).with_name("versions.py"))]
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=build.environ, cwd=build.suite)
    except OSError as error:
        raise TrackError(f"{build.python} cannot be run: {error.strerror}") from None
    try:
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        cause = done.stderr.strip().rpartition("\n")[2] or "it printed no versions"
        raise TrackError(f"{build.python} is not a Python with torch: {cause}") from None


def compare_with_the_last_torch(
    project: Project, say: Callable[[str], None], pattern: str | None, python: str | None
) -> None:
    """After an upgrade, once: stores a comparison with the torch that was measured before, which `python` has."""
    if not (old := _pending(project)):
        return
    say(f"Comparing torch {old} with torch {torch_build()['__version__']}")
    named = map(project.extension.series_named, catalog.tracked(project.root))
    cases = pattern and "|".join({re.escape(series.short) for series in named if series.matches(pattern)})
    try:
        with contextlib.nullcontext(python) if python else _python_with_torch(old, project.env_dir) as found:
            report = compare((found, sys.executable), cases or pattern, seconds=check.SECONDS * 3)
        comparisons.store_upgrade(project, report)
    except TrackError as error:
        say(f"Warning: the upgrade is not compared, and the next night will try again: {error}")


def _pending(project: Project) -> str | None:
    """The torch that was measured before today's, unless this kind of machine has compared the two."""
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


@contextlib.contextmanager
def _python_with_torch(version: str, parent: Path) -> Iterator[str]:
    """A temporary virtualenv, installed through pip's own settings. It takes gigabytes, which /tmp may not have."""
    with locks.scratch(parent) as folder:
        python = str(folder / "env" / "bin" / "python")
        for command in (
            [sys.executable, "-m", "virtualenv", str(folder / "env")],
            [python, "-m", "pip", "install", f"torch=={version}"],
        ):
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(folder)})
            if done.returncode:
                raise TrackError(f"torch {version} cannot be installed: {done.stderr.strip()[-300:]}")
        yield python
