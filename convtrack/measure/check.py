"""Is this change slower? Builds two commits of a project and compares them."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from .. import locks, machine
from ..analysis.verdicts import THRESHOLD
from ..errors import TrackError
from ..project import Project
from ..series import Series
from ..store.comparisons import Report, Status, Verdict
from . import disturbance
from .builds import Builder, package_of
from .client import NotMeasuredError
from .comparison import Comparison, Progress
from .footprint import Loaded
from .side import Version, footprints
from .suite import Case, Suite, request

SECONDS = 80.0
MAX_DISCOVERIES = 10  # of commits that are tried, until one can import the benchmarks


class Checker:
    """Compares commits of one project. A commit of None is the working tree."""

    def __init__(self, project: Project, environment: str | None, scratch: Path, say: Callable[[str], None]) -> None:
        self.project, self.environment, self._scratch = project, environment, scratch
        self.machine = machine.name(project.extension)  # under which comparisons are stored
        self.builder = Builder(project, environment, scratch, say)
        self.listed_with: list[str | None] = []  # the commits to discover the benchmarks with, before any others

    @cached_property
    def suite(self) -> Suite:
        """The checkout's benchmarks, as the first commit that can import them sees them."""
        project, errors = self.project, []
        newest = project.branches[0].commits[: -MAX_DISCOVERIES - 1 : -1]
        for commit in dict.fromkeys([*self.listed_with, *newest]):
            try:
                build = self.builder.build("head", commit)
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
        changed_only: bool = False,
        strict: bool = False,
        suspects: Container[Case] = (),
    ) -> Report:
        """Compares two commits on these cases.

        `changed_only` leaves out the cases whose footprints are the same. `Comparison` explains the rest.
        """
        extension, runnable = self.project.extension, list(filter(self.can_run, cases))
        with locks.scratch(self._scratch) as folder:
            versions = [self._version("base", base, folder), self._version("head", head, folder)]
            same = _unchanged(versions[0], versions[1], runnable) if changed_only else []
            comparison = Comparison(versions, threshold, seconds, family, extension.threads(), strict)
            verdicts = comparison.run([case for case in runnable if case not in same], progress, explain, suspects)
        for case in (*same, *(case for case in cases if case not in runnable)):
            why = "they run the same code" if case in same else case.skip_reason(False)
            verdicts.append(
                Verdict(case.series, Status.NOT_MEASURED, detail=why, metric=case.metric.name, same_code=case in same)
            )
        files = self.project.repository.changed_files(base, head)
        return Report(base, head, self.machine, threshold, files, verdicts, self.builder.environment_name)

    def footprint(self, commit: str, case: Case) -> str | None:
        """The id of a case's footprint at a commit, if it runs there."""
        with locks.scratch(self._scratch) as folder:
            [found] = footprints(self._version("head", commit, folder), [case], 1)
        return found.id if found else None

    def _version(self, side: str, commit: str | None, folder: Path) -> Version:
        try:
            build = self.builder.build(side, commit)
        except NotMeasuredError as error:
            return Version(error, folder)
        return Version(build, folder, package_of(self.project, build))


def _unchanged(base: Version, head: Version, cases: list[Case]) -> list[Case]:
    """The cases that run the same code on both sides.

    Only one side has to run: if all that it loads is the same on the other, that loads the same.
    """
    if not (base.package and head.package):
        return []
    if (whole := base.package.footprint(Loaded(whole=True))) and whole == head.package.footprint(Loaded(whole=True)):
        return cases
    found = zip(cases, footprints(base, cases, len(disturbance.cores())), strict=True)
    return [case for case, old in found if old and old == head.package.of_modules(old.modules, old.dependencies)]


@contextmanager
def checker(
    project: Project,
    pattern: str | None = None,
    environment: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Iterator[Checker]:
    """A `Checker` with a scratch folder.

    `pattern` is the command's `--bench`, which may ask for cases that do not run otherwise.
    """
    request([pattern])
    with locks.scratch() as folder:
        yield Checker(project, environment, folder, say)
