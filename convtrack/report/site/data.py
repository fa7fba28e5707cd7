"""The site's data: one script for each commit and each chart, so that a page loads only what it shows."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...analysis import evidence
from ...analysis.alerts import Analysis, Overview
from ...analysis.evidence import Track
from ...analysis.findings import State
from ...branch import Branch
from ...series import Outcome, Series
from ...store.history import Key, Point, Tracks
from .. import wording

About = dict[tuple[Series, str], dict[str, Any]]  # by series and the name of a metric


def write(overview: Overview, benchmarks: Mapping[str, Any], folder: Path) -> None:
    project, index = overview.project, []
    for analysis in overview.analyses:
        branch = analysis.branch
        setups: dict[tuple[str, str], Tracks] = defaultdict(dict)
        for key, points in analysis.history.tracks.items():
            setups[key.machine, key.environment][key] = points
        for (machine, environment), tracks in setups.items():
            name = _digest(f"{machine} {environment}" + f" {branch.name}" * (analysis is not overview.analyses[0]))
            about = {(key.series, key.metric.name): _about(key, benchmarks) for key in tracks}
            judged = [track for key, track in analysis.tracks.items() if key[:2] == (machine, environment)]
            _write_script(
                folder, f"{name}/latest", project.extension.view_data(analysis.history.machines[machine], tracks)
            )
            _write_script(folder, f"{name}/series", _comparable(judged, about))
            for script, content in _charts(analysis, machine, tracks, about):
                _write_script(folder, f"{name}/{script}", content)
            cases = {chart: _digest(chart) for chart in sorted({key.series.chart for key in tracks})}
            first = min(tracks, key=lambda key: (not key.series.on_gpu, key.series.chart)).series
            setup = {"id": name, "machine": machine, "environment": environment, "branch": branch.name, "cases": cases}
            positions = _write_commits(branch, folder, name, tracks, judged)
            # The views open on the first setup: the GPU with the newest results, if there is one.
            order = (project.branches.index(branch), not first.on_gpu, -positions[-1])
            index.append((order, setup | {"positions": positions, "first": first.chart}))

    digits = max(12, project.conf.hash_length)
    site = {
        "command": project.extension.command,
        "commitUrl": project.commit_url,
        "compareUrl": project.compare_url,
        "evidence": evidence.CONSTANTS,
        "hashLength": project.conf.hash_length,
        "branches": {
            b.name: [[h[:digits], c.subject[:120], c.time] for h, c in b.log.items()] for b in project.branches
        },
        "setups": [setup for _, setup in sorted(index, key=lambda entry: entry[0])],
        "shapes": project.extension.describe_charts(project.root),
    }
    _write_script(folder, "index", site)
    _write_csv(overview, folder / "results.csv")


def _digest(text: str) -> str:
    """Names that users chose never become paths."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _write_script(folder: Path, name: str, content: Any) -> None:
    path = folder / "data" / f"{name}.js"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"loaded({json.dumps(name)},{json.dumps(content, separators=(',', ':'))})\n")


def _about(key: Key, benchmarks: Mapping[str, Any]) -> dict[str, Any]:
    """A tracked value has the unit that its benchmark names."""
    listed = benchmarks.get(key.series.metrics[key.metric].partition("(")[0], {})
    unit = key.metric.unit or listed.get("unit", "")
    return {"label": key.metric.label, "unit": "" if unit == "unit" else unit}


def _comparable(tracks: list[Track], about: About) -> dict[str, Any]:
    """For each series, the metrics that are judged, with what compare.js needs to know of their tracks as a whole."""
    found: dict[str, Any] = {}
    for track in tracks:
        series, metric = track.key.series, track.key.metric
        trials = {f"{old} {new}": [v.status, v.ratio, v.low, v.high] for (old, new), v in track.direct.items()}
        noise = {
            "deviation": track.deviation,
            "reach": track.reach,
            "spike": track.spike,
            "least": track.least_exact,
            "trials": trials,
        }
        described = about[series, metric.name] | noise | {"timed": metric.timed}
        found.setdefault(series.name, {"chart": series.chart, "metrics": {}})["metrics"][metric.name] = described
    return found


def _write_commits(branch: Branch, folder: Path, setup: str, stored: Tracks, judged: list[Track]) -> list[int]:
    """For each commit, its series' values, and their levels as `evidence.Level` has them."""
    commits: dict[int, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for key, points in stored.items():
        for point in points:
            commits[point.position][key.series.name][key.metric.name] = (
                point.outcome if point.value is None else point.value
            )
    for track in judged:
        name, field = track.key.series.name, f"{track.key.metric.name} level"
        for position, level in track.levels.items():
            commits[position][name][field] = level
    for position, content in commits.items():
        _write_script(folder, f"{setup}/{branch.commits[position][:12]}", content)
    return sorted(commits)


def _charts(analysis: Analysis, machine: str, tracks: Tracks, about: About) -> Iterator[tuple[str, Any]]:
    """Each chart's tracks, with marks where an alert lies or the versions or the benchmark changed."""
    by_chart: dict[str, Tracks] = defaultdict(dict)
    for key, points in tracks.items():
        by_chart[key.series.chart][key] = points
    steps = defaultdict(set)
    for f in (
        f for alert in analysis.alerts for f in alert.findings if f.state is not State.REFUTED and f.machine == machine
    ):
        text = f"{f.series.line} {wording.percent(f.ratio) or f.kind} {f.metric.quantity}, {f.state}"
        steps[f.series.chart].add((f.head, "step", text.strip()))
    changes = (change for change in analysis.setup_changes if change.machine == machine)
    versions = {(analysis.branch.positions[c.commit], "setup", wording.changes(c.versions)) for c in changes}

    for chart, own in by_chart.items():
        marks = steps[chart] | versions
        content: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, points in own.items():
            content[key.metric.name][key.series.line] = [[point.position, point.as_json()] for point in points]
            marks |= {
                (after.position, "setup", "the benchmark was edited")
                for before, after in pairwise(points)
                if before.version != after.version or (before.stamp and after.stamp and before.stamp != after.stamp)
            }
            marks |= {(p.position, "setup", f"disturbed: {p.detail}") for p in points if p.disturbed}
        ordered = sorted(own, key=lambda key: list(key.series.metrics).index(key.metric))
        metrics = {key.metric.name: about[key.series, key.metric.name] for key in ordered}
        yield _digest(chart), {"metrics": content, "about": metrics, "marks": sorted(marks)}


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
