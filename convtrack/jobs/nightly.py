"""One night's work for one machine."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Callable
from itertools import groupby, islice

from .. import machine
from ..analysis import alerts
from ..conv import upgrades
from ..conv.series import threads
from ..measure import check
from ..repository import Repository, TrackError
from ..store import comparisons, history
from . import running
from .confirm import Investigator
from .gaps import Gap, Gaps


def unmeasured(repository: Repository, pattern: str | None, cap: int) -> dict[str, Gap]:
    """The newest commits that touch the library and lack something on this machine.

    Not `asv run NEW`, which skips whatever any machine has measured.
    """
    gaps, kind = Gaps(repository, pattern), machine.kind(threads())
    every = repository.library_range(-1, repository.newest_library_position)
    commits = (repository.commits[position] for position in reversed(every))
    return dict(islice(((commit, gap) for commit in commits if (gap := gaps.at(kind, commit))), cap))


def _measure(repository: Repository, missing: dict[str, Gap]) -> None:
    """Neighbours that lack the same share a run, and so its start."""
    for arguments, commits in groupby(missing, lambda commit: missing[commit].arguments):
        command = [sys.executable, "-m", "asv", "run", "HASHFILE:-", *arguments]
        done = subprocess.run(command, cwd=repository.root, input="\n".join(commits), text=True, stdout=sys.stderr)
        if done.returncode not in running.MEASURED:
            raise TrackError(f"asv stopped with status {done.returncode}")


def run(
    repository: Repository, cap: int, pattern: str | None, say: Callable[[str], None], old_python: str | None = None
) -> None:
    """Measure, compare the last measured commit with HEAD in turns, confirm and bisect. Then look at an upgrade.

    The comparison is what finds a slowdown when every night brings another CPU model.
    """
    series = [s for s in check.select(pattern) if machine.can_run(s)]
    stored = history.load(repository)
    newest = repository.newest_library_position
    groups = {s.group for s in series}
    last = max((run.position for run in stored.runs if groups & {"cpu", "gpu"} <= run.groups), default=newest)

    if missing := unmeasured(repository, pattern, cap):
        _measure(repository, missing)
    else:
        say("No new commit to measure")

    with check.checker(repository) as checker:
        investigator = Investigator(checker, say)
        if last < newest:
            investigator.compare(last, newest, series, check.SECONDS * 3)
        investigator.confirm(lambda finding: check.matches(pattern, finding.series))
        for alert in alerts.status(repository).open_alerts:
            if alert.commits > 1:
                investigator.bisect_alert(alert)
    _compare_with_the_last_torch(repository, stored, pattern, say, old_python)
    comparisons.report_in(repository, machine.hardware()["machine"])


def _compare_with_the_last_torch(
    repository: Repository, stored: history.History, pattern: str | None, say: Callable[[str], None], python: str | None
) -> None:
    if not (old := upgrades.pending(stored, comparisons.load_upgrades(repository, []))):
        return
    say(f"Comparing torch {old} with torch {machine.environment()['torch']}")
    try:
        with contextlib.nullcontext(python) if python else upgrades.python_with_torch(old) as found:
            cases = pattern and "|".join(re.escape(s.case) for s in check.select(pattern))
            report = upgrades.compare((found, sys.executable), pattern=cases, seconds=check.SECONDS * 3)
        comparisons.store_upgrade(repository, report)
    except TrackError as error:
        say(f"Warning: the upgrade is not compared, and the next night will try again: {error}")
