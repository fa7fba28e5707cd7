"""Stored interleaved comparisons, and the record of when each machine last ran.

The files are one line of JSON each. Their suffix is .jsonl because asv takes every .json for a result.
"""

import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from .. import files
from ..errors import FormatError
from ..project import Project
from ..series import Series
from ..upgrade import Differences
from ..verdict import Status, Verdict
from . import disk

FORMAT = 3  # 1 has only times, and knows no environment or footprint; 2 has no bounds and no functions
T = TypeVar("T")


@dataclass(frozen=True)
class Report:
    """The verdicts of one comparison.

    `base` and `head` are commits, with None for the working tree. In a comparison of two environments they list
    versions instead, such as "torch 2.11.0".
    """

    base: str
    head: str | None
    machine: str
    threshold: float
    files: list[str]
    verdicts: list[Verdict]
    environment: str = ""
    versions: Differences = field(default_factory=dict)  # of the packages that differ between the two sides
    commit: str = ""  # at which two environments were compared, if the project's own benchmarks ran
    time: float = 0  # when it was stored

    @property
    def of_commits(self) -> bool:
        return " " not in self.base

    @property
    def on_gpu(self) -> bool:
        return any(v.series.on_gpu and v.status is not Status.NOT_MEASURED for v in self.verdicts)

    def as_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self, enc_hook=str))


class _LastRun(msgspec.Struct):
    machine: str
    time: float


def store(project: Project, report: Report) -> None:
    """Stores a report under a name of its own, so that machines never write to one file."""
    _store(project, report, f"checks/{report.base[:8]}-{(report.head or '')[:8]}")


def store_upgrade(project: Project, report: Report) -> None:
    _store(project, report, f"upgrades/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}")


def _store(project: Project, report: Report, start: str) -> None:
    if any(verdict.status.broken for verdict in report.verdicts):
        disk.require_room(project.env_dir)
    measured = [verdict for verdict in report.verdicts if verdict.status is not Status.NOT_MEASURED]
    content = replace(report, files=[], verdicts=measured, time=round(time.time())).as_json()  # git has the files
    content = {key: value for key, value in content.items() if value or key not in ("versions", "commit")}
    blank = msgspec.to_builtins(Verdict(Series("", {}), Status.NOT_MEASURED), enc_hook=str)
    content["verdicts"] = [{k: v for k, v in each.items() if v != blank[k]} for each in content["verdicts"]]
    files.write(project.results / f"{start}-{report.machine}-{secrets.token_hex(3)}.jsonl", FORMAT, content, None)


def load(project: Project, warnings: list[str]) -> list[Report]:
    """The comparisons of two commits."""
    return _read_all(project, "checks", Report, warnings)


def load_upgrades(project: Project, warnings: list[str]) -> list[Report]:
    """The comparisons of two versions of a dependency, oldest first."""
    return _read_all(project, "upgrades", Report, warnings)


def report_in(project: Project, machine: str) -> None:
    """Records that a nightly ran. A night without a new commit leaves no result, and would look like a dead machine."""
    content = {"machine": machine, "time": round(time.time())}
    files.write(project.results / "reports" / f"{machine}.jsonl", 1, content, indent=None)


def last_reports(project: Project, warnings: list[str]) -> dict[str, float]:
    return {run.machine: run.time for run in _read_all(project, "reports", _LastRun, warnings)}


def _read_all(project: Project, folder: str, kind: type[T], warnings: list[str]) -> list[T]:
    def series(_: type, name: object) -> Series:
        return project.extension.series_named(msgspec.convert(name, str))

    found = []
    for path in sorted((project.results / folder).glob("*.jsonl")):
        try:
            found.append(files.read(path, FORMAT, kind, series))
        except FormatError as error:
            warnings.append(project.relative(error))
    return found
