"""An asv environment that borrows its packages from the Python that runs asv."""

import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from asv import util
from asv.plugins.virtualenv import Virtualenv

from .. import machine
from ..conv.errors import SettingError
from ..conv.workloads import WorkloadError
from ..files import FormatError
from ..jobs import running
from ..repository import Repository, TrackError
from .client import Worker

# By the name of an environment with packages of its own: what `machine.software` is there.
SOFTWARE: dict[str, dict[str, str]] = {}


@contextmanager
def in_one_line() -> Iterator[None]:
    """asv prints its own kind of error without a traceback."""
    try:
        yield
    except shutil.Error as error:  # one cause for each file that was not copied
        raise util.UserError(error.args[0][0][-1] if isinstance(error.args[0], list) else str(error)) from None
    except (TrackError, FormatError, SettingError, WorkloadError, OSError) as error:
        raise util.UserError(str(error)) from None


class HostEnvironment(Virtualenv):
    """A virtualenv that sees the host's packages, behind any other versions that asv's matrix asks for.

    The library runs from a copy of its files, so nothing is built.
    """

    tool_name = "hostenv"

    @in_one_line()
    def __init__(self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]) -> None:
        if python != sysconfig.get_python_version():
            raise TrackError(f"a hostenv uses the Python that runs asv: run asv from Python {python}")
        asked = {name.removeprefix("pip+"): version for name, version in requirements.items()}
        self._own = {name: version for name, version in asked.items() if not _host_has(name, version)}
        versions = machine.environment()
        if "torch" in self._own:
            versions.pop("triton", None)  # it may bring its own
        super().__init__(conf, python, versions | self._own, tagged_env_vars)
        self._executable = sys.executable
        self._global_env_vars["ASV_CONVKIT_WORKER"] = Worker().address  # imports torch once for all commits

    @in_one_line()
    def create(self) -> None:
        running.lock(Path(self._env_dir).absolute().parent)
        super().create()
        self._install_requirements()  # again each time: the host may have moved since
        if self._own:
            SOFTWARE[self.name] = machine.versions_in(self._python_path)

    @property
    def _python_path(self) -> str:
        return str(Path(self._path, "bin", "python"))

    def _setup(self) -> None:
        util.check_call([sys.executable, "-m", "virtualenv", "--no-seed", self._path])
        if wanted := [f"{name}=={version}" if version else name for name, version in self._own.items()]:
            try:
                util.check_call(
                    [sys.executable, "-m", "pip", "--python", self._python_path, "install", *wanted], timeout=None
                )
            except util.ProcessError:
                raise TrackError(f"pip could not install {', '.join(wanted)}") from None

    def run(self, args: list[str], **options: Any) -> Any:
        """If asv is killed, its fork server would wait for ever."""
        if "run_server" in args and sys.platform == "linux":
            args = ["-c", running.ENDING_WITH_ITS_PARENT, *args]
        return super().run(args, **options)

    def check_presence(self) -> bool:
        """asv's own test needs pip in the environment."""
        return Path(self._path, "asv-env-info.json").exists() and Path(self._python_path).exists()

    def _install_requirements(self) -> None:
        """Plain paths: the host's own .pth files are not run, so its editable convkit stays out."""
        folders = [path for path in sys.path if path in site.getsitepackages() or Path(path).name.endswith("-packages")]
        folders += [
            str(Path(module.__file__ or "").parents[1])
            for module in map(__import__, ("torch", "asv_runner", "convtrack"))
        ]
        target = Path(sysconfig.get_path("purelib", "venv", {"base": self._path}), "host.pth")
        target.write_text("".join(f"{folder}\n" for folder in dict.fromkeys(folders)))

    @in_one_line()
    def checkout_project(self, repo: Any, commit_hash: str) -> None:
        """Not a git checkout, which a kill would leave locked and a shallow clone cannot make."""
        self._set_installed_commit_hash(None)  # or a kill here would leave these files under the last commit's name
        self._set_commit_hash(commit_hash)
        shutil.rmtree(self._build_root, ignore_errors=True)
        Repository(repo._path).extract(commit_hash, Path(self._build_root))


def _host_has(name: str, version: str) -> bool:
    installed = [found.version for found in metadata.distributions(name=name)][:1]
    return any(version in ("", found, found.partition("+")[0]) for found in installed)
