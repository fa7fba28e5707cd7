"""asv's stored results, read as tracks over the first-parent history."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from .repository import Repository

NOTES_KEY = "convkit"
NOTES_FORMAT = 1

METRICS = {
    "time_conv": "time",
    "track_ratio": "ratio",
    "track_peak_memory": "peak memory",
    "track_registers": "registers",
    "track_spills": "spills",
    "track_shared_memory": "shared memory",
}


class Point(NamedTuple):
    """One measurement. Without a value, `status` says why: "failed", "wrong" or "unsupported"."""

    position: int  # of the commit in `Repository.commits`
    value: float | None
    low: float | None  # quartiles of the samples
    high: float | None
    stamp: str
    software: str
    status: str = ""
    detail: str = ""


class Key(NamedTuple):
    machine: str
    environment: str
    series: str
    metric: str


@dataclass(frozen=True)
class Run:
    """One result file."""

    machine: str
    environment: str
    position: int
    started: float
    versions: dict[str, str]
    groups: frozenset[str]  # those of which something was measured


@dataclass
class History:
    tracks: dict[Key, list[Point]] = field(default_factory=lambda: defaultdict(list))
    runs: list[Run] = field(default_factory=list)
    machines: dict[str, dict[str, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def series_name(benchmark: str, params: Iterable[str]) -> str:
    """From "conv.Cpu.time_conv" and asv's quoted parameters to "cpu/case/backend"."""
    return "/".join([benchmark.split(".")[-2].lower(), *(param[1:-1] for param in params)])


def load(repository: Repository) -> History:
    """A file that cannot be read is named in the warnings, and the rest are used."""
    history = History()
    positions = repository.positions
    elsewhere = 0
    for path in sorted(repository.results.glob("*/*.json")):
        if path.name == "machine.json":
            continue
        try:
            data = json.loads(path.read_bytes())
            if data["commit_hash"] in positions:
                _add(history, path, data, positions[data["commit_hash"]])
            else:
                elsewhere += 1
        except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
            history.warnings.append(f"{path.relative_to(repository.root)} cannot be read: {error!r}")
    if elsewhere:
        history.warnings.append(f"{elsewhere} results are of commits outside HEAD's first-parent history, and not used")
    for points in history.tracks.values():
        points.sort(key=lambda point: point.position)
    history.runs.sort(key=lambda run: run.position)
    return history


def _add(history: History, path: Path, data: dict[str, Any], position: int) -> None:
    notes = data.get(NOTES_KEY, {})
    if notes.get("format", NOTES_FORMAT) > NOTES_FORMAT:
        raise ValueError(f"it has format {notes['format']}: upgrade convkit")
    machine, environment = path.parent.name, data["env_name"]
    software = ", ".join(f"{name} {version}" for name, version in sorted(notes.get("software", {}).items()))
    found, started = [], 0.0
    for benchmark, row in data["results"].items():
        columns = dict(zip(data["result_columns"], row, strict=False))
        if metric := METRICS.get(benchmark.rpartition(".")[2]):
            started = max(started, (columns.get("started_at") or 0) / 1000)
            points = _points(benchmark, columns, notes.get("series", {}), position, software)
            found += [(Key(machine, environment, name, metric), point) for name, point in points]
    versions = {"python": data["python"], **data["requirements"], **notes.get("software", {})}
    groups = frozenset(key.series.partition("/")[0] for key, _ in found)
    history.runs.append(Run(machine, environment, position, started, versions, groups))
    history.machines[machine] = data["params"]
    for key, point in found:
        history.tracks[key].append(point)


def _points(
    benchmark: str, columns: dict[str, Any], notes: dict[str, Any], position: int, software: str
) -> Iterator[tuple[str, Point]]:
    names = _names(benchmark, tuple(map(tuple, columns["params"])))
    values, lows, highs = (columns.get(key) or [None] * len(names) for key in ("result", "stats_q_25", "stats_q_75"))
    for name, value, low, high in zip(names, values, lows, highs, strict=True):
        note = notes.get(name, {})
        stamp = sys.intern(note.get("stamp", ""))
        if value is not None and not math.isnan(value):
            yield name, Point(position, value, low, high, stamp, software)
        elif value is None or "status" in note:  # asv's null is a failure, and its NaN is n/a
            yield (
                name,
                Point(
                    position, None, None, None, stamp, software, note.get("status", "failed"), note.get("detail", "")
                ),
            )


@cache
def _names(benchmark: str, params: tuple[tuple[str, ...], ...]) -> list[str]:
    return [series_name(benchmark, combination) for combination in product(*params)]
