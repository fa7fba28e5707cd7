"""What people decided about alerts, kept in a committed file."""

import tempfile
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

from filelock import FileLock

from .. import files
from ..repository import Repository
from . import quarantine

FORMAT = 1
FILE = "triage.json"


class Decision(StrEnum):
    ACCEPTED = "accepted"
    NOISE = "noise"
    WORKING = "working"
    OPEN = "open"  # takes a decision back


@dataclass(frozen=True)
class Entry:
    """Names the commits and series, not the alert, whose id changes when a bisect narrows it."""

    base: str
    head: str
    series: list[str]
    decision: Decision
    note: str
    date: str


def load(repository: Repository) -> list[Entry]:
    """Oldest first. A damaged file is set aside for the newest whole one in git, or accepted alerts would reopen."""
    path = repository.root / FILE
    if not path.exists():
        return []
    if (entries := _read(path)) is not None:
        return entries
    quarantine.set_aside(path)
    with tempfile.TemporaryDirectory() as folder:
        for commit in repository.git.rev_list("--max-count=20", "HEAD", "--", FILE).split():
            text = repository.git.show(f"{commit}:{FILE}", with_exceptions=False, strip_newline_in_stdout=False)
            (earlier := Path(folder, FILE)).write_text(text, encoding="utf-8", errors="replace")
            if (entries := _read(earlier)) is not None:
                files.write_text(path, text)
                return entries
    return []


def _read(path: Path) -> list[Entry] | None:
    try:
        listed = files.read(path, FORMAT)["decisions"]
        entries = [Entry(**entry | {"decision": Decision(entry["decision"])}) for entry in listed]
        whole = all(type(text) is str for e in entries for text in (e.base, e.head, e.note, e.date, *e.series))
    except files.NewerFormatError:
        raise
    except (KeyError, TypeError, ValueError):
        return None
    return entries if whole else None


def add(repository: Repository, entry: Entry) -> None:
    with FileLock(Path(repository.repo.git_dir, "convkit-triage.lock")):
        files.write(repository.root / FILE, FORMAT, {"decisions": list(map(asdict, [*load(repository), entry]))})
