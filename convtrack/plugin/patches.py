"""Every change to asv that its plugin interface does not allow for. These rely on its internals, so asv is pinned."""

import functools
import shutil
from collections.abc import Callable
from typing import Any

import asv.commands.asv_profiling
import asv.commands.find
import asv.commands.run
import asv.results
from asv import util
from asv.benchmarks import Benchmarks
from asv.commands.compare import Compare
from asv.commands.publish import Publish
from asv.commands.rm import Rm
from asv.commands.show import Show
from asv.graph import Graph
from asv.plugins.git import Git
from asv.plugins.regressions import Regressions

from ..errors import TrackError
from ..repository import Repository
from . import commands, compare, graphs, publish, results, runner, tables
from .selection import Selection

Run, Find, Profile = asv.commands.run.Run, asv.commands.find.Find, asv.commands.asv_profiling.Profile


def _as_user_error(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns our errors into asv's own kind, which it prints without a traceback."""

    @functools.wraps(function)
    def reporting(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except shutil.Error as error:  # one cause for each file that was not copied
            raise util.UserError(error.args[0][0][-1] if isinstance(error.args[0], list) else str(error)) from None
        except (TrackError, OSError) as error:
            raise util.UserError(str(error)) from None

    return reporting


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces one of asv's class methods. `wrapper` gets the original as its first argument."""
    setattr(owner, name, staticmethod(_as_user_error(functools.partial(wrapper, getattr(owner, name)))))


@functools.cache
def apply() -> None:
    # Measuring: one run at a time, on a machine named by its hardware, through our launcher.
    _wrap(Run, "run", commands.run)
    _wrap(Find, "run", commands.measure)
    _wrap(Profile, "run", commands.measure)
    _wrap(Benchmarks, "discover", Selection.discover_or_check)
    for module in (asv.commands.run, asv.commands.find, asv.commands.asv_profiling):
        module.run_benchmarks = runner.run_benchmarks
    asv.commands.run.skip_benchmarks = runner.skip_benchmarks
    Git.get_hashes_from_range = _as_user_error(lambda git, spec: Repository(git._path).in_range(spec))

    # Storing: whole files, with samples and notes, in which a case that was left out is no failure.
    _wrap(Rm, "run", commands.write)
    util.write_json = _as_user_error(results.write_json)
    for module in (asv.results, asv.commands.run, asv.commands.find):
        module.Results = results.NotedResults

    # Comparing: asv's table, with only the marks that the evidence allows.
    _wrap(Compare, "run", commands.compare)
    _wrap(Compare, "print_table", compare.print_table)

    # Printing: what ran, and one line for what did not.
    _wrap(Show, "run", commands.show)
    _wrap(Show, "_print_results", tables.print_results)

    # Publishing: beside the last site, with our alerts and our detector in asv's explorer.
    _wrap(Publish, "run", publish.publish)
    Regressions.publish = staticmethod(lambda *_: None)
    Graph.detect_steps = graphs.detect_recent_steps
    Graph.get_data = graphs.get_data
