"""An asv environment that borrows torch from the Python that runs asv."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from asv import util
from asv.plugins.virtualenv import Virtualenv
from filelock import FileLock, Timeout

from ..measure.client import Worker
from . import machine


@cache
def _lock(path: Path) -> object:
    """Held until this process ends. Two runs share asv's checkout, and would store times under the wrong commit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise util.UserError("another asv run is measuring in this checkout: wait for it to end") from None


class HostEnvironment(Virtualenv):
    """A virtualenv that sees the host's packages. The library runs from asv's checkout, so nothing is built."""

    tool_name = "hostenv"

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]) -> None:
        if requirements or python != sysconfig.get_python_version():
            raise util.UserError("a hostenv uses the packages of the Python that runs asv: run asv from another one")
        try:
            versions = machine.environment()
        except ValueError as error:
            raise util.UserError(str(error)) from None
        super().__init__(conf, python, versions, tagged_env_vars)
        self._executable = sys.executable
        self._global_env_vars["ASV_CONVKIT_WORKER"] = Worker().address  # imports torch once for all commits

    def create(self) -> None:
        _lock(Path(self._env_dir).absolute().with_name("run.lock"))
        super().create()
        self._install_requirements()  # again each time: the host may have moved since

    def _setup(self) -> None:
        util.check_call([sys.executable, "-m", "virtualenv", "--no-seed", self._path])

    def check_presence(self) -> bool:
        """asv's own test needs pip in the environment."""
        return Path(self._path, "asv-env-info.json").exists() and Path(self._path, "bin", "python").exists()

    def _install_requirements(self) -> None:
        """Plain paths: the host's own .pth files are not run, so its editable convkit stays out."""
        folders = [path for path in sys.path if path in site.getsitepackages() or Path(path).name.endswith("-packages")]
        folders += [str(Path(module.__file__ or "").parents[1]) for module in map(__import__, ("torch", "asv_runner"))]
        target = Path(sysconfig.get_path("purelib", "venv", {"base": self._path}), "host.pth")
        target.write_text("".join(f"{folder}\n" for folder in dict.fromkeys(folders)))
