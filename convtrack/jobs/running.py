"""What the commands that run asv share."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ..repository import TrackError

MEASURED = (0, 2)  # asv's statuses after a run; 2 is a failed case, which is a result like any other

# For `python -c`. It asks Linux to end this process with its parent, and then runs Python with the other arguments.
ENDING_WITH_ITS_PARENT = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@cache
def lock(asv_folder: Path) -> object:
    """Held until this process ends. Two runs share asv's checkout, and would store times under the wrong commit."""
    asv_folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(asv_folder / "run.lock").acquire(blocking=False)
    except Timeout:
        raise TrackError("another asv run is measuring in this checkout: wait for it to end") from None


def selecting(names: Iterable[str]) -> list[str]:
    """asv's arguments for the benchmarks of these series. "group/" names a whole group."""
    arguments = []
    for name in names:
        group, _, rest = name.partition("/")
        params = re.escape(", ".join(map(repr, rest.rsplit("/", 1))) + ")") if rest else ""
        arguments += ["--bench", rf"\.(?i:{group})\.\w+\({params}"]
    return arguments
