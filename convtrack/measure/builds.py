"""Makes commits ready to run, in the environments and with the commands that asv.conf.json names."""

import contextlib
import copy
import json
import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import get_environments
from asv.plugin_manager import plugin_manager
from asv.plugins.git import Git

from .. import files, locks
from ..errors import TrackError
from ..project import Project
from ..repository import Repository
from ..series import Outcome
from ..upgrade import Differences, differences
from . import installed
from .client import Build, NotMeasuredError, with_settings
from .footprint import Package
from .hostenv import HostEnvironment

_SIDES = ("base", "head")
_DESCRIBE = """
import json, os, sys
print(json.dumps([sys.executable, dict(os.environ), [path for path in sys.path if path.endswith("-packages")]]))
"""


def of_environment(project: Project, env: Any, launch_method: str | None = None) -> Build:
    """Describes the commit that is installed in one of asv's environments as a `Build`."""
    described = env.run(["-c", _DESCRIBE], env=os.environ | env.env_vars, dots=False)
    python, environ, sites = json.loads(described.splitlines()[-1])
    environ.pop("PYTHONPATH", None)
    if path := os.environ.get("ASV_PYTHONPATH"):
        environ["PYTHONPATH"] = path
    method, hosted = launch_method or project.conf.launch_method, isinstance(env, HostEnvironment)
    return Build(
        python,
        with_settings(environ, project.extension.settings(environ)),
        project.suite,
        env.project_folder if hosted else None,
        Path(env._build_root, project.conf.repo_subdir) if env.can_install_project() and not hosted else None,
        tuple(sites),
        project.extension.preload,
        imports_suite=method == "forkserver" and not hosted,
        keeps_server=method != "spawn" and hosted,
        forks_suite=method != "spawn",
    )


def package_of(project: Project, build: Build) -> Package:
    return Package(build, project.name, project.extension.tools)


def environments(project: Project, spec: str | None = None, env_dir: Path | None = None) -> list[Any]:
    """Returns the environments of the config's matrix, or those that `spec` names as asv's --environment does.

    It creates none of them.
    """
    conf = copy.copy(project.conf)
    conf.env_dir = str(env_dir or project.env_dir)
    with project.as_asv():
        for name in conf.plugins:  # one may bring the type of environment
            plugin_manager.import_plugin(name)
        with log.set_level(logging.ERROR) if spec else contextlib.nullcontext():
            found = list(get_environments(conf, [spec] if spec else None))
        if spec and not found:
            names = ", ".join(env.name for env in get_environments(conf, None, verbose=False))
            raise TrackError(f"there is no environment {spec} here; those of asv.conf.json are: {names or 'none'}")
    if not found:
        raise TrackError("no environment of asv.conf.json can be made here: name another with --environment")
    return found


class Builder:
    """Builds the two sides of comparisons, in other environments than `asv run`'s.

    A commit of None is the working tree.
    """

    def __init__(self, project: Project, spec: str | None, scratch: Path, say: Callable[[str], None]) -> None:
        self._project, self._spec, self._scratch, self._say = project, spec, scratch, say
        self._sides: dict[str, Any] = {}
        self._snapshot: tuple[Repository, str] | None = None
        self._hosted: Build | None = None
        self._new: dict[str, set[str]] = {}  # the sides whose environment this command made, with the commits since

    def build(self, side: str, commit: str | None) -> Build:
        """Builds a commit for one side.

        Raises NotMeasuredError if the commit does not build. A side's earlier build is no longer valid.
        """
        env = self._environment(side)
        if not env.can_install_project():  # an existing environment, which is measured as it is
            return of_environment(self._project, env)
        repository, made = (self._project.repository, commit) if commit else self._working_tree()
        if isinstance(env, HostEnvironment):
            if not (folder := self._scratch / "commits" / made).exists():
                env.extract(repository, made, folder)
            self._hosted = self._hosted or of_environment(self._project, env)
            return replace(self._hosted, path=folder, environ=self._hosted.environ | {"ASV_COMMIT": made})
        if env.installed_commit_hash != made:
            self._say(f"Building {commit[:8] if commit else 'the working tree'} for {env.name}")
        self._new.get(side, set()).add(made)
        with self._project.as_asv(), log.set_level(logging.WARNING):
            try:
                env.install_project(self._project.conf, Git(str(repository.root), ""), made)
            except util.ProcessError:
                raise NotMeasuredError(Outcome.FAILED, "it does not build") from None
        return of_environment(self._project, env)

    def build_both(self, base: str, head: str | None) -> tuple[list[Build | NotMeasuredError], Differences]:
        """Builds two commits with the same dependencies, except where the commits themselves require different ones.

        A reused environment holds what the index had back then, and what other commits have left in it. So if the two
        sides differ, the project is installed again, and if that is not enough, both environments are made anew. A
        difference between two new environments comes from the commits, and is returned.
        """
        if not self._environment("head").can_install_project():
            raise TrackError("both commits must be built, which an existing environment cannot do: name another")
        remedies = [self._install_again, self._create_again]
        while True:
            built = [self._try("base", base), self._try("head", head)]
            sides = [installed.in_build(b, self._project.name) for b in built if isinstance(b, Build) and b.source]
            if len(sides) < 2:
                return built, {}
            differing = differences(*(side.with_conda_packages for side in sides))
            asked = [side.own_requirements for side in sides]
            if asked[0] == asked[1] and not differing:
                return built, {}
            seen, record = json.dumps([asked, differing]), Path(self._sides["base"]._path, "convtrack-sides.json")
            if not remedies or all(len(self._new.get(side, ())) == 1 for side in _SIDES):
                files.write_text(record, seen)
                return built, differing
            if asked[0] != asked[1] and record.exists() and record.read_text() == seen:
                return built, differing
            if asked[0] != asked[1]:  # only new environments show what each commit's requirements bring
                remedies = remedies[-1:]
            remedies.pop(0)(", ".join(differing)[:200] or "their requirements")

    def _try(self, side: str, commit: str | None) -> Build | NotMeasuredError:
        try:
            return self.build(side, commit)
        except NotMeasuredError as error:
            return error

    def _install_again(self, reason: str) -> None:
        self._say(f"The two sides differ in {reason}, so the project is installed again on both")
        for env in self._sides.values():
            env._set_installed_commit_hash(None)

    def _create_again(self, reason: str) -> None:
        self._say(f"The two sides differ in {reason}, so their environments are made anew")
        for side in _SIDES:
            Path(self._sides.pop(side)._path, "asv-env-info.json").unlink(missing_ok=True)

    @cached_property
    def environment_name(self) -> str:
        """The name of the environment. Asking for it creates none."""
        return str((self._sides.get("head") or environments(self._project, self._spec)[0]).name)

    def _working_tree(self) -> tuple[Repository, str]:
        self._snapshot = self._snapshot or self._project.repository.snapshot(self._scratch / "working-tree.git")
        return self._snapshot

    def _environment(self, side: str) -> Any:
        """One side's environment.

        A hostenv holds no commit, so both sides share one. It is made afresh unless it has packages of its own.
        """
        if side not in self._sides:
            [env, *others] = environments(self._project, self._spec, self._project.env_dir / f"check-{side}")
            if others and not (self._sides or self._new):
                self._say(f"Measuring in {env.name}; --environment picks another")
            hosted = isinstance(env, HostEnvironment)
            if hosted and not env.own:
                env = environments(self._project, self._spec, self._scratch / "env")[0]
            elif env.can_install_project():
                locks.hold(self._project.env_dir / "check.lock", "comparison")
                if not env.check_presence():
                    self._say(f"Creating {env.name} for the {side} side")
                    self._new[side] = set()
            try:
                with self._project.as_asv():
                    env.create()
            except util.ProcessError:
                raise TrackError(f"the environment {env.name} cannot be created: asv has said why above") from None
            except KeyboardInterrupt:
                if env.can_install_project() and not env.check_presence():
                    shutil.rmtree(env._path, ignore_errors=True)
                raise
            self._sides |= dict.fromkeys(_SIDES if hosted else (side,), env)
        return self._sides[side]
