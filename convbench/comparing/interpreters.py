"""Measuring processes in any Python that has torch, outside a checkout."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Self

import platformdirs

from convtrack.errors import TrackError
from convtrack.measure import releases
from convtrack.measure.client import CRASHED, Build, NotMeasuredError, with_settings
from convtrack.measure.installed import Installed
from convtrack.measure.releases import Overlay, Releases
from convtrack.series import Outcome

from ..tracking.extension import EXTENSION

LAYERS, MODELS = (Path(__file__).with_name(name) for name in ("torch_benchmarks", "model_benchmarks"))
_VERSIONS = """
import json, runpy, sys, torch
print(json.dumps({"torch": str(torch.__version__), **runpy.run_path(sys.argv[1])["software"]()}))
"""


class Interpreter(NamedTuple):
    """A Python with torch, as one side of a comparison. `overlay` has other releases than its own."""

    python: str
    overlay: Overlay | None = None

    @classmethod
    def current(cls) -> Self:
        return cls(sys.executable)

    def __str__(self) -> str:
        return f"torch {self.overlay.versions.get('torch')}" if self.overlay else self.python

    def build(self, suite: Path, threads: int, settings: Mapping[str, str]) -> Build:
        """Describes how to run `suite` in this Python, with `settings` as further environment variables.

        Another Python does not inherit our PYTHONPATH, so that it finds its own torch.
        """
        dropped = () if self.python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
        environ = with_settings(os.environ, EXTENSION.settings(os.environ) | dict.fromkeys(dropped))
        environ |= dict.fromkeys(("CONVKIT_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        python = os.path.abspath(self.python) if os.sep in self.python else self.python
        lent = ("convbench", "charset_normalizer")
        build = Build(python, environ | dict(settings), suite, preload=EXTENSION.preload, keeps_server=True, lent=lent)
        return self.overlay.on(build) if self.overlay else build

    def versions(self) -> dict[str, str]:
        """The versions of its torch, and of what that runs on."""
        where = self.build(LAYERS, 1, {})
        command = [where.python, "-c", _VERSIONS, str(Path(__file__).parents[1] / "timing" / "versions.py")]
        try:
            done = subprocess.run(command, capture_output=True, text=True, env=where.environ, cwd=LAYERS)
        except OSError as error:
            raise TrackError(f"{where.python} cannot be run: {error.strerror}") from None
        try:
            return dict(json.loads(done.stdout.splitlines()[-1]))
        except (IndexError, TypeError, ValueError):
            reason = done.stderr.strip().rpartition("\n")[2] or "it printed no versions"
            problem = "does not start" if self.overlay else "is not a Python with torch"
            raise TrackError(f"{self} {problem}: {reason}") from None


def other_releases(say: Callable[[str], None], folder: Path | None = None) -> AbstractContextManager[Releases]:
    """Opens the store of package releases that can be laid over this Python. By default it is in convkit's cache."""
    cache = Path(os.environ.get("CONVKIT_CACHE_DIR") or platformdirs.user_cache_dir("convkit"))
    installed = Installed(tuple(path for path in sys.path if path.endswith("-packages")), "convkit")
    return releases.opened(sys.executable, installed, folder or cache.absolute() / "releases", say)


def cause(error: NotMeasuredError) -> str:
    return f"{CRASHED}, perhaps for lack of memory" if error.detail == CRASHED else error.detail


def why_not(error: NotMeasuredError) -> str:
    """Says in one line why eager torch cannot run a model."""
    return cause(error) if error.outcome is Outcome.ABSENT else f"the model does not run: {cause(error)}"
