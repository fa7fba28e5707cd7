"""An asv project: its asv.conf.json, and the folders, repository and branches that this names."""

import contextlib
import copy
import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from asv import util
from asv.config import Config
from asv.repo import get_repo

from . import extension
from .branch import Branch
from .errors import TrackError
from .repository import Repository
from .series import Series

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")


class Project:
    """An asv project. `root` is the folder of the config, to which its paths are relative. asv's commands run there."""

    def __init__(self, conf: Any, config: Path = Path(CONFIG_NAMES[0])) -> None:
        self.conf, self.root = conf, config.parent.resolve()
        self.config = self.root / config.name
        self.name = str(conf.project)
        self.results, self.suite, self.env_dir, self.site = (
            (self.root / folder).resolve()
            for folder in (conf.results_dir, conf.benchmark_dir, conf.env_dir, conf.html_dir)
        )
        self.triage = self.root / "triage.json"
        with self.as_asv():
            self.extension = extension.for_config(conf)
        self.command = self.extension.package or "convtrack"  # as reports spell it

    @classmethod
    def find(cls, start: Path | str | None = None) -> Self:
        """The project of a config file, or else of the nearest one in or above a folder, by default the current one."""
        start = Path(start or ".").absolute()
        if not (path := cls.nearest_config(start) if start.is_dir() else start):
            raise TrackError(f"there is no asv.conf.json in {start} or above it: name one with --config")
        try:
            return cls(Config.load(str(path)), path)
        except (util.UserError, ValueError) as error:
            raise TrackError(f"{path}: {error}") from None

    @staticmethod
    def nearest_config(start: Path | None = None) -> Path | None:
        start = start or Path.cwd()
        nearby = (folder / name for folder in (start, *start.parents) for name in CONFIG_NAMES)
        return next(filter(Path.exists, nearby), None)

    def in_checkout(self, *commits: str | None) -> Self:
        """Returns the project with the checkout that holds its config as `repo`, if that was the project's URL.

        asv would measure what the URL has, which lacks a pull request and a working tree. The URL stays for a
        repository that holds only benchmarks, and for a checkout that lacks one of `commits`.
        """
        if (self.root / self.conf.repo).exists():
            return self
        try:
            checkout = Repository(self.root)
        except TrackError:
            return self
        if not all(map(checkout.find, filter(None, ("HEAD", *commits)))):
            return self
        named = checkout.has_remote(self.conf.repo) or checkout.builds(self.name, self.conf.repo_subdir)
        if not (named or any(map(self.repository.find, checkout.roots))):
            return self
        (conf := copy.copy(self.conf)).repo = str(checkout.root)
        return type(self)(conf, self.config)

    @contextlib.contextmanager
    def as_asv(self) -> Iterator[None]:
        """Wraps a call into asv: enters the config's folder, and turns asv's errors into ours."""
        try:
            with contextlib.chdir(self.root):
                yield
        except util.UserError as error:
            raise TrackError(str(error)) from None

    @cached_property
    def asv_repository(self) -> Any:
        """The repository as asv has it: a mirror, if it is not local."""
        with self.as_asv():
            found = get_repo(self.conf)
        if found.dvcs != "git":
            raise TrackError(f"convtrack needs a git repository, and {self.conf.repo} is none")
        return found

    @cached_property
    def repository(self) -> Repository:
        root = Path(self.asv_repository._path).resolve()
        ours = (self.suite, self.results, self.env_dir, self.site, self.triage)
        inside = [path.relative_to(root) for path in ours if path.is_relative_to(root) and path != root]
        usual = [self.conf.repo_subdir or ".", *(f":(exclude,literal){path.as_posix()}" for path in inside)]
        named = [self.extension.package, *(f":(exclude){folder}" for folder in self.extension.tools)]
        return Repository(root, named if self.extension.package else usual)

    def may_load(self, series: Series, path: str) -> bool:
        """Whether a file of the library can matter to a series, for results that have no footprint."""
        return series.on_gpu or not series.group or not path.startswith(self.extension.gpu_paths)

    @cached_property
    def branches(self) -> list[Branch]:
        """The config's branches. A pull request's checkout has only origin's, or not even those."""
        found, names = [], [self.asv_repository.get_branch_name(name) for name in self.conf.branches]
        for name in names:
            if tip := next(filter(self.repository.find, (name, f"origin/{name}")), None):
                found.append(Branch(self.repository, name, tip))
            elif len(names) > 1:
                raise TrackError(f"there is no branch {name}, which asv.conf.json names")
        found = found or [Branch(self.repository, "HEAD")]
        measured = {path.name[:8] for path in self.results.glob("*/*-*.json")}
        if elsewhere := measured - {commit[:8] for branch in found for commit in branch.commits}:
            for branch in found:
                branch.take_in(elsewhere)
        return found

    def branch_with(self, base: str, head: str) -> Branch:
        """Returns the first branch that has both commits, or else the history of `head` with `base` added."""
        for branch in (*self.branches, Branch(self.repository, head[:8], head)):
            if base in branch.positions and head in branch.positions:
                return branch
        return Branch(self.repository, head[:8], head, aside=base)

    def default_base(self) -> str:
        """Where the current branch left the main one."""
        named = [name for name in self.conf.branches if name not in (None, "HEAD")]
        return self.repository.fork_point(named or ["main", "master"])

    def threshold(self, series: Series, branch: Branch) -> float | None:
        """The smallest change that `regressions_thresholds` lets count, if it names the series."""
        for key, value in self.conf.regressions_thresholds.items():
            try:
                valid = 0 <= float(value) < math.inf
            except (TypeError, ValueError):
                valid = False
            if not valid:
                raise TrackError(f"regressions_thresholds in asv.conf.json needs a number for {key!r}, not {value!r}")
        return max(map(float, _matching(self.conf.regressions_thresholds, series, branch)), default=None)

    def first_position(self, series: Series, branch: Branch) -> int:
        """Returns the position after which `regressions_first_commits` lets alerts begin.

        A null there allows no alerts.
        """
        names = _matching(self.conf.regressions_first_commits, series, branch)
        return max((self._start(name, branch) if name else len(branch.commits) for name in names), default=-1)

    def _start(self, name: str, branch: Branch) -> int:
        if (name, branch.name) not in self._starts:
            if not (commit := self.repository.find(name)):
                advice = self.repository.shallow_advice
                raise TrackError(f"there is no commit {name}, which regressions_first_commits names{advice}")
            later = self.repository.in_range(f"{commit}..{branch.head}")
            first = branch.positions[later[-1]] if later else len(branch.commits)
            self._starts[name, branch.name] = branch.positions.get(commit, first - 1)
        return self._starts[name, branch.name]

    @cached_property
    def _starts(self) -> dict[tuple[str, str], int]:
        return {}

    @property
    def has_matrix(self) -> bool:
        """Whether the config may name several environments."""
        return bool(self.conf.matrix or self.conf.include or len(self.conf.pythons) > 1)

    @property
    def url(self) -> str | None:
        return _web_address(self.conf.project_url) or self.repository.web_url

    @property
    def commit_url(self) -> str | None:
        """The start of a commit's URL, to be followed by a hash."""
        remote = self.repository.web_url
        return _web_address(self.conf.show_commit_url) or (remote and f"{remote}/commit/")

    @property
    def compare_url(self) -> str | None:
        """The start of a range's URL, to be followed by BASE...HEAD."""
        url = self.commit_url
        return f"{url.removesuffix('commit/')}compare/" if url and url.endswith("/commit/") else None

    def relative(self, text: object) -> str:
        """A message without this checkout's own path, for pages that are published."""
        return str(text).replace(f"{self.root}/", "")


def _matching(rules: Mapping[str, Any], series: Series, branch: Branch) -> list[Any]:
    """The values of the patterns that match the start of "name@branch", as in asv."""
    names = [f"{name}@{branch.name}" for name in (*series.metrics.values(), series.name)] if rules else []
    return [value for pattern, value in rules.items() if any(re.match(pattern, name) for name in names)]


def _web_address(text: object) -> str | None:
    return text if isinstance(text, str) and text.startswith(("http://", "https://")) else None
