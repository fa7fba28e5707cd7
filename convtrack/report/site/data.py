"""The site's data: one script for each commit and each chart, so that a page loads only what it shows."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...analysis.alerts import Overview
from ...analysis.evidence import Track
from ...branch import Branch
from ...series import Outcome
from ...store.history import Point, Tracks
from ...verdict import Basis, Verdict
from .. import wording
from . import charts, machines
from .suite import Suite

_VERDICTS = 100_000  # about as many are worked out for one machine


def write(overview: Overview, suite: Suite, folder: Path) -> bool:
    """Writes the pages' data, and returns whether the extension's page has anything to show."""
    project, page, index = overview.project, overview.project.extension.page, []
    for analysis in overview.analyses:
        branch, alerts = analysis.branch, charts.shown(analysis.alerts)
        setups: dict[tuple[str, str], Tracks] = defaultdict(dict)
        for key, points in analysis.history.tracks.items():
            setups[key.machine, key.environment][key] = points
        for (machine, environment), tracks in setups.items():
            name = _digest(f"{machine} {environment}" + f" {branch.name}" * (analysis is not overview.analyses[0]))
            judged = [track for key, track in analysis.tracks.items() if key[:2] == (machine, environment)]
            latest = page.data(analysis.history.machines[machine], tracks) if page else {}
            write_script(folder, f"{name}/latest", latest)
            write_script(folder, f"{name}/series", _comparable(judged, suite))
            write_script(folder, f"{name}/overview", list(charts.sparklines(analysis, suite, tracks, alerts)))
            for chart, content in charts.histories(analysis, suite, tracks, alerts):
                write_script(folder, f"{name}/{_digest(chart)}", content)
            cases = {chart: _digest(chart) for chart in sorted({key.series.chart for key in tracks})}
            first = min(tracks, key=lambda key: (not key.series.on_gpu, key.series.chart)).series
            setup = {"id": name, "machine": machine, "environment": environment, "branch": branch.name, "cases": cases}
            positions = _write_commits(branch, folder, name, tracks, judged)
            # The views open on the first setup: the GPU with the newest results, if there is one.
            order = (project.branches.index(branch), not first.on_gpu, -positions[-1])
            index.append((order, setup | {"positions": positions, "first": first.chart, "views": bool(latest)}))

    digits = max(12, project.conf.hash_length)
    site = {
        "command": project.command,
        "commitUrl": project.commit_url,
        "compareUrl": project.compare_url,
        "hashLength": project.conf.hash_length,
        "branches": {
            b.name: [[h[:digits], c.subject[:120], c.time] for h, c in b.log.items()] for b in project.branches
        },
        "machines": {name: machines.readable(name) for name in overview.last_reports},
        "setups": [setup for _, setup in sorted(index, key=lambda entry: entry[0])],
        "shapes": suite.shapes,
    }
    write_script(folder, "index", site)
    _write_csv(overview, folder / "results.csv")
    return any(setup["views"] for _, setup in index)


def _digest(text: str) -> str:
    """A file's name, so that names that users chose never become paths."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def write_script(folder: Path, name: str, content: Any) -> None:
    path = folder / "data" / f"{name}.js"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"loaded({json.dumps(name)},{json.dumps(content, separators=(',', ':'))})\n")


def _comparable(tracks: list[Track], suite: Suite) -> dict[str, Any]:
    """For each series, the metrics that are judged."""
    found: dict[str, Any] = {}
    for track in tracks:
        series, metric = track.key.series, track.key.metric
        described = suite.about(series, metric) | {"timed": metric.timed}
        found.setdefault(series.name, {"chart": series.chart, "metrics": {}})["metrics"][metric.name] = described
    return found


def _verdicts(track: Track, reach: int) -> Iterator[tuple[int, int, dict[int, list[Any]]]]:
    """For each measured position, its number and the verdicts on coming there, by the number of the other position.

    Neighbours that are alike share a number. All pairs would grow as the square of the history, so only those within
    `reach` of each other are judged, and each against the newest.
    """
    runs = track.runs()
    for number, run in enumerate(runs):
        newest = number == len(runs) - 1
        others = range(0 if newest else max(0, number - reach), min(len(runs), number + reach + 1))
        verdicts = {other: _shown(track.between(runs[other][0], run[0])) for other in others}
        yield from ((position, number, verdicts) for position in run)


def _shown(v: Verdict) -> list[Any]:
    ratio = None if v.basis is Basis.SAME_CODE else (v.reversed() if v.higher_is_better else v).ratio
    words = "; ".join(filter(None, [wording.word(v), v.detail]))
    return [ratio and round(ratio, 4), v.status, *([] if words == v.status else [words])]


def _write_commits(branch: Branch, folder: Path, setup: str, stored: Tracks, judged: list[Track]) -> list[int]:
    """For each commit, its series' values, and the verdicts that compare.js shows."""
    commits: dict[int, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for key, points in stored.items():
        for point in points:
            commits[point.position][key.series.name][key.metric.name] = (
                point.outcome if point.value is None else point.value
            )
    reach = max(1, _VERDICTS // max(1, 2 * sum(len(track.runs()) for track in judged)))
    for track in judged:
        name, field = track.key.series.name, f"{track.key.metric.name} verdicts"
        for position, number, verdicts in _verdicts(track, reach):
            commits[position][name][field] = number, verdicts
    for position, content in commits.items():
        write_script(folder, f"{setup}/{branch.commits[position][:12]}", content)
    return sorted(commits)


def _write_csv(overview: Overview, path: Path) -> None:
    """Every point once, however many branches have its commit."""
    written: set[str] = set()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["machine", "environment", "series", "metric", "commit", "value", "q25", "q75", "status"])
        for analysis in overview.analyses:
            hashes = ["" if commit in written else commit[:12] for commit in analysis.branch.commits]
            written.update(analysis.branch.commits)
            for key, points in analysis.history.tracks.items():
                names = list(map(wording.csv_cell, (key.machine, key.environment, key.series.name, key.metric.name)))
                writer.writerows(
                    [*names, hashes[p.position], p.value, p.low, p.high, _status(p)]
                    for p in points
                    if hashes[p.position]
                )


def _status(point: Point) -> str:
    return "disturbed" * point.disturbed if point.outcome is Outcome.OK else point.outcome.value
