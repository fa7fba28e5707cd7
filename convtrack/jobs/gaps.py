"""What results/ lacks. It is the only state, so a nightly or a backfill that is started again carries on."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from .. import files
from ..machine import Kind
from ..measure import check
from ..repository import Repository
from ..store import quarantine
from ..store.history import notes_of
from . import running


class Gap(NamedTuple):
    arguments: tuple[str, ...]  # make `asv run` measure just what is missing
    earlier: Path | None  # the result that has the rest


class Gaps:
    """Of the series that match `pattern`, as results/ was when this was made."""

    def __init__(self, repository: Repository, pattern: str | None) -> None:
        self._pattern, self._series = pattern, check.select(pattern)
        self._stored: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in repository.results.glob("*/*-*.json"):
            self._stored[path.parent.name, path.name.partition("-")[0]].append(path)

    def at(self, kind: Kind, commit: str) -> Gap | None:
        """The series without an outcome on this kind of machine, and those whose measurement was disturbed."""
        lacking = [s.name for s in self._series if s.device == "cpu" or kind.has_gpu]
        earlier, notes = self._earlier(kind, commit)
        lacking = [name for name in lacking if name not in notes or "disturbed" in notes[name]]
        if not self._pattern and not any(name.startswith("kernels/") for name in notes):
            lacking.append("kernels/")
        if not lacking:
            return None
        return Gap(tuple(running.selecting(lacking)) if earlier or self._pattern else (), earlier)

    def _earlier(self, kind: Kind, commit: str) -> tuple[Path | None, dict[str, dict[str, str]]]:
        for path in self._stored.get((kind.machine, commit[:8]), []):
            try:
                data = quarantine.read_asv_file(path)
                versions = {**data["requirements"], "python": data["python"]}
                if data["commit_hash"] == commit and versions == dict(kind.versions):
                    return path, {name: dict(note) for name, note in notes_of(path, data).get("series", {}).items()}
            except files.NewerFormatError:
                raise
            except FileNotFoundError:
                continue
            except (AttributeError, KeyError, TypeError, ValueError):
                quarantine.set_aside(path)
        return None, {}
