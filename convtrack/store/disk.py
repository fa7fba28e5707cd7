"""A full disk makes cases fail that are fine. Such a failure must not be stored as the commit's."""

import os
import shutil
import tempfile
from pathlib import Path

from .. import files
from ..repository import TrackError

_LEAST_FREE_BYTES = 100 * 10**6  # a compiler that ran out has removed what it wrote


def require_room() -> None:
    """In the folders that measuring writes to."""
    triton = os.environ.get("TRITON_CACHE_DIR") or Path(os.environ.get("TRITON_HOME") or Path.home(), ".triton")
    for folder in map(Path, (os.environ.get("TMPDIR") or tempfile.gettempdir(), triton, files.cache_folder())):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if (free := shutil.disk_usage(existing).free) < _LEAST_FREE_BYTES:
            raise TrackError(
                f"the disk of {folder} has {free // 10**6} MB free, which may be why cases did not run: "
                "they are not stored, so make room and run again"
            )
