"""An asv environment that borrows its packages from the Python that runs asv."""

import compileall
import shutil
import site
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

import asv_runner
from asv import util
from asv.plugins.virtualenv import Virtualenv

from .. import extension
from ..repository import Repository


class HostEnvironment(Virtualenv):
    """A virtualenv that sees the host's packages, unless asv's matrix asks for other versions of them.

    It suits a project in plain Python whose package has the project's name. The package is copied, and nothing is
    built.
    """

    tool_name = "hostenv"

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]) -> None:
        if python != sysconfig.get_python_version():
            raise util.UserError(f"a hostenv uses the Python that runs asv: run asv from Python {python}")
        asked = {name.removeprefix("pip+"): version for name, version in requirements.items()}
        self.own = {name: version for name, version in asked.items() if not _host_has(name, version)}
        known = extension.for_config(conf)
        self._package, self._lent = known.package or conf.project.replace("-", "_"), extension.folders(known)
        super().__init__(conf, python, known.requirements(self.own) | self.own, tagged_env_vars)

    @property
    def project_folder(self) -> Path:
        return Path(self._build_root)

    def create(self) -> None:
        super().create()
        self._install_requirements()  # again each time: the host may have moved since

    @property
    def _python_path(self) -> str:
        return str(Path(self._path, "bin", "python"))

    def _setup(self) -> None:
        venv.create(self._path, symlinks=True)
        if wanted := [f"{name}=={version}" if version else name for name, version in self.own.items()]:
            command = [sys.executable, "-m", "pip", "--python", self._python_path, "install", *wanted]
            try:
                util.check_call(command, timeout=None)
            except util.ProcessError:
                raise util.UserError(f"pip could not install {', '.join(wanted)}") from None

    def check_presence(self) -> bool:
        """Whether the environment exists. asv's own test needs pip in it."""
        return Path(self._path, "asv-env-info.json").exists() and Path(self._python_path).exists()

    def _install_requirements(self) -> None:
        """Makes the host's packages visible.

        They are added as plain paths. The host's .pth files are not run, so its editable install of the project stays
        out.
        """
        hosts = [path for path in sys.path if path in site.getsitepackages() or Path(path).name.endswith("-packages")]
        folders = dict.fromkeys([self._build_root, *hosts, str(Path(asv_runner.__file__).parents[1])])
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": self._path}))
        (packages / "host.pth").write_text("".join(f"{folder}\n" for folder in folders))
        for lent in self._lent:
            (packages / lent.name).unlink(missing_ok=True)
            (packages / lent.name).symlink_to(lent)

    def checkout_project(self, repo: Any, commit_hash: str) -> None:
        """Copies a commit's files. A git checkout would stay locked after a kill, and fail in a shallow clone."""
        self._set_installed_commit_hash(None)  # or a kill here would leave these files under the last commit's name
        self._set_commit_hash(commit_hash)
        shutil.rmtree(self._build_root, ignore_errors=True)
        self.extract(Repository(repo._path), commit_hash, self.project_folder)

    def extract(self, repository: Repository, commit: str, folder: Path) -> None:
        """Copies a commit's package into `folder`. If the commit has none, a stub hides any installed copy."""
        folder.mkdir(parents=True)
        places = (Path(self._repo_subdir, within, self._package).as_posix() for within in ("", "src"))
        if not any(repository.extract(commit, place, folder) for place in places):
            (folder / f"{self._package}.py").write_text(f"raise ImportError('this commit has no {self._package}')\n")
        compileall.compile_dir(folder, quiet=2)  # once for all its processes, as pip would

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        if self.installed_commit_hash != commit_hash:
            self.checkout_project(repo, commit_hash)
            self._set_installed_commit_hash(commit_hash)


def _host_has(name: str, version: str) -> bool:
    installed = [found.version for found in metadata.distributions(name=name)][:1]
    return any(version in ("", found, found.partition("+")[0]) for found in installed)
