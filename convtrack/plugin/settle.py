"""The end of `asv run`: interleaved comparisons of what the new points leave in doubt."""

from collections.abc import Iterator
from typing import Any

from asv.console import log

from ..analysis.findings import Finding
from ..analysis.overview import Overview
from ..branch import Branch
from ..errors import TrackError
from ..jobs.confirm import Budget, Confirmer
from ..jobs.releases import ReleaseConfirmer, confirm_all
from ..measure import check
from ..project import Project
from ..report import alert_view, wording
from .selection import Selection


def after_run(
    selection: Selection, environments: list[Any], machine: str, limit: float, pair: list[str] | None
) -> Iterator[str]:
    """Tests the suspects around the measured commits, or between the `pair` of `asv continuous`. Yields a summary."""
    project, commits = selection.project, {*selection.tally.measured} | set().union(*selection.tally.failed.values())
    series, budget = {case.series for cases in selection.cases.values() for case in cases}, Budget(limit)
    log.set_nitems(0)
    try:
        branches = [project.branch_with(*reversed(pair))] if pair else _branches(project, commits)
        for env in environments:
            with check.checker(project, environment=_spec(env), say=log.info) as checker:
                checker.machine, checker.suite = machine, selection.suite
                for branch in branches:
                    measured = {branch.positions[commit] for commit in commits if commit in branch.positions}
                    confirmer = Confirmer(checker, branch, log.info, budget=budget)

                    def is_new(f: Finding, measured: set[int] = measured, name: str = env.name) -> bool:
                        near = any(f.earliest <= position <= f.latest for position in measured)
                        return near and f.series in series and (f.machine, f.environment) == (machine, name)

                    if pair:
                        confirmer.confirm_between(branch.positions[pair[1]], branch.positions[pair[0]], is_new)
                    elif env.can_install_project():
                        confirm_all(confirmer, is_new, thorough=False)
                    else:  # it holds one commit, but other releases can be laid over it
                        ReleaseConfirmer(confirmer).confirm(is_new, thorough=False)
        if not pair:
            yield from alert_view.summary(Overview(project, branches))
    except TrackError as error:
        yield f"The suspects were not tested: {error}"
    if budget.left_out:
        again = f"{project.command} regressions --confirm"
        yield f"{wording.count(len(budget.left_out), 'suspect')} did not fit in {limit:g} s. To go on: {again}"


def _spec(env: Any) -> str:
    return str(env.name) if env.can_install_project() else f"existing:{env._executable}"


def _branches(project: Project, commits: set[str]) -> list[Branch]:
    """Returns the config's branches that have a measured commit, and one for the newest commit that is on none."""
    found = [branch for branch in project.branches if not commits.isdisjoint(branch.positions)]
    if elsewhere := [commit for commit in commits if not any(commit in branch.positions for branch in found)]:
        newest = project.repository.git.merge_base("--independent", *elsewhere).split()[0]
        found.append(Branch(project.repository, newest[:8], newest))
    return found
