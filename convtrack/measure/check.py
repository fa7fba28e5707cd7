"""Is this change slower? Builds two commits of a project and compares them."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import locks, machine
from ..errors import TrackError
from ..project import Project
from ..series import Series
from ..store.comparisons import Report
from ..verdict import THRESHOLD, Status, Verdict
from .builds import Builder, package_of
from .client import Build, NotMeasuredError
from .comparison import Comparison, Progress, Terms, unwatched
from .reach import Changes, may_change_a_binary
from .side import Side, Version
from .suite import Case, Suite, request

MAX_DISCOVERIES = 10  # of commits that are tried, until one can import the benchmarks
REMOVED = "only the base has it"


class NotListedError(TrackError):
    """No build can import the benchmarks."""


class Checker:
    """Compares commits of one project. A commit of None is the working tree."""

    def __init__(self, project: Project, environment: str | None, scratch: Path, say: Callable[[str], None]) -> None:
        self.project, self.environment, self._scratch, self._say = project, environment, scratch, say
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
                suite = self._listed(self.builder.build("head", commit))
            except NotMeasuredError as error:
                errors.append(error)
                continue
            for warning in suite.warnings:
                self._say(f"Warning: {warning}")
            return suite
        raise NotListedError(f"the benchmarks in {project.suite} cannot be listed: {errors[0].detail}")

    def select(self, pattern: str | None, exact: bool = False, among: Callable[[Series], bool] = bool) -> list[Case]:
        """The cases to compare for a `--bench` pattern. Raises if there is none."""
        if cases := [case for case in self.suite.to_compare(pattern, exact) if among(case.series)]:
            return cases
        skipped = [case.traits.skip_reason for case in self.suite.cases if case.series.matches(pattern)]
        reason = next(filter(None, skipped), None)
        raise TrackError(f"no case matches {pattern or ''!r}" + (f" that can run: {reason}" if reason else ""))

    def can_run(self, case: Case) -> bool:
        return not case.skip_reason(self.project.extension.gpus() != [])

    def terms(self, threshold: float = THRESHOLD, **others: Any) -> Terms:
        """Returns the terms of a comparison. A series' threshold in the config gives way only to a larger one."""
        project = self.project

        def of_series(series: Series) -> float:
            asked = project.threshold(series, project.branches[0])
            return max(asked, 0 if threshold == THRESHOLD else threshold) if asked else threshold

        return Terms(of_series, width=project.extension.threads(), **others)

    def check(
        self,
        base: str,
        head: str | None,
        cases: list[Case],
        threshold: float = THRESHOLD,
        progress: Progress = unwatched,
        asked_for: Callable[[Series], bool] | None = None,
        **terms: Any,
    ) -> Report:
        """Compares two commits on these cases. `terms` are the other fields of `Terms`.

        With `asked_for`, the report also has those of the base's series that the head has lost.
        """
        files = self.project.repository.changed_files(base, head)
        with locks.scratch(self._scratch) as folder:
            built, versions = self.builder.build_both(base, head)
            old, new = (self._version(build, folder) for build in built)
            changes = None
            if old.package and new.package:
                rebuilt = bool(versions) or may_change_a_binary(files, new.package.compiled_modules)
                changes = Changes(old.package, new.package, rebuilt)
            suites = [(old, new), *self._with_the_bases_suite(base, old, new, folder)]
            listing, _ = suites[-1] if terms.get("edits_suite") else suites[0]
            lost = list(filter(asked_for, self._lost_since(listing))) if asked_for else []
            comparison = Comparison(suites, self.terms(threshold, **terms), changes)
            verdicts = comparison.run(list(filter(self.can_run, cases)), progress)
        verdicts = [replace(v, differences=v.differences | versions) if v.bad else v for v in verdicts]
        verdicts += [Verdict(series, Status.NOT_MEASURED, detail=REMOVED) for series in lost]
        verdicts += self.not_measured(cases)
        return Report(base, head, self.machine, threshold, files, verdicts, self.builder.environment_name, versions)

    def edits_suite(self, base: str, head: str | None) -> bool:
        """Whether the change edits the benchmarks: the checkout has the head's, and the base's differ."""
        repository, suite = self.project.repository, self.project.suite
        if not suite.is_relative_to(repository.root):  # the benchmarks have a repository of their own
            return False

        def differs_from_checkout(commit: str) -> bool:
            paths = (repository.root / name for name in repository.changed_files(commit, None))
            return any(path.suffix == ".py" and path.is_relative_to(suite) for path in paths)

        return differs_from_checkout(base) and not (head and differs_from_checkout(head))

    def not_measured(self, cases: list[Case]) -> list[Verdict]:
        """The verdicts on those of these cases that this machine cannot run."""
        return [
            Verdict(case.series, Status.NOT_MEASURED, detail=case.skip_reason(False), metric=case.metric.name)
            for case in cases
            if not self.can_run(case)
        ]

    def footprint(self, commit: str, case: Case) -> str | None:
        """The id of a case's footprint at a commit, if it runs there."""
        try:
            build = self.builder.build("head", commit)
        except NotMeasuredError:
            return None
        with locks.scratch(self._scratch) as folder, closing(Side(self._version(build, folder))) as side:
            found, package = side.profile(case), side.version.package
            footprint = found and package and package.footprint(found[0].loaded)
        return footprint.id if footprint else None

    def _listed(self, build: Build) -> Suite:
        return Suite(build, self.project.extension, self._scratch, self.project.conf.default_benchmark_timeout)

    def _lost_since(self, base: Version) -> list[Series]:
        try:
            return self._listed(base.build).lost_in(self.suite) if isinstance(base.build, Build) else []
        except NotMeasuredError:  # the comparison meets that error again, case by case
            return []

    def _version(self, build: Build | NotMeasuredError, folder: Path) -> Version:
        return Version(build, folder, package_of(self.project, build) if isinstance(build, Build) else None)

    def _with_the_bases_suite(
        self, base: str, old: Version, new: Version, folder: Path
    ) -> list[tuple[Version, Version]]:
        """Returns the fallbacks for a base that cannot run the checkout's benchmarks.

        The first has the base's benchmarks on both sides. In the second, each side has its own.
        """
        repository, suite = self.project.repository, self.project.suite
        if not (
            isinstance(old.build, Build) and isinstance(new.build, Build) and suite.is_relative_to(repository.root)
        ):
            return []
        (theirs := folder / "base" / suite.name).parent.mkdir()
        if not repository.extract(base, suite.relative_to(repository.root).as_posix(), theirs.parent):
            theirs.mkdir()
        first, second = (
            Version(replace(build, suite=theirs), folder, package)
            for build, package in ((old.build, old.package), (new.build, new.package))
        )
        return [(first, second), (first, new)]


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
    re.compile(pattern or "")  # a mistake in it should stop the command before anything is built
    request([pattern])
    with locks.scratch() as folder:
        yield Checker(project, environment, folder, say)
