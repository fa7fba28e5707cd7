"""Locks and temporary folders. Whatever a killed command leaves behind, the next command clears away."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from .errors import TrackError

_SCRATCH = ".convtrack-scratch-"


@cache
def hold(path: Path, holder: str) -> object:
    """Takes a lock until this process ends. `holder` names the kind of command, for the error if it is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise TrackError(f"another {holder} is measuring in this checkout: wait for it to end") from None


def open_device(name: str) -> int:
    """Opens the host's lock file for a device. Reading is enough, so that several users can share it."""
    path = Path(tempfile.gettempdir(), f"convkit-device-{name}.lock")
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)


@contextmanager
def gpu_turn(alone: bool, stopped: Callable[[], bool]) -> Iterator[None]:
    """Holds this host's GPU lock, exclusively if `alone` and otherwise shared. The wait ends early once `stopped`."""
    descriptor = open_device("turn-" + quote(os.environ.get("CUDA_VISIBLE_DEVICES", "")[:80], safe=""))
    try:
        while not stopped():
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """Makes a temporary folder that is locked while in use, and removes any unlocked ones that earlier runs left."""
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
