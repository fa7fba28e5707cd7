"""The site's data: one script for each commit and each chart, so that a page loads only what it shows."""

import csv
import datetime
import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from ...analysis import baseline
from ...analysis.overview import Overview
from ...branch import Branch
from ...store.history import Point, Tracks
from .. import wording
from . import charts, comparing, machines
from .suite import Suite

_COLUMNS = (
    "machine",
    "environment",
    "series",
    "metric",
    "commit",
    "value",
    "q25",
    "q75",
    "status",
    "unit",
    "date",
    "reference",
)


def iso(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def write(overview: Overview, suite: Suite, folder: Path) -> bool:
    """Writes the pages' data, and returns whether the extension's page has anything to show."""
    project, page, index = overview.project, overview.project.extension.page, []
    tags = baseline.tags(project)
    for analysis in overview.analyses:
        branch, alerts = analysis.branch, charts.shown(analysis.alerts)
        landmarks = {branch.positions.get(commit) for commit in tags} | {baseline.position(project, branch)}
        setups: dict[tuple[str, str], Tracks] = defaultdict(dict)
        for key, points in analysis.history.tracks.items():
            setups[key.machine, key.environment][key] = points
        for (machine, environment), tracks in setups.items():
            suffix = "" if analysis is overview.analyses[0] else f" {branch.name}"
            name = _digest(f"{machine} {environment}{suffix}")
            judged = [track for key, track in analysis.tracks.items() if key[:2] == (machine, environment)]
            latest = page.data(analysis.history.machines[machine], tracks) if page else {}
            write_script(folder, f"{name}/latest", latest)
            for part, content in comparing.scripts(analysis, suite, judged, alerts, landmarks):
                write_script(folder, f"{name}/{part}", content)
            write_script(folder, f"{name}/overview", list(charts.sparklines(analysis, suite, tracks, alerts)))
            for chart, content in charts.histories(analysis, suite, tracks, alerts):
                write_script(folder, f"{name}/{_digest(chart)}", content)
            cases = {chart: _digest(chart) for chart in sorted({key.series.chart for key in tracks})}
            first = min(
                tracks, key=lambda key: (not key.series.on_gpu, -tracks[key][-1].position, key.series.chart)
            ).series
            setup = {"id": name, "machine": machine, "environment": environment, "branch": branch.name, "cases": cases}
            positions = sorted({point.position for track in judged for point in track.all_points})
            # The views open on the first setup: the GPU with the newest results, if there is one.
            order = (project.branches.index(branch), not first.on_gpu, -max(positions, default=0))
            index.append((order, setup | {"positions": positions, "first": first.chart, "views": bool(latest)}))

    digits = max(12, project.conf.hash_length)
    site = {
        "command": project.command,
        "commitUrl": project.commit_url,
        "compareUrl": project.compare_url,
        "hashLength": project.conf.hash_length,
        "branches": {branch.name: _commits(branch, digits, tags) for branch in project.branches},
        "machines": {name: machines.readable(name) for name in overview.last_reports},
        "setups": [setup for _, setup in sorted(index, key=lambda entry: entry[0])],
        "shapes": suite.shapes,
    }
    write_script(folder, "index", site)
    _write_csv(overview, suite, folder / "results.csv")
    return any(setup["views"] for _, setup in index)


def _commits(branch: Branch, digits: int, tags: dict[str, str]) -> list[list[Any]]:
    """The hash, subject and time of each, and its tag if it has one."""
    return [
        [name[:digits], commit.subject[:120], commit.time, *([tags[name]] if name in tags else [])]
        for name, commit in branch.log.items()
    ]


def _digest(text: str) -> str:
    """Returns a file name for `text`, so that names that users chose never become paths."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def write_script(folder: Path, name: str, content: Any) -> None:
    path = folder / "data" / f"{name}.js"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"loaded(%s,%s)\n" % (msgspec.json.encode(name), msgspec.json.encode(content)))


def _write_csv(overview: Overview, suite: Suite, path: Path) -> None:
    """Every point once, however many branches have its commit."""
    written: set[str] = set()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for analysis in overview.analyses:
            log = analysis.branch.log
            hashes = ["" if commit in written else commit[:12] for commit in log]
            dates = [iso(commit.time) for commit in log.values()]
            written.update(log)
            for key, points in analysis.history.tracks.items():
                names = list(map(wording.csv_cell, (key.machine, key.environment, key.series.name, key.metric.name)))
                unit = wording.csv_cell(suite.about(key.series, key.metric)["unit"])
                reference = wording.csv_cell(key.metric.label.partition("÷ that of ")[2])
                writer.writerows(
                    (*names, hashes[p.position], p.value, p.low, p.high, _status(p), unit, dates[p.position], reference)
                    for p in points
                    if hashes[p.position]
                )


def _status(point: Point) -> str:
    if point.value is None:
        return point.outcome.value
    return "disturbed" if point.disturbed else ""
