"""A throwaway repository with this checkout's code, and real slowdowns to commit to it. The tests use it too."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import git

from convbench.tracking.extension import EXTENSION
from convbench.workloads.catalog import tracked
from convtrack import machine

CHECKOUT = Path(__file__).parents[1]
HERE = machine.name(EXTENSION)

_SLOWDOWN = """

def _slowed(convolution):
    import time

    def slowed(x, w, bias, stride, *options, backend):
        start = time.thread_time()
        y = convolution(x, w, bias, stride, *options, backend=backend)
        if (x.shape, w.shape, stride, backend) == {key!r}:
            {action}
        return y

    return slowed


conv{rank}d = _slowed(conv{rank}d)
"""
_SPIN = "end = start + (time.thread_time() - start) * {factor}\n            while time.thread_time() < end: pass"


class Sandbox:
    def __init__(self, root: Path) -> None:
        self.root = root
        for name in ("convkit", "convtrack", "convbench", "benchmarks"):
            shutil.copytree(CHECKOUT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("asv.conf.json", ".gitignore"):
            shutil.copy(CHECKOUT / name, root)
        self.repo = git.Repo.init(root, initial_branch="main")
        with self.repo.config_writer() as config:
            config.set_value("user", "name", "convkit").set_value("user", "email", "convkit@example.invalid")
        self._changes = itertools.count()
        self._entry = root / "convkit" / "__init__.py"
        self._original = self._entry.read_text()
        self.commit("Start")

    def commit(self, message: str) -> str:
        """Commits every change but results, with a line added so that every footprint changes."""
        with (self.root / "convkit" / "functional.py").open("a") as file:
            file.write(f"_change = {next(self._changes)}\n")
        self.repo.git.add("--all", "--", ".", ":!results")
        self.repo.git.commit("--message", message)
        return self.repo.head.commit.hexsha

    def append(self, code: str) -> None:
        self._entry.write_text(self._entry.read_text() + code)

    def restore(self) -> None:
        self._entry.write_text(self._original)

    def on_series(self, name: str, action: str) -> None:
        """Run `action`, which may change the result `y`, after each call of one tracked series."""
        s = tracked(CHECKOUT)[name]
        key = (s.problem.x, s.problem.w, s.problem.stride, s.backend)
        self.append(_SLOWDOWN.format(key=key, action=action, rank=s.problem.rank))

    def slow_down(self, name: str, factor: float) -> None:
        """Make each call of a CPU series use `factor` times as much CPU time."""
        self.on_series(name, _SPIN.format(factor=factor))

    def run(self, module: str, *args: str, **environment: str) -> subprocess.CompletedProcess[str]:
        """Run `asv` or `convkit` in the repository."""
        script = ["-c", "from convbench.cli import main; main()"] if module == "convkit" else ["-m", module]
        command = [sys.executable, *script, *args]
        return subprocess.run(command, cwd=self.root, env=os.environ | environment, capture_output=True, text=True)

    def json(self, *args: str) -> Any:
        done = self.run("convkit", *args, "--format", "json")
        if done.returncode not in (0, 1):
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)


@contextmanager
def sandbox() -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="convkit-sandbox-") as folder:
        yield Sandbox(Path(folder))


def short_cpu_series() -> list[str]:
    return [name for name, s in tracked(CHECKOUT).items() if s.group == "cpu" and "long" not in s.tags]
