"""asv's result files, and the notes that our plugin adds to them under one key, which asv ignores."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from .. import files
from ..errors import FormatError
from ..series import Outcome

NOTES_KEY = "convkit"
NOTES_FORMAT = 1
LISTING, MACHINE = "benchmarks.json", "machine.json"
ASV_FORMATS = {LISTING: 2, MACHINE: 1}
RESULT_FORMAT = 2
WHOLE_PACKAGE = "*"  # in place of a footprint's files


class Note(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    """What is known of one series at one commit, beyond its numbers."""

    stamp: str = ""  # points with different stamps were not measured alike
    status: Outcome = Outcome.OK
    detail: str = ""
    disturbed: str = ""
    footprint: str = ""
    dependencies: str = ""  # a key of `Notes.dependencies`


class Notes(msgspec.Struct):
    format: int = NOTES_FORMAT
    software: dict[str, str] = {}
    series: dict[str, Note] = {}
    skipped: dict[str, int] = {}  # how many cases were not started, by reason
    footprints: dict[str, list[str]] = {}  # the project's files that each one covers
    dependencies: dict[str, dict[str, str]] = {}  # each set of other packages that a series loaded, with their versions
    tree: str = ""  # the commit's tree, by which a result survives a rebase

    def not_run(self) -> Counter[str]:
        """How many series were not run, by reason."""
        skipped = (note.detail for note in self.series.values() if note.status in (Outcome.ABSENT, Outcome.UNSUPPORTED))
        return Counter(skipped) + Counter(self.skipped)


class Row(msgspec.Struct, gc=False):
    """One benchmark. Each list has an entry for every combination of its parameters."""

    result: list[Any] | None = None  # a track_ benchmark may return any JSON
    params: list[list[str]] | None = None
    version: str | None = None
    started_at: float | None = None
    stats_q_25: list[float | None] | None = None
    stats_q_75: list[float | None] | None = None

    def __post_init__(self) -> None:
        count = math.prod(map(len, self.params or ()))
        if any(column and len(column) != count for column in (self.result, self.stats_q_25, self.stats_q_75)):
            raise ValueError("its results do not match its parameters")


class _Envelope(msgspec.Struct):
    commit_hash: str
    env_name: str
    date: float
    python: str
    params: dict[str, Any]
    requirements: dict[str, str | None]
    result_columns: list[str]
    results: dict[str, list[Any]]
    notes: Notes = msgspec.field(name=NOTES_KEY, default_factory=Notes)


class Result:
    """One commit, measured in one environment on one machine. Raises FormatError for a file that cannot be used."""

    def __init__(self, path: Path) -> None:
        content = _load(path)
        if isinstance(notes := content.get(NOTES_KEY), dict):
            files.require_format(path, notes.get("format", NOTES_FORMAT), NOTES_FORMAT)
        found = files.validated(path, content, _Envelope)
        self.commit, self.environment, self.notes = found.commit_hash, found.env_name, found.notes
        self.date = found.date / 1000
        self.versions = {"python": found.python} | {name: text or "" for name, text in found.requirements.items()}
        self.machine = {key: value for key, value in found.params.items() if key not in self.versions}
        rows = {name: dict(zip(found.result_columns, row, strict=False)) for name, row in found.results.items()}
        self.rows = files.validated(path, rows, dict[str, Row])


class Listed(msgspec.Struct):
    """A benchmark in benchmarks.json."""

    name: str
    params: list[list[str]]
    unit: str = ""
    higher_is_better: bool | None = None


class _Machine(msgspec.Struct):
    machine: str


def paths(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*/*.json")) if path.name != MACHINE]


def read_listing(path: Path) -> dict[str, Listed]:
    listed = {name: entry for name, entry in _load(path).items() if name != "version"}
    return files.validated(path, listed, dict[str, Listed])


def read_machine(path: Path) -> str:
    return files.validated(path, _load(path), _Machine).machine


def _load(path: Path) -> dict[str, Any]:
    content, known = files.load(path), ASV_FORMATS.get(path.name, RESULT_FORMAT)
    files.require_format(path, content.get("version"), known)
    if content["version"] < known:
        raise FormatError(f"{path} has asv's old format {content['version']}: run `asv update`")
    return content


def is_absent(value: object) -> bool:
    """Whether a value is n/a, which asv stores as NaN. Its None is a failure."""
    return isinstance(value, float) and math.isnan(value)


def outcome_of(value: object, note: Note) -> Outcome:
    if value is None:
        return note.status if note.status.broken else Outcome.FAILED
    if is_absent(value):
        return Outcome.UNSUPPORTED if note.status is Outcome.UNSUPPORTED else Outcome.ABSENT
    return Outcome.OK
