"""Makes commits ready to run, in the environments and with the commands that asv.conf.json names."""

import copy
import json
import logging
import os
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

from .. import locks
from ..errors import TrackError
from ..project import Project
from ..repository import Repository
from ..series import Outcome
from .client import Build, NotMeasuredError, with_settings
from .footprint import Package
from .hostenv import HostEnvironment

_DESCRIBE = """
import json, os, sys
print(json.dumps([sys.executable, dict(os.environ), [path for path in sys.path if path.endswith("-packages")]]))
"""


def of_environment(project: Project, env: Any, launch_method: str | None = None) -> Build:
    """The commit that is installed in one of asv's environments."""
    described = env.run(["-c", _DESCRIBE], env=os.environ | env.env_vars, dots=False)
    python, environ, sites = json.loads(described.splitlines()[-1])
    environ.pop("PYTHONPATH", None)
    environ |= {"PYTHONPATH": path} if (path := os.environ.get("ASV_PYTHONPATH")) else {}
    method, hosted = launch_method or project.conf.launch_method, isinstance(env, HostEnvironment)
    return Build(
        python,
        with_settings(environ, project.extension.settings(environ)),
        project.suite,
        env.project_folder if hosted else None,
        None if hosted else Path(env._build_root, project.conf.repo_subdir),
        tuple(sites) if env.can_install_project() else (),
        project.extension.preload,
        imports_suite=method == "forkserver" and not hosted,
        keeps_server=method != "spawn" and hosted,
        forks_suite=method != "spawn",
    )


def package_of(project: Project, build: Build) -> Package:
    return Package(build, project.name, project.extension.tools)


def environments(project: Project, spec: str | None = None, env_dir: Path | None = None) -> list[Any]:
    """Those of the config's matrix, or those that `spec` names as asv's --environment does. None is created yet."""
    conf = copy.copy(project.conf)
    conf.env_dir = str(env_dir or project.env_dir)
    with project.as_asv():
        for name in conf.plugins:  # one may bring the type of environment
            plugin_manager.import_plugin(name)
        found = list(get_environments(conf, [spec] if spec else None))
    if not found:
        raise TrackError("no environment of asv.conf.json can be made here: name another with --environment")
    return found


class Builder:
    """Builds the two sides of comparisons, apart from `asv run`'s own environments. None is the working tree."""

    def __init__(self, project: Project, spec: str | None, scratch: Path, say: Callable[[str], None]) -> None:
        self._project, self._spec, self._scratch, self._say = project, spec, scratch, say
        self._sides: dict[str, Any] = {}
        self._snapshot: tuple[Repository, str] | None = None
        self._hosted: Build | None = None

    def build(self, side: str, commit: str | None) -> Build:
        """Builds a commit for one side.

        Raises NotMeasuredError if the commit does not build. A side's earlier build is no longer valid.
        """
        repository, made = (self._project.repository, commit) if commit else self._working_tree()
        env = self._environment(side)
        if isinstance(env, HostEnvironment):
            if not (folder := self._scratch / "commits" / made).exists():
                env.extract(repository, made, folder)
            self._hosted = self._hosted or of_environment(self._project, env)
            return replace(self._hosted, path=folder, environ=self._hosted.environ | {"ASV_COMMIT": made})
        if env.installed_commit_hash != made:
            self._say(f"Building {commit[:8] if commit else 'the working tree'} for {env.name}")
        with self._project.as_asv(), log.set_level(logging.WARNING):
            try:
                env.install_project(self._project.conf, Git(str(repository.root), ""), made)
            except util.ProcessError:
                raise NotMeasuredError(Outcome.FAILED, "it does not build") from None
        return of_environment(self._project, env)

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
            if others and not self._sides:
                self._say(f"Measuring in {env.name}; --environment picks another")
            if not env.can_install_project():
                raise TrackError("both commits must be built, which an existing environment cannot do: name another")
            hosted = isinstance(env, HostEnvironment)
            if hosted and not env.own:
                env = environments(self._project, self._spec, self._scratch / "env")[0]
            else:
                locks.hold(self._project.env_dir / "check.lock", "comparison")
                if not env.check_presence():
                    self._say(f"Creating {env.name} for the {side} side, once")
            try:
                with self._project.as_asv():
                    env.create()
            except util.ProcessError:
                raise TrackError(f"the environment {env.name} cannot be created: asv has said why above") from None
            self._sides |= dict.fromkeys(("base", "head") if hosted else (side,), env)
        return self._sides[side]
