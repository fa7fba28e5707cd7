"""The site's data: one script for each commit and each chart, so that a page loads only what it shows."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...analysis import findings
from ...analysis.alerts import Analysis, Overview
from ...analysis.findings import State
from ...repository import Branch
from ...series import Outcome
from ...store.history import Key, Point, Tracks
from .. import wording


def write(overview: Overview, benchmarks: Mapping[str, Any], folder: Path) -> None:
    project, index = overview.project, []
    for analysis in overview.analyses:
        branch = analysis.branch
        setups: dict[tuple[str, str], Tracks] = defaultdict(dict)
        for key, points in analysis.history.tracks.items():
            setups[key.machine, key.environment][key] = points
        for (machine, environment), tracks in setups.items():
            name = _digest(f"{machine} {environment}" + f" {branch.name}" * (analysis is not overview.analyses[0]))
            about = {key: _about(key, benchmarks) for key in tracks}
            _write_script(
                folder, f"{name}/latest", project.extension.view_data(analysis.history.machines[machine], tracks)
            )
            _write_script(folder, f"{name}/series", _judged(tracks, about))
            for script, content in _charts(analysis, machine, tracks, about):
                _write_script(folder, f"{name}/{script}", content)
            cases = {chart: _digest(chart) for chart in sorted({key.series.chart for key in tracks})}
            first = min(tracks, key=lambda key: (not key.series.on_gpu, key.series.chart)).series
            setup = {"id": name, "machine": machine, "environment": environment, "branch": branch.name, "cases": cases}
            positions = _write_commits(branch, folder, name, tracks)
            # The views open on the first setup: the GPU with the newest results, if there is one.
            order = (project.branches.index(branch), not first.on_gpu, -positions[-1])
            index.append((order, setup | {"positions": positions, "first": first.chart}))

    digits = max(12, project.conf.hash_length)
    site = {
        "command": project.extension.command,
        "commitUrl": project.commit_url,
        "compareUrl": project.compare_url,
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


def _judged(tracks: Tracks, about: dict[Key, dict[str, Any]]) -> dict[str, Any]:
    """For each series, the metrics that can be compared, with what a change must exceed."""
    found: dict[str, Any] = {}
    for key, points in tracks.items():
        metrics = found.setdefault(key.series.name, {"chart": key.series.chart, "metrics": {}})["metrics"]
        if key.metric.judged:
            limits = {"threshold": key.metric.threshold, "noise": round(findings.deviation(key.metric, points), 4)}
            metrics[key.metric.name] = about[key] | limits | {"timed": key.metric.timed}
    return found


def _write_commits(branch: Branch, folder: Path, setup: str, tracks: Tracks) -> list[int]:
    by_position: dict[int, list[tuple[Key, Point]]] = defaultdict(list)
    for key, points in tracks.items():
        for point in points:
            by_position[point.position].append((key, point))
    setups: dict[object, int] = {}
    for position, found in by_position.items():
        content: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, point in found:
            numbers = content[key.series.name]
            numbers[key.metric.name] = point.outcome if point.value is None else point.value
            numbers["setup"] = setups.setdefault(point.setup, len(setups))
        _write_script(folder, f"{setup}/{branch.commits[position][:12]}", content)
    return sorted(by_position)


def _charts(
    analysis: Analysis, machine: str, tracks: Tracks, about: dict[Key, dict[str, Any]]
) -> Iterator[tuple[str, Any]]:
    """Each chart's tracks, with marks where an alert lies or the versions or the benchmark changed."""
    by_chart: dict[str, Tracks] = defaultdict(dict)
    for key, points in tracks.items():
        by_chart[key.series.chart][key] = points
    steps = defaultdict(set)
    for f in (f for alert in analysis.alerts for f in alert.findings if f.state is not State.REFUTED):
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
        metrics = {key.metric.name: about[key] for key in ordered}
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
