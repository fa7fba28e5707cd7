"""Stored comparisons in turns, and the record of when each machine last ran.

The files are one line of JSON each. Their suffix is .jsonl because asv takes every .json for a result.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from .. import files
from .check import Report
from .repository import Repository
from .verdicts import Verdict

FORMAT = 1
T = TypeVar("T")


def store(repository: Repository, report: Report) -> None:
    """Under a name of its own, so that machines never write to one file."""
    name = f"{report.base[:8]}-{(report.head or '')[:8]}-{report.machine}-{secrets.token_hex(3)}.jsonl"
    content: dict[str, Any] = asdict(report) | {"files": []}  # git has those
    content["verdicts"] = [verdict for verdict in content["verdicts"] if verdict["status"] != "not measured"]
    files.write(repository.results / "checks" / name, FORMAT, content, indent=None)


def load(repository: Repository, warnings: list[str]) -> list[Report]:
    """The comparisons of two commits that are both in the history."""

    def parse(content: dict[str, Any]) -> Report:
        verdicts = [Verdict(**verdict) for verdict in content.pop("verdicts")]
        return Report(**content, verdicts=verdicts)

    reports = _read_all(repository, "checks", parse, warnings)
    return [report for report in reports if {report.base, report.head} <= repository.positions.keys()]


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
        except (KeyError, TypeError, ValueError) as error:
            cause = str(error).removeprefix(f"{path} ")
            warnings.append(f"{path.relative_to(repository.root)} cannot be read: {cause}")
    return found
