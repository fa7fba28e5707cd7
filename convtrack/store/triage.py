"""What people decided about alerts, kept in a committed file beside asv.conf.json."""

import datetime
import math
import re
import secrets
import shutil
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import msgspec
from filelock import FileLock

from .. import files
from ..branch import Branch
from ..errors import DamagedError
from ..project import Project
from ..verdict import Status, Verdict
from .comparisons import Report

FORMAT = 3  # 1 has no `sizes` and no `improvement`; 2 has no `id` and no "noisy"
_GROWTH, _SLACK = 1.5, 0.02  # a decision covers a change up to this many times its size, and this much more


class Decision(StrEnum):
    ACCEPTED = "accepted"
    NOISE = "noise"
    WORKING = "working"
    NOISY = "noisy"  # about series, not an alert: no comparison can bound them
    OPEN = "open"  # takes a decision back


@dataclass(frozen=True)
class Entry:
    """One decision. It names commits and series, since an alert's id changes when a bisection narrows it.

    A decision about a release has versions in place of commits, such as dep==1.0. A decision with neither is about the
    series themselves, and `series` then holds patterns.
    """

    base: str
    head: str
    series: list[str]
    decision: Decision
    note: str = ""
    date: str = ""
    # By series: each quantity with the ratio that was decided on, how it broke, or None for a change without a ratio.
    sizes: dict[str, list[tuple[str, float | Status | None]]] = field(default_factory=dict)
    improvement: bool = False
    id: str = ""  # of an entry that `check --accept` wrote. Its `head` is empty, and is the commit that brings it in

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
    """Reads the decisions, oldest first.

    People edit this file, so a damaged one stops the command: guessing would reopen alerts.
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
        return commit if re.fullmatch(r"([0-9a-f]{40,})?", commit) else project.repository.find(commit) or commit

    return [replace(entry, base=whole(entry.base), head=whole(entry.head)) for entry in entries]


def add(project: Project, entry: Entry) -> None:
    """Appends a decision, and keeps whatever else people wrote in the file."""
    with FileLock(Path(project.repository.repo.git_dir, "convtrack-triage.lock")):
        load(project)
        for draft in project.triage.parent.glob(f"{files.DRAFTS}*"):  # of a command that was killed
            shutil.rmtree(draft, ignore_errors=True)
        content = files.load(project.triage) if project.triage.exists() else {"decisions": []}
        content["decisions"].append(asdict(entry))
        content.pop("format", None)
        files.write(project.triage, FORMAT, content)


def today() -> str:
    return datetime.date.today().isoformat()


def accept(project: Project, report: Report, note: str) -> bool:
    """Records that the change in the working tree accepts its slowdowns. Returns whether there were any."""
    sizes: dict[str, list[tuple[str, float | Status | None]]] = {}
    for verdict in applied(project, report).verdicts:
        if verdict.status is Status.SLOWER and not verdict.excused:
            sizes.setdefault(verdict.series.name, []).append((verdict.metric, verdict.ratio))
    if sizes:
        add(
            project,
            Entry(report.base, "", list(sizes), Decision.ACCEPTED, note, today(), sizes, id=secrets.token_hex(6)),
        )
    return bool(sizes)


def applied(project: Project, report: Report) -> Report:
    """Returns the report with excuses for the slowdowns that the change accepts, and for series marked noisy."""
    entries, path = load(project), _path(project)
    path = path if report.of_commits else None
    before = project.repository.read(report.base, path) if path else b""
    after = project.repository.read(report.head, path) if path and report.head else None
    brought = [
        e
        for e in entries
        if e.id and report.of_commits and e.id.encode() not in before and (after is None or e.id.encode() in after)
    ]

    def excuse(v: Verdict) -> str:
        if v.status is Status.UNDECIDED and v.pairs:
            about = [e for e in entries if not e.base and any(map(v.series.matches, e.series))]
            about = about[-1:] if about and about[-1].decision is Decision.NOISY else []
        else:
            about = [e for e in brought if v.bad and e.covers(v.series.name, v.metric, v.status, v.ratio)]
        return f"{about[-1].decision}: {about[-1].note}".removesuffix(": ") if about else ""

    return replace(report, verdicts=[replace(verdict, excused=excuse(verdict)) for verdict in report.verdicts])


def on_branch(project: Project, branch: Branch) -> list[Entry]:
    """Returns the decisions about alerts. One from `check --accept` applies to the commits that brought it here."""
    found, path = [], _path(project)
    for entry in load(project):
        if entry.head:
            found.append(entry)
        elif entry.id and path:
            search = ("--first-parent", "--reverse", "--no-patch", "--format=%H %P", f"-S{entry.id}")
            log = project.repository.git.log(*search, branch.head, "--", path)
            if log:
                head, *parents = log.partition("\n")[0].split()
                alone = len(parents) > 1 or branch.locate(entry.base) is None  # or else earlier commits came with it
                found.append(replace(entry, base=parents[0] if alone and parents else entry.base, head=head))
    return found


def _path(project: Project) -> str | None:
    """Returns the path of triage.json within the measured repository, or None if it lies outside."""
    root = project.repository.root
    return project.triage.relative_to(root).as_posix() if project.triage.is_relative_to(root) else None
