"""Tuning results on disk: one file for each call, in a folder for each kind of hardware and set of versions.

No key holds a path or a host name, so a folder can be copied to a machine with the same hardware.
"""

import contextlib
import hashlib
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from .. import files
from ..backends.call import Call

FORMAT = 1
T = TypeVar("T")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def is_ignored(call: Call) -> bool:
    """Whether the call must not use stored tuning.

    Timing decides what tuning picks, and another kernel adds in another order.
    """
    return call.deterministic or os.environ.get("CONVKIT_TUNING") == "off"


def path_of(call: Call, setup: str) -> Path:
    key = (sorted(call.problem.given().items()), call.x_layout, call.w_layout, call.tf32, call.weight_gradient)
    return files.cache_folder() / "tuning" / re.sub(r"[^\w.]+", "-", setup) / f"{digest(repr(key))}.json"


def load(path: Path, parse: Callable[[dict[str, Any]], T]) -> T | None:
    """Returns the stored result, or None. A file that `parse` rejects is set aside with a warning."""
    try:
        return parse(files.read(path, FORMAT))
    except OSError:
        pass
    except files.NewerFormatError as error:
        warnings.warn(str(error), stacklevel=2)
    except (AttributeError, KeyError, TypeError, ValueError):
        with contextlib.suppress(OSError):
            warnings.warn(f"the tuning file {path} is unusable; it is now {files.set_aside(path).name}", stacklevel=2)
    return None


def store(path: Path, call: Call, tuned: Any) -> None:
    try:
        files.write(path, FORMAT, {"problem": asdict(call.problem), **asdict(tuned)})
    except OSError as error:
        warnings.warn(f"tuning cannot be saved in {path.parent}: {error.strerror}", stacklevel=2)
