"""The `convkit` command. Exit status: 0 fine, 1 a slowdown or wrong result, 2 could not run."""

import gc
import io
import re
import sys
import traceback
import warnings

import git
import typer

from ..backends import UnsupportedError
from ..files import FormatError
from ..measure.errors import SettingError, TooLargeError, WrongResultError
from ..measure.workloads import WorkloadError, WorkloadWarning
from ..track.repository import TrackError
from ..track.wording import plain
from . import backfill, bench, check, history, profile, speedups, tune, workloads

app = typer.Typer(
    help="PyTorch convolutions that know when they got slower.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    check.check,
    history.regressions,
    history.bisect,
    history.triage,
    history.nightly,
    history.results,
    history.issues,
    backfill.backfill,
    bench.bench,
    profile.profile,
    tune.tune,
    workloads.workloads,
    speedups.speedups,
):
    app.command()(command)


def main() -> None:
    gc.freeze()  # torch's modules are never garbage, and searching them takes half a second a run
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale: results have × and µ, and users' names
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place: (
        f"Warning: {plain(message)}\n" if category is WorkloadWarning else usual(message, category, *place)
    )
    try:
        app(prog_name="convkit")
    except re.error as error:
        _stop(f"{error.pattern!r} is not a regular expression: {error}", 2)
    except WrongResultError as error:
        _stop(f"wrong result: {error}", 1)
    except TooLargeError as error:
        _stop(f"the case is too large: {error}", 2)
    except (TrackError, WorkloadError, FormatError, SettingError, UnsupportedError, git.GitError, OSError) as error:
        _stop(str(error), 2)
    except Exception:  # Python's own status of 1 would pass for a slowdown
        traceback.print_exc()
        sys.exit(2)


def _stop(message: str, status: int) -> None:
    print(f"convkit: {plain(message)}", file=sys.stderr)
    sys.exit(status)
