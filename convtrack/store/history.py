"""asv's stored results, read as tracks over the first-parent history."""

import ast
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from .. import files
from ..repository import Repository
from . import quarantine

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
    disturbed: bool = False  # the machine was busy or throttling, as `detail` says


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
    return "/".join(
        [
            benchmark.split(".")[-2].lower(),
            *(ast.literal_eval(param) if "\\" in param else param[1:-1] for param in params),
        ]
    )


def load(repository: Repository) -> History:
    """A damaged file is set aside, one from a newer release is named in the warnings, and the rest are used."""
    history = History()
    positions = repository.positions
    elsewhere = 0
    for path in sorted(repository.results.glob("*/*.json")):
        if path.name == "machine.json":
            continue
        try:
            data = quarantine.read_asv_file(path)
            if data["commit_hash"] in positions:
                _add(history, path, data, positions[data["commit_hash"]])
            else:
                elsewhere += 1
        except files.NewerFormatError as error:
            history.warnings.append(str(error).replace(f"{repository.root}/", ""))
        except (AttributeError, KeyError, IndexError, SyntaxError, TypeError, ValueError):
            quarantine.set_aside(path)
    if elsewhere:
        advice = repository.shallow_advice or "; after a rebase, measure the new commits"
        history.warnings.append(
            f"{elsewhere} results are of commits outside HEAD's first-parent history, and not used{advice}"
        )
    for points in history.tracks.values():
        points.sort(key=lambda point: point.position)
    history.runs.sort(key=lambda run: run.position)
    return history


def notes_of(path: Path, data: dict[str, Any]) -> dict[str, Any]:
    """What our plugin added to a result."""
    notes = dict(data.get(NOTES_KEY, {}))
    if notes.get("format", NOTES_FORMAT) > NOTES_FORMAT:
        raise files.NewerFormatError(
            f"{path} has format {notes['format']}, and this convkit reads up to {NOTES_FORMAT}: upgrade convkit"
        )
    return notes


def _add(history: History, path: Path, data: dict[str, Any], position: int) -> None:
    notes = notes_of(path, data)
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
    history.machines[machine] = dict(data["params"])
    history.runs.append(Run(machine, environment, position, started, versions, groups))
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
            disturbed = note.get("disturbed", "")
            yield name, Point(position, value, low, high, stamp, software, "", disturbed, bool(disturbed))
        elif value is None or note.get("status", "absent") != "absent":  # asv's null is a failure, and its NaN is n/a
            status, detail = note.get("status", "failed"), note.get("detail", "")
            yield name, Point(position, None, None, None, stamp, software, status, detail)


@cache
def _names(benchmark: str, params: tuple[tuple[str, ...], ...]) -> list[str]:
    return [series_name(benchmark, combination) for combination in product(*params)]
