"""The stored results of one branch, as a track of points for each series and metric."""

import math
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ..branch import Branch
from ..errors import FormatError
from ..extension import Extension
from ..project import Project
from ..series import Metric, Outcome, Series
from . import results
from .results import Note, Result, Row

_SHORT_HISTORY, _EACH_SIDE = 100, 20  # measured commits
_NO_NOTE = Note()
_NO_DEPENDENCIES: Mapping[str, str] = {}


class Point(NamedTuple):
    """One measurement. Without a value, `outcome` says why."""

    position: int  # of the commit in `Branch.commits`
    value: float | None
    low: float | None = None  # quartiles of the samples
    high: float | None = None
    stamp: str = ""
    software: str = ""
    version: str = ""  # asv's, of the benchmark
    outcome: Outcome = Outcome.OK
    detail: str = ""
    disturbed: bool = False  # the machine was busy or throttling, as `detail` says
    footprint: str = ""
    dependencies: Mapping[str, str] = {}  # the versions of the other packages that its series loaded

    @property
    def setup(self) -> tuple[str, str, str]:
        """What two points must share to be comparable: the benchmark, harness, driver and libraries."""
        return self.stamp, self.version, self.software

    def as_json(self) -> Any:
        """The point as the site's scripts take it."""
        return self.outcome if self.value is None else [self.value, self.low, self.high]


class Key(NamedTuple):
    machine: str
    environment: str
    series: Series
    metric: Metric


Tracks = dict[Key, list[Point]]


@dataclass(frozen=True)
class Run:
    """One result file."""

    machine: str
    environment: str
    position: int
    started: float
    versions: dict[str, str]
    not_run: Counter[str]  # how many series, by reason


@dataclass
class History:
    tracks: Tracks = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    machines: dict[str, dict[str, Any]] = field(default_factory=dict)
    footprints: dict[str, list[str]] = field(default_factory=dict)  # the files that each covers
    warnings: list[str] = field(default_factory=list)


def load(
    project: Project,
    branch: Branch | None = None,
    machine: str | None = None,
    near: Collection[int] = (),
    also: Collection[int] = (),
) -> History:
    """Reads the stored history, by default of the config's first branch and of every machine.

    A file that cannot be read is named in the warnings. The result of a commit that a rebase has replaced counts for
    the commit with the same tree. With `near`, a long history is read only around those positions, and at the positions
    in `also`.
    """
    history, branch = History(), branch or project.branches[0]
    found: dict[tuple[str, str], dict[tuple[str, str], list[Point]]] = defaultdict(lambda: defaultdict(list))
    named: dict[tuple[str, str], tuple[Series, Metric]] = {}
    elsewhere = 0
    placed: set[tuple[str, str, int]] = set()
    current = {commit[:8] for commit in branch.commits}
    paths = [path for path in results.paths(project.results) if machine in (None, path.parent.name)]
    paths = _around(paths, branch, near, also) if near else paths
    for path in sorted(paths, key=lambda path: path.name[:8] not in current):  # a commit's own result comes first
        try:
            result = Result(path)
        except FormatError as error:
            history.warnings.append(project.relative(error))
            continue
        where = (result.commit, result.notes.tree, result.date)
        if (position := branch.locate(*where)) is None:
            elsewhere += all(other.locate(*where) is None for other in project.branches)
            continue
        if (place := (path.parent.name, result.environment, position)) in placed:
            continue
        placed.add(place)
        tracks = found[place[:2]]
        history.footprints |= result.notes.footprints
        for identity, point in points_of(project.extension, result, position):
            named[name := (identity[0].name, identity[1].name)] = identity
            tracks[name].append(point)
        started = max((row.started_at or 0 for row in result.rows.values()), default=0) / 1000
        history.machines[place[0]] = result.machine
        history.runs.append(Run(*place, started, result.versions | result.notes.software, result.notes.not_run()))
    if elsewhere:
        advice = project.repository.shallow_advice or "; after a rebase, measure the new commits"
        names = " and ".join(other.name for other in project.branches)
        cause = f"such commits are neither in the history of {names} nor tagged"
        history.warnings.append(f"of the results, {elsewhere} cannot be used: {cause}{advice}")
    for setup, tracks in found.items():
        for name, points in tracks.items():
            history.tracks[Key(*setup, *named[name])] = sorted(points, key=lambda point: point.position)
    history.runs.sort(key=lambda run: run.position)
    return history


def _around(paths: list[Path], branch: Branch, near: Collection[int], also: Collection[int]) -> list[Path]:
    """The results of the measured commits around some positions, and those whose names do not tell their place."""
    positions = {commit[:8]: position for position, commit in enumerate(branch.commits)}
    measured = sorted({positions[path.name[:8]] for path in paths if path.name[:8] in positions})
    if len(measured) <= _SHORT_HISTORY:
        return paths
    middles = (bisect_left(measured, position) for position in near)
    kept = {at for middle in middles for at in measured[max(0, middle - _EACH_SIDE) : middle + _EACH_SIDE + 1]}
    kept.update(also)
    return [path for path in paths if positions.get(path.name[:8], -1) in kept or path.name[:8] not in positions]


def points_of(extension: Extension, result: Result, position: int = 0) -> Iterator[tuple[tuple[Series, Metric], Point]]:
    """A point for each case of a result that has a number, failed or was skipped by its benchmark."""
    software = sys.intern(", ".join(f"{name} {version}" for name, version in sorted(result.notes.software.items())))
    for benchmark, row in result.rows.items():
        identities = _identities(extension, benchmark, tuple(map(tuple, row.params or ())))
        version = sys.intern(row.version or "")
        for identity, value, low, high in zip(identities, *_columns(row, len(identities)), strict=True):
            note = result.notes.series.get(identity[0].name, _NO_NOTE)
            stamp = sys.intern(note.stamp)
            loaded = result.notes.dependencies.get(note.dependencies, _NO_DEPENDENCIES)
            if isinstance(value, int | float) and math.isfinite(value):
                state = note.disturbed, bool(note.disturbed), sys.intern(note.footprint), loaded
                yield identity, Point(position, value, low, high, stamp, software, version, Outcome.OK, *state)
            elif (outcome := results.outcome_of(value, note)) not in (Outcome.OK, Outcome.ABSENT):
                failed = Point(position, None, None, None, stamp, software, version, outcome, note.detail)
                yield identity, failed._replace(dependencies=loaded)


def _columns(row: Row, count: int) -> Iterator[list[Any]]:
    return (column or [None] * count for column in (row.result, row.stats_q_25, row.stats_q_75))


@lru_cache(4096)
def _identities(
    extension: Extension, benchmark: str, params: tuple[tuple[str, ...], ...]
) -> list[tuple[Series, Metric]]:
    return [extension.series_of(benchmark, combination) for combination in product(*params)]
