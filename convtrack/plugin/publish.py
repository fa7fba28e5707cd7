"""The changes to `asv publish` that its plugin interface has no place for."""

import gc
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from asv import util
from asv.commands.publish import Publish
from asv.graph import Graph
from asv.plugins.regressions import Regressions

from ..analysis import alerts
from ..analysis.changes import find_changes
from ..measure.hostenv import in_one_line
from ..repository import Repository
from ..store import quarantine

_publish, _get_data = Publish.run, Graph.get_data
_RECENT_POINTS = 50


def apply() -> None:
    Publish.run = staticmethod(_publish_beside)
    Regressions.publish = staticmethod(lambda *_: None)  # `SitePublisher` writes that page's data from our alerts
    Graph.detect_steps = _recent_steps
    Graph.get_data = _graph_data


@in_one_line()
def _publish_beside(conf: Any, **options: Any) -> None:
    """Build the new site beside the old, which asv would delete first, and keep its CNAME."""
    site = Path(conf.html_dir).resolve()
    quarantine.mend(Path(conf.results_dir))
    Path(conf.env_dir).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=Path(conf.env_dir).parent) as folder:
        conf.html_dir = str(Path(folder, "new"))
        gc.disable()  # a long history is millions of small objects, none of them garbage
        try:
            # Read before asv does, which would stop at some of the files that this sets aside.
            conf.convkit_status = alerts.status(Repository(conf.repo))
            _publish(conf, **options)
        finally:
            gc.enable()
        if (site / "CNAME").exists():
            shutil.copy(site / "CNAME", conf.html_dir)
        _replace(site, Path(conf.html_dir))
        conf.html_dir = str(site)


def _replace(site: Path, new: Path) -> None:
    """Any copying to another disk, which can fail, is done before the old site is touched."""
    site.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site.parent, prefix=".writing-") as folder:
        near = Path(shutil.move(new, folder))
        if site.exists():
            site.rename(Path(folder, "old"))
        near.rename(site)


def _graph_data(self: Any) -> Any:
    """asv averages the results of each commit one number at a time, though there is hardly ever more than one."""
    if self.scalar_series or any(len(rows) > 1 for rows in self.data_points.values()):
        return _get_data(self)
    data = [
        (revision, [value if value == value else None for value in rows[0]], self.data_weights[revision][0])
        for revision, rows in sorted(self.data_points.items())
        if rows
    ]
    return [entry for entry in data if any(value is not None for value in entry[1])]


def _recent_steps(self: Any, pool: Any = None) -> None:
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
