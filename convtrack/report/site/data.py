"""The site's data: one script for each commit and each case, so that a page loads only what it shows."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from ...analysis.alerts import Status
from ...analysis.changes import noise
from ...analysis.findings import REFUTED
from ...conv import roofline
from ...conv.series import Series, tracked
from ...repository import Repository
from ...store.history import Key, Point
from .. import wording

Tracks = dict[Key, list[Point]]


def write(repository: Repository, status: Status, folder: Path) -> None:
    setups: dict[tuple[str, str], Tracks] = defaultdict(dict)
    for key, points in status.history.tracks.items():
        setups[key.machine, key.environment][key] = points
    index: list[dict[str, Any]] = []
    for (machine, environment), tracks in setups.items():
        name = _digest(f"{machine} {environment}")
        _write_script(folder, f"{name}/latest", _latest(tracks))
        for script, content in _cases(status, machine, tracks):
            _write_script(folder, f"{name}/{script}", content)
        positions = _write_commits(repository, folder, name, tracks)
        peaks = roofline.peaks(status.history.machines[machine].get("gpu", ""))
        cases = {case: _digest(case) for case in sorted({_split(key.series)[0] for key in tracks})}
        setup = {"id": name, "machine": machine, "environment": environment, "peaks": peaks}
        index.append(setup | {"positions": positions, "cases": cases})

    # The views open on the first: the GPU with the newest results, if there is one.
    index.sort(key=lambda setup: (not any(c.startswith("gpu/") for c in setup["cases"]), -setup["positions"][-1]))
    commits = [[commit[:12], entry.subject[:120], entry.time] for commit, entry in repository.log.items()]
    shapes = {f"{s.group}/{s.case}": _shape(s) for s in tracked().values() if not s.model}
    _write_script(folder, "index", {"url": repository.web_url, "commits": commits, "setups": index, "shapes": shapes})
    _write_csv(repository, status.history.tracks, folder / "results.csv")


def _shape(s: Series) -> dict[str, Any]:
    passes = 3 if s.group == "backward" else 1  # each gradient is as much work again
    return {"words": wording.shape(s.problem), "flops": passes * s.problem.flops, "bytes": passes * s.problem.bytes}


def _digest(text: str) -> str:
    """Names that users chose never become paths."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _split(series: str) -> tuple[str, str]:
    """The case and the backend. A kernel family has no backend."""
    case, _, backend = series.rpartition("/")
    return (series, "sm_90") if case == "kernels" else (case, backend)


def _cell(point: Point) -> Any:
    return point.status if point.value is None else [point.value, point.low, point.high]


def _write_script(folder: Path, name: str, content: Any) -> None:
    path = folder / "data" / f"{name}.js"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"loaded({json.dumps(name)},{json.dumps(content, separators=(',', ':'))})\n")


def _write_commits(repository: Repository, folder: Path, setup: str, tracks: Tracks) -> list[int]:
    by_position: dict[int, list[tuple[Key, Point]]] = defaultdict(list)
    for key, points in tracks.items():
        for point in points:
            by_position[point.position].append((key, point))
    setups: dict[tuple[str, str], int] = {}
    for position, found in by_position.items():
        content: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, point in found:
            content[key.series][key.metric] = point.status or point.value
            content[key.series]["setup"] = setups.setdefault((point.stamp, point.software), len(setups))
        _write_script(folder, f"{setup}/{repository.commits[position][:12]}", content)
    return sorted(by_position)


def _latest(tracks: Tracks) -> dict[str, Any]:
    """The newest value and the noise of each series, and each backend's mean speed-up over the history."""
    cases: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    ratios: dict[str, dict[str, dict[int, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    noises = {}
    for key, points in tracks.items():
        case, backend = _split(key.series)
        cases[case][backend][key.metric] = _cell(points[-1])
        if key.metric == "ratio":
            valued = [(point.position, point.value) for point in points if point.value]
            noises[key.series] = round(noise(np.log([value for _, value in valued])), 4)
            for position, value in valued:
                ratios[case.partition("/")[0]][backend][position].append(value)

    def means(by_position: dict[int, list[float]]) -> list[list[float]]:
        """Of the commits at which most cases ran: a few alone would jump."""
        most = max(map(len, by_position.values()))
        return [[p, round(1 / geometric_mean(v), 4)] for p, v in sorted(by_position.items()) if len(v) >= 0.8 * most]

    trend = {group: {backend: means(values) for backend, values in each.items()} for group, each in ratios.items()}
    return {"cases": cases, "means": trend, "noise": noises}


def _cases(status: Status, machine: str, tracks: Tracks) -> Iterator[tuple[str, Any]]:
    """Each case's tracks, with marks where an alert lies or the versions or the ruler changed."""
    by_case: dict[str, Tracks] = defaultdict(dict)
    for key, points in tracks.items():
        by_case[_split(key.series)[0]][key] = points
    steps = defaultdict(set)
    for finding in (finding for alert in status.alerts for finding in alert.findings if finding.state != REFUTED):
        case, backend = _split(finding.series)
        change = wording.percent(finding.ratio) or finding.kind
        steps[case].add(
            (finding.head, "step", f"{backend} {change} {'time' if finding.timed else finding.metric}, {finding.state}")
        )
    versions = {
        (c.position, "setup", wording.changes(c.versions)) for c in status.setup_changes if c.machine == machine
    }

    for case, own in by_case.items():
        marks = steps[case] | versions
        content: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, points in own.items():
            content[key.metric][_split(key.series)[1]] = [[point.position, _cell(point)] for point in points]
            marks |= {
                (after.position, "setup", "the timer or the shape was edited")
                for before, after in pairwise(points)
                if before.stamp and after.stamp and before.stamp != after.stamp
            }
            marks |= {(p.position, "setup", f"disturbed: {p.detail}") for p in points if p.disturbed}
        yield _digest(case), {"metrics": content, "marks": sorted(marks)}


def _write_csv(repository: Repository, tracks: Tracks, path: Path) -> None:
    hashes = [commit[:12] for commit in repository.commits]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["machine", "environment", "series", "metric", "commit", "value", "q25", "q75", "status"])
        for key, points in tracks.items():
            names = list(map(wording.csv_cell, key))
            writer.writerows(
                [*names, hashes[p.position], p.value, p.low, p.high, p.status or "disturbed" * p.disturbed]
                for p in points
            )
