"""The changes to asv's measuring and comparing that its plugin interface has no place for."""

import shlex
import sys
from itertools import product
from pathlib import Path
from typing import Any

from asv import machine as asv_machine
from asv import runner, util
from asv.commands.compare import Compare
from asv.plugins.git import Git
from asv.repo import NoSuchNameError, get_repo

from .. import machine
from ..conv.series import request_by_name, tracked
from ..measure.hostenv import in_one_line
from ..repository import Repository
from ..store import quarantine
from ..store.history import series_name

_compare, _run_benchmark = Compare.run, runner.run_benchmark


@in_one_line()
def apply() -> None:
    request_by_name(sys.argv, tracked().values())
    asv_machine.Machine.load = classmethod(_load_machine)
    Git.get_hashes_from_range = _range_or_advice
    runner.run_benchmark = _run_what_can_run
    Compare.run = staticmethod(_compare_on_some_machine)


@in_one_line()
def _range_or_advice(self: Any, range_spec: str) -> list[str]:
    return Repository(self._path).in_range(range_spec)


def _load_machine(cls: Any, machine_name: str | None = None, **_: Any) -> Any:
    """Describe the hardware instead of asking questions and using the host name."""
    described = cls()
    vars(described).update(machine.hardware(), **({"machine": machine_name} if machine_name else {}))
    return described


def _run_what_can_run(benchmark: Any, spawner: Any, selected_idx: list[int] | None = None, **options: Any) -> Any:
    """Start no process for a series that would only report n/a: on a CPU machine that is most of them."""
    selected = []
    for index, params in enumerate(product(*benchmark["params"])):
        series = tracked().get(series_name(benchmark["name"], params))
        if (selected_idx is None or index in selected_idx) and (series is None or machine.can_run(series)):
            selected.append(index)
    return _run_benchmark(benchmark, spawner, selected_idx=selected, **options)


def _compare_on_some_machine(conf: Any, hash_1: str, hash_2: str, **options: Any) -> Any:
    """Without --machine, use this machine if it measured both commits, or else the only one that did."""
    with in_one_line():
        quarantine.mend(Path(conf.results_dir))
    if options.get("machine") is None:
        repo = get_repo(conf)
        try:
            prefixes = [repo.get_hash_from_name(name)[:8] for name in (hash_1, hash_2)]
        except NoSuchNameError:
            prefixes = [hash_1[:8], hash_2[:8]]
        folders = [path.parent for path in Path(conf.results_dir).glob("*/machine.json")]
        names = [f.name for f in folders if all(any(p.name.startswith(h) for p in f.iterdir()) for h in prefixes)]
        if not names:
            raise util.UserError(f"No machine has results for both {hash_1} and {hash_2}: measure them with `asv run`")
        here = machine.hardware()["machine"]
        options["machine"] = here if here in names else names[0] if len(names) == 1 else None
    status = _compare(conf, hash_1, hash_2, **options)
    check = shlex.join(["convkit", "check", hash_1, hash_2])
    print(f"\nTimes move with the machine's load, so go by track_ratio. For a verdict, run: {check}", file=sys.stderr)
    return status
