"""The changes to asv's measuring and comparing that its plugin interface has no place for."""

import json
import math
import re
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from asv import machine as asv_machine
from asv import runner, util
from asv.commands.compare import Compare
from asv.repo import NoSuchNameError, get_repo
from asv.results import Results

from .. import files
from ..measure.series import tracked
from . import machine
from .history import NOTES_FORMAT, NOTES_KEY, series_name

_add_result, _save, _compare, _run_benchmark = Results.add_result, Results.save, Compare.run, runner.run_benchmark


def apply() -> None:
    asv_machine.Machine.load = classmethod(_load_machine)
    Results.add_result = _add_result_with_notes
    Results.save = _save_whole
    runner.run_benchmark = _run_what_can_run
    Compare.run = staticmethod(_compare_on_some_machine)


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


def _add_result_with_notes(self: Any, benchmark: Any, result: Any, **options: Any) -> None:
    """Always keep the samples, keep what the benchmarks noted, and never replace a value with n/a."""
    notes = vars(self).setdefault("notes", {})
    for line in re.findall(r"^convkit-note (.*)$", result.stderr or "", re.MULTILINE):
        note = json.loads(line)
        notes[note.pop("series")] = note
    measured = [i for i, value in enumerate(result.result) if not (isinstance(value, float) and math.isnan(value))]
    result = result._replace(
        samples=[samples and [float(f"{value:.5g}") for value in samples] for samples in result.samples],
        stderr=re.sub(r"^convkit-note .*\n?", "", result.stderr or "", flags=re.MULTILINE),
    )
    _add_result(self, benchmark, result, **options | {"record_samples": True, "selected_idx": measured})


def _save_whole(self: Any, result_dir: str) -> None:
    """Write atomically, with our notes under one extra key that asv ignores."""
    path = Path(result_dir, self._filename)
    with tempfile.TemporaryDirectory() as folder:
        _save(self, folder)
        data = json.loads(Path(folder, self._filename).read_text())
    earlier = json.loads(path.read_text()).get(NOTES_KEY, {}) if path.exists() else {}
    if earlier.get("format", NOTES_FORMAT) > NOTES_FORMAT:
        raise util.UserError(f"{path} was written by a newer convkit: upgrade before adding to it")
    series = earlier.get("series", {}) | vars(self).get("notes", {})
    data[NOTES_KEY] = {"format": NOTES_FORMAT, "software": machine.software(), "series": series}
    files.write_text(path, json.dumps(data, separators=(",", ":")) + "\n")


def _compare_on_some_machine(conf: Any, hash_1: str, hash_2: str, **options: Any) -> Any:
    """Without --machine, use this machine if it measured both commits, or else the only one that did."""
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
    return _compare(conf, hash_1, hash_2, **options)
