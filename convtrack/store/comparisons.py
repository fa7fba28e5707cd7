"""Stored comparisons in turns, and the record of when each machine last ran.

The files are one line of JSON each. Their suffix is .jsonl because asv takes every .json for a result.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from .. import files
from ..analysis.verdicts import BROKEN, Verdict
from ..measure.check import Report
from ..repository import Repository
from . import disk, quarantine

FORMAT = 1
T = TypeVar("T")


def store(repository: Repository, report: Report) -> None:
    """Under a name of its own, so that machines never write to one file."""
    _store(repository, report, f"checks/{report.base[:8]}-{(report.head or '')[:8]}")


def store_upgrade(repository: Repository, report: Report) -> None:
    _store(repository, report, f"upgrades/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}")


def _store(repository: Repository, report: Report, start: str) -> None:
    if any(verdict.status in BROKEN for verdict in report.verdicts):
        disk.require_room()
    name = f"{start}-{report.machine}-{secrets.token_hex(3)}.jsonl"
    content: dict[str, Any] = asdict(report) | {"files": []}  # git has those
    content["verdicts"] = [verdict for verdict in content["verdicts"] if verdict["status"] != "not measured"]
    files.write(repository.results / name, FORMAT, content, indent=None)


def load(repository: Repository, warnings: list[str]) -> list[Report]:
    """The comparisons of two commits that are both in the history."""
    reports = _read_all(repository, "checks", _parse, warnings)
    return [report for report in reports if {report.base, report.head} <= repository.positions.keys()]


def load_upgrades(repository: Repository, warnings: list[str]) -> list[Report]:
    """The comparisons of two versions of torch, oldest first."""
    return _read_all(repository, "upgrades", _parse, warnings)


def _parse(content: dict[str, Any]) -> Report:
    verdicts = [Verdict(**verdict) for verdict in content.pop("verdicts")]
    return Report(**content, verdicts=verdicts)


def report_in(repository: Repository, machine: str) -> None:
    """A night without a new commit leaves no result, and must not look like a dead machine."""
    content = {"machine": machine, "time": round(time.time())}
    files.write(repository.results / "reports" / f"{machine}.jsonl", FORMAT, content, indent=None)


def last_reports(repository: Repository, warnings: list[str]) -> dict[str, float]:
    return dict(_read_all(repository, "reports", lambda c: (str(c["machine"]), float(c["time"])), warnings))


def _read_all(repository: Repository, folder: str, parse: Callable[[Any], T], warnings: list[str]) -> list[T]:
    found = []
    for path in sorted((repository.results / folder).glob("*.jsonl")):
        try:
            found.append(parse(files.read(path, FORMAT)))
        except files.NewerFormatError as error:
            warnings.append(str(error).replace(f"{repository.root}/", ""))
        except (KeyError, TypeError, ValueError):
            quarantine.set_aside(path)
    return found
