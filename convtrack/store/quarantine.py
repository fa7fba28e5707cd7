"""Handles damaged files. A command that writes renames them, and one that reads only warns. None deletes them."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .. import files, locks
from ..errors import DamagedError, FormatError
from . import results

_DRAFT_SECONDS = 10  # no file takes longer to write


def set_aside(path: Path) -> None:
    """Renames a damaged file, without overwriting an earlier one."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".damaged")
    os.close(handle)
    path.replace(name)


def warnings(*folders: Path) -> list[str]:
    """A line for each file that is set aside in one of `folders`, until somebody removes it."""
    found = sorted({path for folder in folders for path in folder.glob("*.damaged")})
    return [f"{str(path).rsplit('.', 2)[0]} was damaged, and is set aside as {path.name}" for path in found]


def repair(folder: Path) -> None:
    """Rebuilds the files without which asv would stop or skip a machine, and removes the drafts that a kill left."""
    for path, text in _replacements(folder):
        if path.exists():
            set_aside(path)
        files.write_text(path, text)
    for draft in (*folder.glob(f"{files.DRAFTS}*"), *folder.glob(f"*/{files.DRAFTS}*")):
        with contextlib.suppress(FileNotFoundError):
            if draft.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                shutil.rmtree(draft)


@contextlib.contextmanager
def readable(folder: Path, warn: Callable[[str], None]) -> Iterator[Path]:
    """Yields a results folder that asv can read: this one, or a temporary view of it with the damage repaired."""
    if not (replacements := list(_replacements(folder))):
        yield folder
        return
    with locks.scratch() as view:
        for path in (*folder.glob("*.json"), *folder.glob("*/*.json")):
            (link := view / path.relative_to(folder)).parent.mkdir(exist_ok=True)
            link.symlink_to(path)
        for path, text in replacements:
            if path.exists():
                warn(f"{path} is damaged; the next `asv run` replaces it")
            files.write_text(view / path.relative_to(folder), text)
        yield view


def _replacements(folder: Path) -> Iterator[tuple[Path, str]]:
    if not _is_whole(path := folder / results.LISTING, results.read_listing):
        yield path, json.dumps({"version": results.ASV_FORMATS[path.name]})  # the next run fills it
    for machine in {path.parent for path in folder.glob("*/*.json")}:
        if not _is_whole(path := machine / results.MACHINE, results.read_machine):
            described = _hardware(machine) | {"machine": machine.name, "version": results.ASV_FORMATS[path.name]}
            yield path, json.dumps(described, indent=4, sort_keys=True)


def _is_whole(path: Path, read: Callable[[Path], object]) -> bool:
    try:
        read(path)
    except (FileNotFoundError, DamagedError):
        return False
    return True


def _hardware(folder: Path) -> dict[str, Any]:
    """The machine's fields, from any of its results: each repeats them."""
    for path in folder.glob("*-*.json"):
        with contextlib.suppress(FormatError):
            return results.Result(path).machine
    return {}
