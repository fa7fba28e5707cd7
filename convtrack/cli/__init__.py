"""The `convkit` command. Exit status: 0 fine, 1 a slowdown or wrong result, 2 could not run."""

import gc
import importlib
import io
import re
import sys
import traceback
import warnings
from importlib import metadata
from typing import Annotated

import git
import typer

from ..conv.errors import SettingError, TooLargeError, WrongResultError
from ..conv.workloads import WorkloadError, WorkloadWarning
from ..files import FormatError
from ..report.wording import plain
from ..repository import TrackError

# The module of each command. Only the one that is run is imported: most need seconds for torch.
_COMMANDS = {
    "check": ".check",
    "regressions": ".history",
    "bisect": ".history",
    "triage": ".history",
    "nightly": ".scheduled",
    "results": ".scheduled",
    "issues": ".scheduled",
    "backfill": ".backfill",
    "bench": "..conv.cli.bench",
    "profile": "..conv.cli.profile",
    "tune": "..conv.cli.tune",
    "workloads": "..conv.cli.workloads",
    "speedups": "..conv.cli.speedups",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"convkit {metadata.version('convkit')}")
        raise typer.Exit


def _convkit(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """PyTorch convolutions that know when they got slower."""


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(callback=_convkit, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    for name in _COMMANDS.keys() & arguments[:1] or _COMMANDS:
        app.command()(getattr(importlib.import_module(_COMMANDS[name], __name__), name))
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale: results have × and µ, and users' names
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place: (
        f"Warning: {plain(message)}\n" if category is WorkloadWarning else usual(message, category, *place)
    )
    try:
        gc.disable()  # torch's modules are never garbage, and searching them takes half a second a run
        app = _app(sys.argv[1:])
        gc.freeze()
        gc.enable()
        app(prog_name="convkit")
    except re.error as error:
        _stop(f"{error.pattern!r} is not a regular expression: {error}", 2)
    except WrongResultError as error:
        _stop(f"wrong result: {error}", 1)
    except TooLargeError as error:
        _stop(f"the case is too large: {error}", 2)
    except (TrackError, WorkloadError, FormatError, SettingError, git.GitError, OSError) as error:
        _stop(str(error), 2)
    except Exception:  # Python's own status of 1 would pass for a slowdown
        traceback.print_exc()
        sys.exit(2)


def _stop(message: str, status: int) -> None:
    print(f"convkit: {plain(message)}", file=sys.stderr)
    sys.exit(status)
