"""The cases that one asv command is to run, and the tally of how they went."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.repo import NoSuchNameError

from .. import locks
from ..measure import builds
from ..measure.check import MAX_DISCOVERIES
from ..measure.client import NotMeasuredError
from ..measure.runner import Measurement
from ..measure.suite import Case, Suite, request
from ..project import Project
from ..report import wording
from ..series import Outcome, Series, asv_name

_NAMED_FOR_EACH_CAUSE = 4  # failed series. A commit that does not build fails hundreds
_LINES_OF_A_BUILD, _LINES_OF_A_TABLE, _MOST_LINES = 3, 5, 80  # that asv would print


@dataclass
class Tally:
    skipped: dict[str, set[Series]] = field(default_factory=lambda: defaultdict(set))  # by reason, before any process
    refused: dict[str, set[Series]] = field(default_factory=lambda: defaultdict(set))  # by reason, at some commit
    measured: dict[str, set[Series]] = field(default_factory=lambda: defaultdict(set))  # by commit
    disturbed: set[tuple[str, Series]] = field(default_factory=set)
    failed: dict[Series, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))  # commit: cause

    def add(self, commit: str, case: Case, found: Measurement) -> None:
        if found.outcome is Outcome.OK:
            self.measured[commit].add(case.series)
            if found.disturbed:
                self.disturbed.add((commit, case.series))
        elif found.outcome.broken:
            self.failed[case.series][commit] = found.detail
        else:
            self.refused[found.detail].add(case.series)

    def summary(self, seconds: float) -> Iterator[str]:
        series, commits = set().union(*self.measured.values()), wording.count(len(self.measured), "commit")
        took = wording.duration(seconds)
        yield f"Measured {len(series)} series at {commits} in {took}." if series else "Nothing was measured."
        yield from self._failures()
        if self.disturbed:
            yield f"The machine was busy or throttling for {wording.count(len(self.disturbed), 'point')}, now marked."
        if reasons := counted(self.skipped) + counted(self.refused):
            yield wording.not_run(reasons)

    def _failures(self) -> Iterator[str]:
        """Every cause, with the series that it failed and where."""
        by_cause: dict[str, dict[Series, list[str]]] = defaultdict(lambda: defaultdict(list))
        for series, causes in self.failed.items():
            for commit, cause in causes.items():
                by_cause[cause[:200]][series].append(commit)
        for cause, failed in by_cause.items():
            for series, (commit, *others) in list(failed.items())[:_NAMED_FOR_EACH_CAUSE]:
                where = f" at {commit[:8]}" if commit else ""
                if others:
                    where += f" and {len(others)} more"
                yield wording.plain(f"Failed: {series}{where}: {cause}")
            if len(failed) > _NAMED_FOR_EACH_CAUSE:
                yield f"Failed: {len(failed) - _NAMED_FOR_EACH_CAUSE} more series, with the same cause"


def counted(by_reason: dict[str, set[Series]]) -> Counter[str]:
    return Counter({reason: len(series) for reason, series in by_reason.items()})


class Selection(Benchmarks):
    """asv's set of benchmarks, narrowed to the cases that match `--bench` by either name and can run here.

    Where it is `brief`, each commit gets one line in place of asv's tables.
    """

    def __init__(self, project: Project, suite: Suite, patterns: list[str], builds_to_store: int) -> None:
        super().__init__(project.conf, suite.benchmarks)
        self.project, self.suite, self.tally = project, suite, Tally()
        self.cases: dict[str, list[Case]] = defaultdict(list)
        matching = [case for case in suite.cases if not patterns or any(map(case.matches, patterns))]
        has_gpu = project.extension.gpus() != []
        for case in matching:
            if reason := case.skip_reason(has_gpu):
                self.tally.skipped[reason].add(case.series)
            else:
                self.cases[case.benchmark["name"]].append(case)
        # If nothing can run, the matching benchmarks stay listed, since asv takes an empty selection for an error.
        for name in self.keys() - (self.cases.keys() or {case.benchmark["name"] for case in matching}):
            del self[name]
        for name in self:
            self.benchmark_selection[name] = [case.index for case in self.cases[name]]
        lines = _LINES_OF_A_BUILD + sum(len(cases) + _LINES_OF_A_TABLE for cases in self.cases.values())
        self.brief = getattr(project.conf, "may_be_brief", False) and builds_to_store * lines > _MOST_LINES

    def filter_out(self, skip: Iterable[str]) -> "Selection":
        rest = super().filter_out(skip)
        rest.project, rest.tally, rest.cases, rest.brief = self.project, self.tally, self.cases, self.brief
        return rest

    @classmethod
    def discover_or_check(
        cls,
        discover: Callable[..., Any],
        conf: Any,
        repo: Any,
        environments: list[Any],
        commits: list[str],
        regex: str | list[str] | None = None,
        check: bool = False,
    ) -> Any:
        """Lists the benchmarks with the first commit that can import them, so that a broken commit shows as failed."""
        if check or not environments:
            return discover(conf, repo, environments, commits, regex, check)
        project, patterns = Project(conf), _compiled([regex] if isinstance(regex, str) else regex or [])
        request(patterns)
        cls.check_tree(conf.benchmark_dir)
        log.info("Discovering benchmarks")
        errors, stored = [], all(env.can_install_project() for env in environments)
        for env, commit in ((e, commit) for e in environments for commit in _candidates(conf, repo, e, commits)):
            env.create()
            try:
                with log.indent(), locks.scratch() as folder:
                    env.install_project(conf, repo, commit)
                    build = builds.of_environment(project, env)
                    suite = Suite(build, project.extension, folder, conf.default_benchmark_timeout)
                for warning in suite.warnings:
                    log.warning(wording.plain(warning))
                return cls(project, suite, patterns, len(commits) * len(environments) if stored else 0)
            except util.ProcessError:
                errors.append("the project does not build")
            except NotMeasuredError as error:
                errors.append("\n".join([error.detail, *getattr(error, "__notes__", [])]))
        raise util.UserError(f"The benchmarks cannot be listed with any commit that was tried: {errors[0]}")

    @staticmethod
    def in_asv_names(conf: Any, patterns: list[str]) -> list[str]:
        """`patterns`, and one more for the stored benchmarks whose series they match by our names."""
        extension, names = Project(conf).extension, []
        for name, benchmark in Benchmarks.load(conf).items():
            for params in product(*benchmark["params"]):
                series, _ = extension.series_of(name, params)
                if any(re.search(p, ours) for p in _compiled(patterns) for ours in (series.name, series.short)):
                    names.append(re.escape(asv_name(name, params)))
        return [*patterns, f"^({'|'.join(names)})$"]


def _compiled(patterns: list[str]) -> list[str]:
    try:
        return [re.compile(pattern).pattern for pattern in patterns]
    except re.error as error:
        raise util.UserError(f"{error.pattern!r} is not a regular expression: {error}") from None


def _candidates(conf: Any, repo: Any, env: Any, commits: list[str]) -> Iterator[str]:
    """Yields the commits to try: the first, the branches' tips, the others, and then the first's ancestors."""
    yield commits[0]
    if env.can_install_project():
        found: list[str] = []
        for name in (*conf.branches, *commits[1:], *(f"{commits[0]}~{n}" for n in range(1, MAX_DISCOVERIES))):
            try:
                commit = repo.get_hash_from_name(name)
            except NoSuchNameError:
                continue
            if commit not in (commits[0], *found):
                found.append(commit)
                yield commit
