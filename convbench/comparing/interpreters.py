"""Measuring processes in any Python that has torch, outside a checkout."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from convtrack.errors import TrackError
from convtrack.measure.client import CRASHED, Build, NotMeasuredError, with_settings
from convtrack.series import Outcome

from ..tracking.extension import EXTENSION

LAYERS, MODELS = (Path(__file__).with_name(name) for name in ("torch_benchmarks", "model_benchmarks"))
_VERSIONS = """
import json, runpy, sys, torch
print(json.dumps({"torch": str(torch.__version__), **runpy.run_path(sys.argv[1])["software"]()}))
"""


def build(python: str, suite: Path, threads: int, settings: Mapping[str, str]) -> Build:
    """An interpreter as one side of a comparison.

    `settings` are further environment variables. Another Python must find its own torch.
    """
    dropped = () if python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
    environ = with_settings(os.environ, EXTENSION.settings(os.environ) | dict.fromkeys(dropped))
    environ |= dict.fromkeys(("CONVKIT_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    found = os.path.abspath(python) if os.sep in python else python
    lent = ("convbench", "asv_runner", "charset_normalizer")
    return Build(found, environ | dict(settings), suite, preload=EXTENSION.preload, keeps_server=True, lent=lent)


def versions(python: str) -> dict[str, str]:
    """The versions of its torch, and of what that runs on."""
    where = build(python, LAYERS, 1, {})
    command = [where.python, "-c", _VERSIONS, str(Path(__file__).parents[1] / "timing" / "versions.py")]
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=where.environ, cwd=LAYERS)
    except OSError as error:
        raise TrackError(f"{where.python} cannot be run: {error.strerror}") from None
    try:
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        reason = done.stderr.strip().rpartition("\n")[2] or "it printed no versions"
        raise TrackError(f"{where.python} is not a Python with torch: {reason}") from None


def cause(error: NotMeasuredError) -> str:
    return error.detail + ", perhaps for lack of memory" * (error.detail == CRASHED)


def why_not(error: NotMeasuredError) -> str:
    """One line for a model that eager torch cannot run."""
    return "the model does not run: " * (error.outcome is not Outcome.ABSENT) + cause(error)
