"""Keep compiled kernels beside Inductor's cached graphs, so that a process which finds a graph finds its kernels too.

Triton's own cache does not do that. Inductor changes its folder, and in its workers the assembler, which is part of the
key. A second process would compile every kernel again, one after the other.
"""

import contextlib
import hashlib
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from .... import files

_FORMAT = 1

folder: Path | None = None  # set by the compiler backend


def load(variant: object) -> dict[str, Any] | None:
    """The fields of the variant's `Binary`, if they were kept and can be read."""
    if folder is None:
        return None
    try:
        fields = files.read(_path(folder, variant), _FORMAT)
        return fields | {"cubin": bytes.fromhex(fields["cubin"])}
    except (OSError, KeyError, ValueError):
        return None


def store(variant: object, binary: Any) -> None:
    if folder is not None:
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            files.write(_path(folder, variant), _FORMAT, asdict(binary) | {"cubin": binary.cubin.hex()})


def _path(folder: Path, variant: object) -> Path:
    key = f"{variant!r} {import_module('triton').__version__} {files.source_hash(sys.modules['convkit'])}"
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
