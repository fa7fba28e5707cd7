"""One night's work for one machine."""

import os
import subprocess
import sys
from collections.abc import Callable
from itertools import groupby

from ..analysis import baseline
from ..analysis.overview import Analysis
from ..branch import Branch
from ..errors import TrackError
from ..measure.check import Checker
from ..measure.suite import Case
from ..store import history
from ..verdict import Status
from . import running
from .bisect import Bisector
from .confirm import LIMIT_VARIABLE, Budget, Confirmer
from .gaps import Gap, Gaps, Kind, kind_here
from .releases import confirm_all

_CONFIRM_SECONDS = 1800.0


def unmeasured(gaps: Gaps, kind: Kind, branch: Branch, cap: int) -> dict[str, Gap]:
    """Returns the newest commits that touch the library and lack results on this machine. Retries come last.

    `asv run NEW` would not do, since it skips whatever any machine has measured.
    """
    fresh: dict[str, Gap] = {}
    again: dict[str, Gap] = {}
    for position in reversed(branch.library_range(-1, branch.newest_library_position)):
        if len(fresh) < cap and branch.is_on_line(position) and (gap := gaps.at(kind, branch.commits[position])):
            (again if gap.only_retries else fresh)[branch.commits[position]] = gap
    return dict([*fresh.items(), *again.items()][:cap])


def _measure(checker: Checker, missing: dict[str, Gap]) -> None:
    """Runs asv on the commits. Neighbours that lack the same cases share one run, to save its start-up."""
    asv = [sys.executable, "-c", running.ENDING_WITH_ITS_PARENT, *running.ASV, "run", "HASHFILE:-"]
    asv.append(f"--config={checker.project.config}")
    if checker.environment:
        asv.append(f"--environment={checker.environment}")
    for arguments, commits in groupby(missing, lambda commit: missing[commit].arguments):
        done = subprocess.run(
            [*asv, *arguments],
            cwd=checker.project.root,
            input="\n".join(commits),
            text=True,
            stdout=sys.stderr,
            env=os.environ | {LIMIT_VARIABLE: "0"},
        )
        if done.returncode not in running.MEASURED:
            raise TrackError(f"asv stopped with status {done.returncode}")


def _compare_with_the_baseline(confirmer: Confirmer, cases: list[Case], say: Callable[[str], None]) -> None:
    """Runs today's benchmarks on the baseline and on the newest code, unless this machine has done so.

    That finds a drift, and a step that lies where the timer, the machine or a version changed.
    """
    checker, branch, newest = confirmer.checker, confirmer.branch, confirmer.branch.newest_library_position
    if problem := baseline.problem(checker.project, branch):
        say(f"Warning: {problem}")
    base, contents = baseline.position(checker.project, branch), branch.contents()
    if base is None or base > newest or contents[base] == contents[newest]:
        return
    here = checker.machine, checker.builder.environment_name, contents[base], newest
    done = {
        subject
        for subject, trials in Analysis(checker.project, branch, machine=checker.machine).trials.items()
        for t in trials
        if (t.machine, t.environment, contents[t.base], t.head) == here and t.verdict.status is not Status.UNDECIDED
    }
    if left := [case for case in cases if (case.series, case.metric.quantity) not in done]:
        try:
            confirmer.compare(base, newest, left)
        except TrackError as error:  # an old release may no longer build, and the rest of the night's work stands
            say(f"Warning: the baseline {branch.commits[base][:8]} could not be compared: {error}")


def run(checker: Checker, branch: Branch, cap: int, pattern: str | None, say: Callable[[str], None]) -> None:
    """Does one night's work on a branch: measures new commits, compares, confirms and bisects.

    The newest commit is compared with the baseline, and with the last commit that was measured. The latter finds a
    slowdown even when every night brings another CPU model.
    """
    project, newest = checker.project, branch.newest_library_position
    checker.select(pattern, exact=True)
    cases = list(filter(checker.can_run, checker.suite.to_compare(pattern)))
    on_gpu = any(case.series.on_gpu for case in cases)
    compared = {case.series for case in cases if case.series.on_gpu == on_gpu}
    tracks = history.load(project, branch).tracks
    last = max((points[-1].position for key, points in tracks.items() if key.series in compared), default=newest)

    gaps = Gaps(project, checker.suite.cases, pattern)
    if missing := unmeasured(gaps, kind_here(project, checker.environment), branch, cap):
        _measure(checker, missing)
    else:
        say("No new commit to measure")

    if cases and last < newest:
        Confirmer(checker, branch, say, _CONFIRM_SECONDS).compare(last, newest, cases)
    _compare_with_the_baseline(Confirmer(checker, branch, say, _CONFIRM_SECONDS), cases, say)
    confirmer = Confirmer(checker, branch, say, budget=Budget(_CONFIRM_SECONDS))
    confirm_all(confirmer, lambda finding: finding.series.matches(pattern))
    for alert in Analysis(project, branch).open_alerts:
        if alert.commits > 1:
            Bisector(confirmer, say).narrow(alert)
