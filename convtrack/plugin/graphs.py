"""Faster replacements for the steps of asv's explorer that take minutes on a long history."""

import contextlib
import math
from collections.abc import Callable
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
from asv import util
from asv.graph import Graph
from asv.results import iter_results_paths

from .. import files
from ..analysis.changes import find_changes
from ..errors import FormatError
from ..store.results import RESULT_FORMAT, Row

_get_data = Graph.get_data
_RECENT_POINTS = 50


class _Values(msgspec.Struct):
    """A result with only what the explorer draws, behind the methods of asv's `Results` that it calls."""

    commit_hash: str
    date: int | float
    params: dict[str, Any]
    env_vars: dict[str, Any] = {}
    rows: dict[str, Row] = {}

    def get_result_keys(self, benchmarks: Any) -> list[str]:
        listed = (name for name in self.rows if name in benchmarks)
        return [name for name in listed if self.rows[name].version in (None, benchmarks[name].get("version"))]

    def get_result_value(self, name: str, params: list[list[str]]) -> list[Any]:
        row = self.rows[name]
        if row.result and row.params == params:
            return row.result
        values = dict(zip(product(*row.params or ()), row.result or (), strict=False))
        return [values.get(combination, math.nan) for combination in product(*params)]

    def get_result_stats(self, name: str, params: list[list[str]]) -> list[None]:
        """Returns no statistics. They would only weigh the points for asv's own detector, which is not run."""
        return [None] * math.prod(map(len, params))


def reader() -> Callable[..., list[_Values]]:
    """Takes the place of `Publish.iter_results`, with which asv would read every sample of every result twice."""
    found: list[_Values] = []

    def results(conf: Any, repo: Any, range_spec: str | list[str] | None = None) -> list[_Values]:
        for folder, name, _ in () if found else iter_results_paths(conf.results_dir):
            with contextlib.suppress(FormatError):  # the history has warned of it
                found.append(_read(Path(folder, name), found[-1].rows if found else {}))
        hashes = repo.get_hashes_from_range(range_spec) if isinstance(range_spec, str) else range_spec
        return [result for result in found if hashes is None or result.commit_hash in hashes]

    return results


def _read(path: Path, earlier: dict[str, Row]) -> _Values:
    """Reads a result. It shares the lists of parameters that an `earlier` one has too."""
    content = files.load(path)
    files.require_format(path, content.get("version"), RESULT_FORMAT)
    columns = files.validated(path, content.get("result_columns"), list[str])
    rows = {
        name: {column: cell for column, cell in zip(columns, row, strict=False) if not column.startswith("stats_")}
        for name, row in files.validated(path, content.get("results"), dict[str, list[Any]]).items()
    }
    result = files.validated(path, content | {"rows": rows}, _Values)
    for name, row in result.rows.items():
        if name in earlier and earlier[name].params == row.params:
            row.params = earlier[name].params
    return result


def get_data(self: Any) -> Any:
    """A quicker form of asv's method.

    asv averages the results of each commit one number at a time, though there is hardly ever more than one.
    """
    if self.scalar_series or any(len(rows) > 1 for rows in self.data_points.values()):
        return _get_data(self)
    data = [
        (revision, [value if value == value else None for value in rows[0]], self.data_weights[revision][0])
        for revision, rows in sorted(self.data_points.items())
        if rows
    ]
    return [entry for entry in data if any(value is not None for value in entry[1])]


def detect_recent_steps(self: Any, pool: Any = None) -> None:
    """Finds the levels for the explorer's list with our detector. asv's own takes minutes on a long history."""
    recent = sorted(self.data_points)[-_RECENT_POINTS:]
    self._steps = []
    for index in range(self.n_series or 1):
        points = [(revision, row[index]) for revision in recent for row in self.data_points[revision][:1]]
        points = [(revision, value) for revision, value in points if not util.is_na(value)]
        bounds = [0, *(change.index for change in find_changes(value for _, value in points)), len(points)]
        self._steps.append([_level(points[start:end]) for start, end in pairwise(bounds) if start < end])


def _level(points: list[tuple[int, float]]) -> tuple[int, int, float, float, float]:
    """First revision, one past the last, value, least value and spread."""
    values = [value for _, value in points]
    middle = median(values)
    return points[0][0], points[-1][0] + 1, middle, min(values), median(abs(value - middle) for value in values)
