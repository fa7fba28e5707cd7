"""What people decided about alerts, kept in a committed file."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from .. import files
from .repository import Repository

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
    """Oldest first. A damaged file raises: going on without it would reopen accepted alerts."""
    path = repository.root / FILE
    if not path.exists():
        return []
    content = files.read(path, FORMAT)
    try:
        return [Entry(**entry | {"decision": Decision(entry["decision"])}) for entry in content["decisions"]]
    except (KeyError, TypeError, ValueError) as error:
        raise files.FormatError(f"{path} is damaged: {error!r}") from None


def add(repository: Repository, entry: Entry) -> None:
    files.write(repository.root / FILE, FORMAT, {"decisions": list(map(asdict, [*load(repository), entry]))})
