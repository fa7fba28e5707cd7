"""One night's work for one machine."""

import re
import subprocess
import sys
from collections.abc import Callable

from . import alerts, check, evidence, history, machine
from .confirm import Investigator
from .repository import Repository, TrackError


def unmeasured(repository: Repository, stored: history.History, cap: int) -> list[int]:
    """The newest commits that touch the library and that this machine has not measured with these versions.

    Not `asv run NEW`, which skips whatever any machine has measured.
    """
    name, versions = machine.hardware()["machine"], machine.environment().items()
    done = {run.position for run in stored.runs if run.machine == name and versions <= run.versions.items()}
    every = repository.library_range(-1, repository.newest_library_position)
    return [position for position in reversed(every) if position not in done][:cap]


def run(repository: Repository, cap: int, pattern: str | None, say: Callable[[str], None]) -> None:
    """Measure, compare the last measured commit with HEAD in turns, confirm and bisect.

    The comparison is what finds a slowdown when every night brings another CPU model.
    """
    series = [s for s in check.select(pattern) if machine.can_run(s)]
    stored = history.load(repository)
    newest = repository.newest_library_position
    groups = {s.group for s in series}
    last = max((run.position for run in stored.runs if groups <= run.groups), default=newest)

    if positions := unmeasured(repository, stored, cap):
        command = [sys.executable, "-m", "asv", "run", "HASHFILE:-"]
        for s in series if pattern else []:
            command += ["--bench", rf"(?i:{s.group})\.\w+\({re.escape(repr(s.case))}, '{s.backend}'\)"]
        commits = "\n".join(repository.commits[position] for position in positions)
        status = subprocess.run(command, cwd=repository.root, input=commits, text=True, stdout=sys.stderr).returncode
        if status not in (0, 2):  # 2 is a failed case, which is a result like any other
            raise TrackError(f"asv stopped with status {status}")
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
    evidence.report_in(repository, machine.hardware()["machine"])
