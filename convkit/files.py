"""Our own JSON files: written whole or not at all, and marked with a format version."""

import hashlib
import json
import os
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs


class FormatError(ValueError):
    """A stored file cannot be read. The message names it."""


class NewerFormatError(FormatError):
    """A stored file comes from a later release."""


def cache_folder() -> Path:
    return Path(os.environ.get("CONVKIT_CACHE_DIR") or platformdirs.user_cache_dir("convkit"))


@cache
def source_hash(package: ModuleType) -> str:
    """A hash of the package's code, for the keys of caches that hold what that code made."""
    paths = sorted(Path(package.__path__[0]).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces a file atomically: a reader, or a crash, sees the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def write(path: Path, version: int, content: dict[str, Any], indent: int | None = 1) -> None:
    write_text(path, json.dumps({"format": version, **content}, indent=indent, ensure_ascii=False) + "\n")


def read(path: Path, version: int) -> dict[str, Any]:
    """Returns the content of a file whose format is `version` or older. Raises `FormatError` for any other file."""
    try:
        content = json.loads(path.read_bytes())
        found = int(content.pop("format"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is damaged: {error!r}") from None
    if found > version:
        raise NewerFormatError(f"{path} has format {found}, and this convkit reads up to {version}: upgrade convkit")
    return dict(content)


def set_aside(path: Path) -> Path:
    """Move a damaged file out of the way, without overwriting an earlier one."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".damaged")
    os.close(handle)
    return path.replace(name)
