"""The `convtrack` and `convkit` commands. Exit status: 0 fine, 1 a slowdown or wrong result, 2 could not run."""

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

from ..errors import InputWarning, TrackError
from ..report.wording import plain

# The module of each command. Only the one that is run is imported: some need seconds for torch, and the tracker's
# must start while the library is broken.
_TRACKING = {
    "check": ".check",
    "regressions": ".history",
    "bisect": ".history",
    "triage": ".history",
    "nightly": ".scheduled",
    "results": ".scheduled",
    "issues": ".scheduled",
    "backfill": ".backfill",
}
_CONVOLUTIONS = {name: f"..conv.cli.{name}" for name in ("bench", "profile", "tune", "workloads", "speedups")}


def convtrack() -> None:
    """Tracks an asv project's benchmarks, and flags the commit that slowed one."""
    _run("convtrack", convtrack.__doc__, _TRACKING)


def convkit() -> None:
    """PyTorch convolutions that know when they got slower."""
    _run("convkit", convkit.__doc__, _TRACKING | _CONVOLUTIONS)


def _app(program: str, description: str | None, commands: dict[str, str]) -> typer.Typer:
    def print_version(asked: bool) -> None:
        if asked:
            print(f"{program} {metadata.version('convkit')}")
            raise typer.Exit

    def options(
        version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
    ) -> None:
        pass

    plainly = {"add_completion": False, "pretty_exceptions_enable": False}
    app = typer.Typer(callback=options, help=description, no_args_is_help=True, **plainly)  # type: ignore[arg-type]
    for name in commands.keys() & sys.argv[1:2] or commands:
        app.command()(getattr(importlib.import_module(commands[name], __name__), name))
    return app


def _run(program: str, description: str | None, commands: dict[str, str]) -> None:
    def stop(message: str) -> None:
        print(f"{program}: {plain(message)}", file=sys.stderr)
        sys.exit(2)

    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale: results have × and µ, and users' names
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place: (
        f"Warning: {plain(message)}\n" if issubclass(category, InputWarning) else usual(message, category, *place)
    )
    try:
        gc.disable()  # torch's modules are never garbage, and searching them takes half a second a run
        app = _app(program, description, commands)
        gc.freeze()
        gc.enable()
        app(prog_name=program)
    except re.error as error:
        stop(f"{error.pattern!r} is not a regular expression: {error}")
    except (TrackError, git.GitError, OSError) as error:
        stop(str(error))
    except Exception:  # Python's own status of 1 would pass for a slowdown
        traceback.print_exc()
        sys.exit(2)
