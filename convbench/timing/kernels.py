"""What the compiler makes of a commit's Triton kernels. Needs no GPU."""

import hashlib
import importlib
import json
import os
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType

from ..errors import UnavailableError


def resources_module(library: ModuleType | None) -> ModuleType | None:
    """The commit's module that compiles kernels, or None without a Triton backend or without Triton."""
    if library is None:
        return None
    name = f"{library.__name__}.backends.triton.resources"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == "triton" or name.startswith(str(error.name)):
            return None
        raise


def resources(library: ModuleType, family: str) -> dict[str, int]:
    """Returns the registers, spills and shared memory of a kernel family, compiled for sm_90.

    They are cached in asv's environment by a hash of the kernels' source, so most commits compile nothing.
    """
    folder = os.environ.get("ASV_ENV_DIR")
    kept = folder and Path(folder, "kernels", f"{family}-{_source_digest(library)}")
    if kept and kept.exists():
        return dict(json.loads(kept.read_text()))
    if (module := resources_module(library)) is None or family not in module.FAMILIES:
        raise UnavailableError("this commit has no such kernel")
    found = dict(module.of_family(family))
    if kept:
        kept.parent.mkdir(exist_ok=True)
        (draft := kept.with_suffix(f".{os.getpid()}")).write_text(json.dumps(found))
        draft.replace(kept)
    return found


@cache
def _source_digest(library: ModuleType) -> str:
    package = Path(library.__path__[0])
    paths = sorted(
        p for glob in ("backends/triton/**/*.py", "backends/call.py", "problem.py") for p in package.glob(glob)
    )
    versions = [found.version for found in metadata.distributions(name="triton")]
    return hashlib.sha256(repr([versions, *(path.read_bytes() for path in paths)]).encode()).hexdigest()[:24]
