"""Locks and temporary folders that a killed command leaves nothing of, once the next one has run."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import TrackError

_SCRATCH = ".convtrack-scratch-"


@cache
def hold(path: Path, holder: str) -> object:
    """Takes a lock until this process ends. `holder` says who else would have it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise TrackError(f"another {holder} is measuring in this checkout: wait for it to end") from None


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder, locked while it is in use. Those beside it that nobody has locked are removed."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    for earlier in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError), _locked(earlier):
            shutil.rmtree(earlier, ignore_errors=True)
    new = Path(tempfile.mkdtemp(dir=parent))
    with _locked(new):  # before it has the name that others look for
        folder = new.rename(parent / f"{_SCRATCH}{new.name}")
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
