"""`check` and `bisect` where the environment changes and the commit stays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NoReturn

import typer

from ..errors import TrackError
from ..jobs import release_bisect
from ..measure import check, environments, installed
from ..measure.client import Build
from ..measure.comparison import Terms
from ..measure.environments import Site
from ..measure.releases import Overlay, package_name
from ..measure.suite import Case
from ..project import Project
from ..report import wording
from ..series import Series
from ..store import triage
from ..store.comparisons import Report
from ..upgrade import Differences, differences
from ..verdict import Verdict
from . import check_report
from .options import Scope
from .output import Format, escaping, print_json, progress, say

Among = Callable[[Series], bool]


class Request:
    """One command's comparison of environments. `commit` is built in each, and None is the working tree."""

    def __init__(self, scope: Scope, commit: str | None, threshold: float, seconds: float, among: Among = bool) -> None:
        self._scope, self._threshold, self._seconds, self._among = scope, threshold, seconds, among
        self._project = Project.find(scope.config).in_checkout(commit)
        self._commit = self._project.repository.resolve(commit) if commit else None
        triage.load(self._project)  # a damaged file should stop the command before it measures

    def of_environments(self, specs: Sequence[str], labels: Sequence[str]) -> NoReturn:
        """Compares two of asv's environments, prints the report and exits."""
        with ExitStack() as stack:
            old, new = checkers = [stack.enter_context(self._checker(spec)) for spec in specs]
            say(f"Comparing {old.builder.environment_name} with {new.builder.environment_name}")
            try:
                cases = new.select(self._scope.bench, among=self._among)
            except check.NotListedError:  # which the comparison will show as broken
                cases = old.select(self._scope.bench, among=self._among)
            builds = [environments.build_of(checker, self._commit) for checker in checkers]
            found = (installed.in_build(build, self._project.name) for build in builds)
            versions = differences(*(each.with_conda_packages | each.own for each in found))
            report = self._compared(new, builds, cases, labels, versions)
        check_report.show(report, self._scope.form, self._project)

    def of_releases(self, name: str, old: str, new: str) -> NoReturn:
        """Compares two releases of one package, prints the report and exits."""
        with self._site(name := package_name(name)) as (checker, site, cases):
            versions = [site.releases.named(name, version) for version in (old, new)]
            overlays = [site.releases.of_release(name, version) for version in versions]
            report = self._overlaid(checker, site, cases, name, overlays)
        check_report.show(report, self._scope.form, self._project)

    def bisect(self, name: str, good: str, bad: str) -> NoReturn:
        """Finds the first slow release, prints its comparison with the one before, and exits."""
        with self._site(name := package_name(name)) as (checker, site, cases):
            with progress("Decided") as update:
                runnable = list(filter(checker.can_run, cases))
                found = release_bisect.search(site, name, good, bad, runnable, self._terms(checker), say, update)
            if found.slower:
                cases = [case for case in cases if found.is_slower(case)]
                report = self._overlaid(checker, site, cases, name, [found.before, found.after])
            else:
                report = self._report(checker, found.verdicts, *_sides(name, [found.before, found.after]))
        lines = conclusion(name, found, report)
        if self._scope.form is Format.JSON:
            print_json(as_json(name, found, lines) | check_report.as_json(report))
            raise typer.Exit(1 if found.slower else check_report.exit_status(report))
        print(*map(escaping(self._scope.form), lines), sep="\n\n", end="\n\n")
        check_report.show(report, self._scope.form, self._project, 1 if found.slower else None)

    @contextmanager
    def _checker(self, spec: str | None) -> Iterator[check.Checker]:
        with check.checker(self._project, self._scope.bench, spec, say) as checker:
            checker.listed_with = [self._commit]
            yield checker

    @contextmanager
    def _site(self, name: str) -> Iterator[tuple[check.Checker, Site, list[Case]]]:
        with self._checker(self._scope.environment) as checker:
            cases = checker.select(self._scope.bench, among=self._among)
            with environments.site_of(checker, self._commit, say) as site:
                if site.build.path and name == package_name(self._project.name):
                    raise TrackError(f"{name} is the project itself, which a hostenv takes from a commit: name commits")
                yield checker, site, cases

    def _terms(self, checker: check.Checker) -> Terms:
        return checker.terms(self._threshold, seconds=self._seconds)

    def _overlaid(
        self, checker: check.Checker, site: Site, cases: list[Case], name: str, overlays: list[Overlay]
    ) -> Report:
        labels, versions = _sides(name, overlays)
        say(f"Comparing {labels[0]} with {labels[1]} on {len(cases)} series")
        return self._compared(checker, [overlay.on(site.build) for overlay in overlays], cases, labels, versions)

    def _compared(
        self,
        checker: check.Checker,
        builds: list[Build],
        cases: list[Case],
        labels: Sequence[str],
        versions: Differences,
    ) -> Report:
        with progress("Decided") as update:
            verdicts, _ = environments.compare(
                builds, list(filter(checker.can_run, cases)), self._terms(checker), update
            )
        return self._report(checker, verdicts + checker.not_measured(cases), labels, versions)

    def _report(
        self, checker: check.Checker, verdicts: list[Verdict], labels: Sequence[str], versions: Differences
    ) -> Report:
        report = Report(labels[0], labels[1], checker.machine, self._threshold, [], verdicts, versions=versions)
        report = replace(report, environment=checker.builder.environment_name, commit=self._commit or "")
        return triage.applied(self._project, report)


def _sides(name: str, overlays: list[Overlay]) -> tuple[list[str], Differences]:
    old, new = (overlay.versions for overlay in overlays)
    return [f"{name} {old[name]}", f"{name} {new[name]}"], differences(old, new)


def conclusion(name: str, found: release_bisect.Found, last: Report) -> list[str]:
    """What a bisection of releases has shown. `last` is its comparison of the two releases that it ended with."""
    before, after = found.before.versions[name], found.after.versions[name]
    if not found.slower:
        return [f"There is nothing to bisect: no series was found slower or broken in {name} {after} than in {before}."]
    shown = {(verdict.series, verdict.metric) for verdict in last.verdicts if verdict.bad}
    worst, *others = found.slower
    kind = "broken" if worst.status.broken else "slow"
    if (worst.series, worst.metric) not in shown:
        lines = [
            f"No single release stands out: {worst.series} is halfway there at {name} {after}, and may have drifted."
        ]
    elif found.passed_over:
        lines = [f"The first {kind} release of {name} is {after}, or one passed over: {', '.join(found.passed_over)}."]
    else:
        lines = [f"The first {kind} release of {name} is {after}."]
    if elsewhere := [str(v.series) for v in others if (v.series, v.metric) not in shown]:
        which = f"{wording.count(len(elsewhere), 'other')}, such as {elsewhere[0]}," if elsewhere[1:] else elsewhere[0]
        lines.append(f"{which} got worse in another release, which --bench would find.")
    return lines


def as_json(name: str, found: release_bisect.Found, lines: list[str]) -> dict[str, object]:
    first = found.after.versions[name] if found.slower else None
    return {"conclusion": " ".join(lines), "package": name, "first_bad": first, "passed_over": found.passed_over}
