"""The `convtrack` command. Exit status: 0 fine, 1 slower or broken, 2 could not run, 3 not finished."""

import gc
import io
import pkgutil
import re
import signal
import sys
import traceback
import warnings
from typing import Annotated

import git
import typer

from .. import __version__
from ..errors import InputWarning, TrackError
from ..report.wording import plain

# The module of each command. Only the one that is run is imported, since some take seconds.
COMMANDS = {
    "check": "convtrack.cli.check",
    "regressions": "convtrack.cli.history",
    "bisect": "convtrack.cli.history",
    "triage": "convtrack.cli.history",
    "nightly": "convtrack.cli.scheduled",
    "results": "convtrack.cli.scheduled",
    "issues": "convtrack.cli.scheduled",
    "backfill": "convtrack.cli.backfill",
    "asv": "convtrack.cli.asv",
}


def main() -> None:
    run("convtrack", "Tracks an asv project's benchmarks, and flags the commit that slowed one.", COMMANDS)


def _app(program: str, description: str, commands: dict[str, str]) -> typer.Typer:
    def print_version(asked: bool) -> None:
        if asked:
            print(f"{program} {__version__}")
            raise typer.Exit

    def options(
        version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
    ) -> None:
        pass

    plainly = {"add_completion": False, "pretty_exceptions_enable": False}
    app = typer.Typer(callback=options, help=description, no_args_is_help=True, **plainly)  # type: ignore[arg-type]
    for name in commands.keys() & sys.argv[1:2] or commands:
        passes_on = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
        command = pkgutil.resolve_name(f"{commands[name]}:{name}")
        app.command(context_settings=passes_on if name == "asv" else None)(command)
    return app


def run(program: str, description: str, commands: dict[str, str]) -> None:
    def stop(message: str) -> None:
        print(f"{program}: {plain(message)}", file=sys.stderr)
        sys.exit(2)

    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale: results have × and µ, and users' names
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place: (
        f"Warning: {plain(message)}\n" if issubclass(category, InputWarning) else usual(message, category, *place)
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as when a job is cancelled: it too removes our drafts
    try:
        gc.disable()  # modules are never garbage, and searching a large library's takes half a second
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
