"""Finds what the results lack. They are the only state, so a restarted nightly or backfill carries on."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .. import machine
from ..errors import DamagedError
from ..measure import builds
from ..measure.suite import Case
from ..project import Project
from ..series import Outcome
from ..store import history
from ..store.results import Result
from . import running


@dataclass(frozen=True)
class Kind:
    """Machines of one kind fill in one history."""

    machine: str
    environments: tuple[str, ...]
    has_gpu: bool


def kind_here(project: Project, environment: str | None) -> Kind:
    names = tuple(env.name for env in builds.environments(project, environment))
    return Kind(machine.name(project.extension), names, project.extension.gpus() != [])


class Gap(NamedTuple):
    arguments: tuple[str, ...]  # make `asv run` measure just what is missing
    earlier: list[Path]  # the results that have the rest
    only_retries: bool  # all that is missing has been tried, and found the machine busy or short of memory


class Gaps:
    """A snapshot of what the results lack, among the series that match `pattern`."""

    def __init__(self, project: Project, cases: list[Case], pattern: str | None) -> None:
        self._extension, self._everything = project.extension, not pattern
        self._cases = [case for case in cases if case.series.matches(pattern)]
        self._stored: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in project.results.glob("*/*-*.json"):
            self._stored[path.parent.name, path.name.partition("-")[0]].append(path)

    def at(self, kind: Kind, commit: str) -> Gap | None:
        """The cases without an outcome on this kind of machine, and those whose measurement was disturbed."""
        wanted = [case for case in self._cases if not case.skip_reason(kind.has_gpu)]
        earlier = self._earlier(kind, commit)
        lacking: dict[Case, bool] = {}  # and whether it was tried
        for result in (earlier.get(environment, (None, None))[1] for environment in kind.environments):
            points = dict(history.points_of(self._extension, result)) if result else {}
            for case in wanted:
                point = points.get((case.series, case.metric))
                stale = point and point.version not in ("", case.benchmark["version"])
                if not point or point.disturbed or stale:
                    note = result and result.notes.series.get(case.series.name)
                    tried = bool(note and (note.disturbed or note.status is Outcome.ABSENT))
                    lacking[case] = lacking.get(case, True) and tried
        if not lacking:
            return None
        whole = self._everything and len(lacking) == len(wanted)
        arguments = () if whole else running.selecting(lacking)
        return Gap(arguments, [path for path, _ in earlier.values()], all(lacking.values()))

    def _earlier(self, kind: Kind, commit: str) -> dict[str, tuple[Path, Result]]:
        found = {}
        for path in self._stored.get((kind.machine, commit[:8]), []):
            try:
                result = Result(path)
            except (DamagedError, FileNotFoundError):
                continue
            if result.commit == commit and result.environment in kind.environments:
                found[result.environment] = path, result
        return found
