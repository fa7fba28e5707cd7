"""Checks for a full disk, which makes healthy cases fail. Such a failure must not be stored against the commit."""

import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

from ..errors import TrackError

_LEAST_FREE_BYTES = 100 * 10**6  # not 0, since a compiler that runs out of space removes what it wrote
_CACHE_VARIABLES = ("TMPDIR", "TRITON_CACHE_DIR", "TRITON_HOME", "CONVKIT_CACHE_DIR")


def require_room(env_dir: Path) -> None:
    """Raises if a folder that building or measuring writes to is nearly full."""
    moved = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    for folder in map(Path, (*moved, str(env_dir), tempfile.gettempdir(), platformdirs.user_cache_dir())):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if (free := shutil.disk_usage(existing).free) < _LEAST_FREE_BYTES:
            raise TrackError(
                f"the disk of {folder} has {free // 10**6} MB free, which may be why cases did not run: "
                "they are not stored, so make room and run again"
            )
