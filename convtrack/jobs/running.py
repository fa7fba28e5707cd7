"""What the jobs that run asv share."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..measure.suite import Case

ASV = ("-m", "convtrack", "asv")  # with the plugin, whether or not the config names it
MEASURED = (0, 2)  # asv's statuses after a run; 2 is a failed case, which is a result like any other

# For `python -c`. It asks Linux to end this process with its parent, and then runs Python with the other arguments.
ENDING_WITH_ITS_PARENT = """
import ctypes, os, signal, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def selecting(cases: Iterable[Case]) -> tuple[str, ...]:
    """asv's arguments for just these cases."""
    names = defaultdict(list)
    for case in cases:
        names[case.benchmark["name"]].append(re.escape(case.name.removeprefix(case.benchmark["name"])))
    return tuple(f"--bench=^{re.escape(name)}({'|'.join(params)})$" for name, params in names.items())
