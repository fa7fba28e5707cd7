"""A tiny asv project that is not convkit, with a build, a type of environment and folders of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import git

from .sandbox import CHECKOUT

_LIBRARY = """
COSTS = {costs!r}


def cost(name):
    return COSTS.get(name, 1)


def work(name, size=2000):
    total = 0
    for number in range(int(size * cost(name))):
        total += number * number % 7
    return total
"""
# A virtualenv that takes asv_runner from the host, so that no test needs the network.
_ENVIRONMENT = """
import sysconfig, venv
from pathlib import Path
import asv_runner, pympler
from asv.plugins.virtualenv import Virtualenv

class Offline(Virtualenv):
    tool_name = "offline"

    def _setup(self):
        venv.create(self._path, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": self._path}))
        for module in (asv_runner, pympler):
            (packages / module.__name__).symlink_to(Path(module.__file__).parent)

    def check_presence(self):
        return Path(self._path, "asv-env-info.json").exists()
"""
_INSTALL = """
import shutil, sysconfig
target = sysconfig.get_path("purelib") + "/toy"
shutil.rmtree(target, ignore_errors=True)
shutil.copytree("sources", target)
"""
_CONFIG = {
    "version": 1,
    "project": "toy",
    "repo": "..",
    "branches": ["main"],
    "plugins": [".offline", ".convtrack"],
    "environment_type": "offline",
    "build_command": [],
    "install_command": ["python install.py"],
    "uninstall_command": [],
    "benchmark_dir": "suite",
    "results_dir": "measured",
    "html_dir": "site",
}


class Toy:
    """`benchmarks` is the source of its one benchmark module, `speed`, in which `toy` is imported."""

    def __init__(self, root: Path, benchmarks: str, **config: Any) -> None:
        self.root, self.folder = root, root / "perf"
        self.results = self.folder / "measured"
        self.write("install.py", _INSTALL)
        self.write(".gitignore", "__pycache__/\n/perf/env/\n/perf/site/\n/perf/measured/\n")
        self.write("perf/offline.py", _ENVIRONMENT)
        self.write("perf/suite/__init__.py", "")
        self.write("perf/suite/speed.py", "import toy\n" + textwrap.dedent(benchmarks))
        self.configure(**config)
        self.repo = git.Repo.init(root, initial_branch="main")
        with self.repo.config_writer() as writer:
            writer.set_value("user", "name", "toy").set_value("user", "email", "toy@example.invalid")
        self._commits = 0
        self.commit()

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def configure(self, **changes: Any) -> None:
        self.write("perf/asv.conf.json", json.dumps(_CONFIG | changes))

    def edit(self, extra: str = "", **costs: float) -> None:
        """Writes the library. Each cost multiplies the work of that name."""
        self._commits += 1
        self.write("sources/__init__.py", f"{_LIBRARY.format(costs=costs)}\n{extra}\nEDIT = {self._commits}\n")

    def commit(self, extra: str = "", **costs: float) -> str:
        self.edit(extra, **costs)
        self.repo.git.add("--all")
        self.repo.git.commit("--message", f"Commit {self._commits}")
        return self.repo.head.commit.hexsha

    def start(self, module: str, *arguments: str, **environment: str) -> subprocess.Popen[str]:
        """Starts `asv` or `convtrack` in the config's folder, for a user who has described no machine."""
        environ = os.environ | {"PYTHONPATH": str(CHECKOUT), "HOME": str(self.root.parent)} | environment
        command = [sys.executable, "-m", module, *arguments]
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=environ, text=True, **pipes)

    def run(self, module: str, *arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
        with self.start(module, *arguments, **environment) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def json(self, *arguments: str, **environment: str) -> Any:
        done = self.run("convtrack", *arguments, "--format", "json", **environment)
        if done.returncode not in (0, 1):
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)
