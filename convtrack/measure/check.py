"""Is this change slower? Builds two commits of a project and compares them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from .. import locks, machine
from ..analysis.verdicts import THRESHOLD
from ..errors import TrackError
from ..project import Project
from ..series import Series
from ..store.comparisons import Report, Status, Verdict
from .builds import Builder
from .client import Build, NotMeasuredError
from .comparison import Comparison, Progress
from .suite import Case, Suite

SECONDS = 80.0
MAX_DISCOVERIES = 10  # of commits that are tried, until one can import the benchmarks


class Checker:
    """Compares commits of one project. A commit of None is the working tree."""

    def __init__(self, project: Project, environment: str | None, scratch: Path, say: Callable[[str], None]) -> None:
        self.project, self.environment, self._scratch = project, environment, scratch
        self._builder = Builder(project, environment, scratch, say)
        self.listed_with: list[str | None] = []  # the commits to discover the benchmarks with, before any others

    @cached_property
    def suite(self) -> Suite:
        """The checkout's benchmarks, as the first commit that can import them sees them."""
        project, errors = self.project, []
        newest = project.branches[0].commits[: -MAX_DISCOVERIES - 1 : -1]
        for commit in dict.fromkeys([*self.listed_with, *newest]):
            try:
                build = self._builder.build("head", commit)
                return Suite(build, project.extension, self._scratch, project.conf.default_benchmark_timeout)
            except NotMeasuredError as error:
                errors.append(error)
        raise TrackError(f"the benchmarks in {project.suite} cannot be listed: {errors[0].detail}")

    def select(self, pattern: str | None, exact: bool = False, among: Callable[[Series], bool] = bool) -> list[Case]:
        """The cases to compare for a `--bench` pattern. Raises if there is none."""
        if cases := [case for case in self.suite.to_compare(pattern, exact) if among(case.series)]:
            return cases
        skipped = [case.traits.skip_reason for case in self.suite.cases if case.series.matches(pattern)]
        reason = next(filter(None, skipped), None)
        raise TrackError(f"no case matches {pattern or ''!r}" + (f" that can run: {reason}" if reason else ""))

    def can_run(self, case: Case) -> bool:
        return not case.skip_reason(self.project.extension.gpus() != [])

    def check(
        self,
        base: str,
        head: str | None,
        cases: list[Case],
        threshold: float = THRESHOLD,
        seconds: float = SECONDS,
        progress: Progress = lambda decided, total: None,
        explain: bool = True,
        family: int = 0,
    ) -> Report:
        extension = self.project.extension
        builds = [self._build("base", base), self._build("head", head)]
        with locks.scratch(self._scratch) as folder:
            comparison = Comparison(builds, folder, threshold, seconds, family, extension.threads())
            verdicts = comparison.run(list(filter(self.can_run, cases)), progress, explain)
        verdicts += [
            Verdict(case.series, Status.NOT_MEASURED, detail=case.skip_reason(False), metric=case.metric.name)
            for case in cases
            if not self.can_run(case)
        ]
        files = self.project.repository.changed_files(base, head)
        return Report(base, head, machine.name(extension), threshold, files, verdicts)

    def _build(self, side: str, commit: str | None) -> Build | NotMeasuredError:
        try:
            return self._builder.build(side, commit)
        except NotMeasuredError as error:
            return error


@contextmanager
def checker(
    project: Project,
    pattern: str | None = None,
    environment: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Iterator[Checker]:
    """`pattern` is the command's `--bench`, which may ask for cases that do not run otherwise."""
    project.extension.request([pattern or ""], project.root)
    with locks.scratch() as folder:
        yield Checker(project, environment, folder, say)
