"""The two steps of asv's explorer that take minutes on a long history, made quick."""

from itertools import pairwise
from statistics import median
from typing import Any

from asv import util
from asv.graph import Graph

from ..analysis.changes import find_changes

_get_data = Graph.get_data
_RECENT_POINTS = 50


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
    """The levels that the explorer's list shows, from our detector. asv's own takes minutes on a long history."""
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
