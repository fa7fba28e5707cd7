"""Stored JSON files: written whole or not at all, and validated when they are read."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .errors import DamagedError, FormatError

T = TypeVar("T")
DRAFTS = ".writing-"


def write_text(path: Path, text: str) -> None:
    """Replaces a file atomically: a reader, or a crash, sees the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFTS) as folder:
        draft = Path(folder, "draft")
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def write(path: Path, version: int, content: dict[str, Any], indent: int | None = 1) -> None:
    """Writes one of our own files, marked with its format."""
    write_text(path, json.dumps({"format": version, **content}, indent=indent, ensure_ascii=False) + "\n")


def load(path: Path) -> dict[str, Any]:
    """The JSON object in a file. msgspec's own decoder would refuse asv's NaN."""
    raw = path.read_bytes()
    try:
        content = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise DamagedError(f"{path} is damaged: it holds no JSON object")
    return content


def validated(path: Path, content: object, kind: type[T], hook: Callable[[type, Any], Any] | None = None) -> T:
    """Converts `content` to a `kind`. Raises DamagedError for `path` if it does not fit that type."""
    try:
        return msgspec.convert(content, kind, dec_hook=hook)
    except msgspec.ValidationError as error:
        raise DamagedError(f"{path} is damaged: {error}") from None


def require_format(path: Path, found: object, known: int) -> None:
    """Refuses a file from a later release."""
    if type(found) is not int:
        raise DamagedError(f"{path} is damaged: it has no format version")
    if found > known:
        raise FormatError(f"{path} has format {found}, and this release reads up to {known}: upgrade convtrack")


def read(path: Path, version: int, kind: type[T], hook: Callable[[type, Any], Any] | None = None) -> T:
    """One of our own files, of format `version` or older."""
    content = load(path)
    require_format(path, content.pop("format", None), version)
    return validated(path, content, kind, hook)
