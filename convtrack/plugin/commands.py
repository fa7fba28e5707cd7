"""What happens before and after asv's own commands."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.machine import Machine
from asv.repo import NoSuchNameError, get_repo

from .. import locks, machine
from ..jobs.confirm import time_limit
from ..project import Project
from ..store import quarantine
from . import settle, tables
from .results import NotedResults
from .selection import Selection

Command = Callable[..., Any]


def open_project(conf: Any) -> Project:
    project = Project(conf)
    NotedResults.extension = project.extension
    return project


def write(command: Command, conf: Any, *arguments: Any, **options: Any) -> Any:
    """Runs a command that changes results, while holding the checkout's lock.

    Two measuring commands would share asv's copy of the project, and store one commit's times under the other's hash.
    """
    project = open_project(conf)
    locks.hold(project.env_dir / "run.lock", "asv run")
    quarantine.repair(project.results)
    return command(conf, *arguments, **options)


def measure(command: Command, conf: Any, *arguments: Any, **options: Any) -> Any:
    """Runs a command that builds commits. It describes the machine itself, so asv asks no questions."""
    project = Project(conf)
    described = machine.describe(project.extension)
    name = Machine.hardcoded_machine_name = options.get("machine") or described["machine"]
    known = options.get("machine") and machine.from_file(project.extension, name)
    with locks.scratch() as folder:
        (path := folder / "machine.json").write_text(
            json.dumps({name: known or described | {"machine": name}, "version": 1})
        )
        return write(command, conf, *arguments, **options | {"_machine_file": str(path)})


def run(command: Command, conf: Any, **options: Any) -> Any:
    """`asv run`. It ends by testing its suspects, and with a summary."""
    start, returns = time.monotonic(), options.setdefault("_returns", {})
    limit = time_limit(Project(conf))
    conf.may_be_brief = not (options.get("dry_run") or options.get("show_stderr") or log.is_debug_enabled())
    with tables.without_build_steps(lambda: getattr(returns.get("benchmarks"), "brief", False)):
        status = measure(command, conf, **options)
    if isinstance(selection := returns.get("benchmarks"), Selection):
        name = returns["machine_params"]["machine"]
        # `asv continuous` goes on to compare just these.
        conf.selection, conf.measured_in = selection, (name, [env.name for env in returns["environments"]])
        lines = list(selection.tally.summary(time.monotonic() - start))
        pair = options["range_spec"] if isinstance(options.get("range_spec"), list) else None
        if selection.brief and selection.tally.measured and not pair:
            lines[0] += f" For the numbers: asv show {next(iter(selection.tally.measured))[:8]}"
        stored = options.get("set_commit_hash")  # without it, asv keeps nothing of an existing environment
        environments = [env for env in returns["environments"] if env.can_install_project() or (stored and not pair)]
        if limit and environments and not (options.get("dry_run") or options.get("quick")):
            lines += settle.after_run(selection, environments, name, limit, pair)
        log.flush()
        print("", *lines, sep="\n", flush=True)
    return status


@contextlib.contextmanager
def reading(conf: Any) -> Iterator[Path]:
    """Gives asv a view of the results that it can read even if some are damaged, and changes none of them."""
    project, before = open_project(conf), conf.results_dir
    with quarantine.readable(project.results, lambda text: log.warning(project.relative(text))) as folder:
        conf.results_dir = str(folder)
        try:
            yield folder
        finally:
            conf.results_dir = before


def show(command: Command, conf: Any, **options: Any) -> Any:
    """`asv show`, whose --bench takes our names too."""
    with reading(conf):
        if options.get("bench"):
            options["bench"] = Selection.in_asv_names(conf, options["bench"])
        return command(conf, **options)


def compare(command: Command, conf: Any, hash_1: str, hash_2: str, **options: Any) -> Any:
    """`asv compare`. Without --machine, it takes this one if that measured both commits, or else the only one."""
    extension = Project(conf).extension
    with reading(conf) as results:
        if options.get("machine") is None:
            prefixes = [_hash(conf, name)[:8] for name in (hash_1, hash_2)]
            folders = [path.parent for path in results.glob("*/machine.json")]
            names = [f.name for f in folders if all(any(p.name.startswith(h) for p in f.iterdir()) for h in prefixes)]
            if not names:
                raise util.UserError(
                    f"No machine has results for both {hash_1} and {hash_2}: measure them with asv run"
                )
            here = names[0] if len(names) == 1 else machine.name(extension)
            options["machine"] = here if here in names else None
        return command(conf, hash_1, hash_2, **options)


def _hash(conf: Any, name: str) -> str:
    try:
        return str(get_repo(conf).get_hash_from_name(name))
    except NoSuchNameError:
        return name
