"""Will another torch be slower? A ratio to torch cannot tell, so the two versions take turns."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .. import machine
from ..measure import check
from ..measure.check import Report
from ..measure.client import Worker
from ..measure.comparison import Comparison, Progress, Version
from ..repository import TrackError
from ..store.history import History
from . import series as all_series
from . import workloads
from .series import TORCH, Series


def compare(
    pythons: tuple[str, str],
    source: str | None = None,
    pattern: str | None = None,
    threshold: float = check.THRESHOLD,
    seconds: float = check.SECONDS,
    progress: Progress = lambda decided, total: None,
) -> Report:
    """On the CPU, and on the GPU if both have one. The interpreters need only torch."""
    old, new = map(machine.versions_in, pythons)
    series = {s.name: s for s in _series(source, pattern, on_gpu="cuda" in old and "cuda" in new)}
    with Worker(python=pythons[0]) as before, Worker(python=pythons[1]) as after:
        comparison = Comparison(Version(before, None), Version(after, None), threshold, seconds)
        verdicts = comparison.explain(comparison.run(list(series.values()), progress), series)
    differing = [name for name in old | new if name == "torch" or old.get(name) != new.get(name)]
    base, head = (", ".join(f"{name} {side[name]}" for name in differing if name in side) for side in (old, new))
    return Report(base, head, machine.hardware()["machine"], threshold, [], verdicts)


def _series(source: str | None, pattern: str | None, on_gpu: bool) -> list[Series]:
    found = []
    for group, suite in [("cpu", "cpu_mkldnn_vs_thnn"), ("gpu", "gpu_models")][: 1 + on_gpu]:
        of_group = all_series.of_cases(group, workloads.load(source or suite))
        found += [replace(s, backend=TORCH) for s in of_group if s.backend == of_group[0].backend]
    return check.requested(found, pattern)


def pending(history: History, done: list[Report]) -> str | None:
    """The torch that was measured before today's, unless this kind of machine has compared the two."""
    now, on_gpu = machine.environment()["torch"], machine.hardware()["gpu"] != "none"
    runs = sorted((run for run in history.runs if ("cuda" in run.versions) == on_gpu), key=lambda run: run.started)
    versions = [release(run.versions.get("torch", now)) for run in runs]
    earlier = versions[: versions.index(release(now))] if release(now) in versions else versions
    compared = any(release(report.head or "") == release(now) and report.on_gpu == on_gpu for report in done)
    return earlier[-1] if earlier and not compared else None


def release(text: str) -> str:
    """2.13.0, from a version such as 2.13.0+cpu or from a report's side."""
    return text.removeprefix("torch ").partition(",")[0].partition("+")[0]


@contextmanager
def python_with_torch(version: str) -> Iterator[str]:
    """A temporary virtualenv, installed through pip's own settings."""
    with tempfile.TemporaryDirectory(prefix="convkit-torch-") as folder:
        python = str(Path(folder, "bin", "python"))
        for command in (
            [sys.executable, "-m", "virtualenv", folder],
            [python, "-m", "pip", "install", f"torch=={version}"],
        ):
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise TrackError(f"torch {version} cannot be installed: {done.stderr.strip()[-300:]}")
        yield python
