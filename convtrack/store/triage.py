"""What people decided about alerts, kept in a committed file beside asv.conf.json."""

import math
import re
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import msgspec
from filelock import FileLock

from .. import files
from ..errors import DamagedError
from ..project import Project
from .comparisons import Status

FORMAT = 2  # 1 has no `sizes` and no `improvement`
_GROWTH, _SLACK = 1.5, 0.02  # a decision covers a change up to this many times its size, and this much more


class Decision(StrEnum):
    ACCEPTED = "accepted"
    NOISE = "noise"
    WORKING = "working"
    OPEN = "open"  # takes a decision back


@dataclass(frozen=True)
class Entry:
    """One decision. Names the commits and series, not the alert, whose id changes when a bisect narrows it."""

    base: str
    head: str
    series: list[str]
    decision: Decision
    note: str = ""
    date: str = ""
    # By series: each quantity with the ratio that was decided on, how it broke, or None for a change without a ratio.
    sizes: dict[str, list[tuple[str, float | Status | None]]] = field(default_factory=dict)
    improvement: bool = False

    def covers(self, series: str, quantity: str, kind: Status, ratio: float | None) -> bool:
        """Whether the decision covers this change. Without sizes, it covers whatever happened to its series."""
        if series not in self.series or series not in self.sizes:
            return series in self.series
        sizes = [size for decided, size in self.sizes[series] if decided == quantity]
        if self.improvement:
            return bool(sizes)
        if kind.broken:
            return kind in sizes
        limits = (size**_GROWTH + _SLACK if size else math.inf for size in sizes if not isinstance(size, Status))
        return any((ratio or math.inf) <= limit for limit in limits)


class _File(msgspec.Struct):
    decisions: list[Entry]


def load(project: Project) -> list[Entry]:
    """Reads the decisions.

    Oldest first. People edit this file, so a damaged one stops the command: guessing would reopen alerts.
    """
    if not project.triage.exists():
        return []
    try:
        entries = files.read(project.triage, FORMAT, _File).decisions
    except DamagedError:
        for number, line in enumerate(project.triage.read_bytes().splitlines(), 1):
            if re.match(rb"<{7}|>{7}|={7}", line):
                raise DamagedError(f"{project.triage}, line {number}: resolve this merge conflict") from None
        raise

    def whole(commit: str) -> str:
        return commit if re.fullmatch(r"[0-9a-f]{40,}", commit) else project.repository.find(commit) or commit

    return [replace(entry, base=whole(entry.base), head=whole(entry.head)) for entry in entries]


def add(project: Project, entry: Entry) -> None:
    """Appends a decision, and keeps whatever else people wrote in the file."""
    with FileLock(Path(project.repository.repo.git_dir, "convtrack-triage.lock")):
        load(project)
        content = files.load(project.triage) if project.triage.exists() else {"decisions": []}
        content["decisions"].append(asdict(entry))
        content.pop("format", None)
        files.write(project.triage, FORMAT, content)
