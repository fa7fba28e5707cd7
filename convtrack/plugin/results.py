"""The changes to how asv stores and loads results that its plugin interface has no place for."""

import json
import math
import re
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.machine import Machine
from asv.results import Results

from .. import files, machine
from ..measure.hostenv import SOFTWARE, in_one_line
from ..store import disk, quarantine
from ..store.compact import compacted, is_absent
from ..store.history import NOTES_FORMAT, NOTES_KEY, notes_of

_add_result, _save, _load, _load_data = Results.add_result, Results.save, Results.load, Results.load_data
_save_machine = Machine.save


def apply() -> None:
    util.write_json = _write_whole
    Results.add_result = _add_result_with_notes
    Results.save = _save_with_notes
    Results.load = staticmethod(_load_or_set_aside)
    Results.load_data = _load_earlier
    Machine.save = _mend_and_save_machine


@in_one_line()
def _write_whole(path: str, data: Any, api_version: int | None = None, compact: bool = False) -> None:
    """asv writes into the file itself, so a kill or a full disk would leave half of it."""
    data = data if api_version is None else dict(data, version=api_version)
    text = json.dumps(data, separators=(",", ":")) if compact else json.dumps(data, indent=4, sort_keys=True)
    files.write_text(Path(path), text + "\n")


def _add_result_with_notes(self: Any, benchmark: Any, result: Any, **options: Any) -> None:
    """Always keep the samples, keep what the benchmarks noted, and never replace a value with n/a."""
    notes = vars(self).setdefault("notes", {})
    for line in re.findall(r"^convkit-note (.*)$", result.stderr or "", re.MULTILINE):
        note = json.loads(line)
        notes[note.pop("series")] = note
    listed = set(product(*self._benchmark_params.get(benchmark["name"]) or []))
    measured = [i for i, value in enumerate(result.result) if not is_absent(value)]
    result = result._replace(
        samples=[samples and [float(f"{value:.5g}") for value in samples] for samples in result.samples],
        stderr=re.sub(r"^convkit-note .*\n?", "", result.stderr or "", flags=re.MULTILINE),
    )
    _add_result(self, benchmark, result, **options | {"record_samples": True, "selected_idx": measured})
    # asv takes a case that the earlier result does not list for one that failed there.
    values = self._results[benchmark["name"]]
    for index, params in enumerate(product(*benchmark["params"])):
        if params not in listed and is_absent(result.result[index]):
            values[index] = math.nan


def _save_with_notes(self: Any, result_dir: str) -> None:
    """Our notes go under one extra key, which asv ignores."""
    software = {name: v for name, v in SOFTWARE.get(self.env_name, machine.software()).items() if name != "torch"}
    notes = {"format": NOTES_FORMAT, "software": software, "series": vars(self).get("notes", {})}
    failed = any(None in (values or [None]) for values in self._results.values())
    with in_one_line(), tempfile.TemporaryDirectory() as folder:
        if failed or any(note.get("status") == "unsupported" for note in vars(self).get("notes", {}).values()):
            disk.require_room()
        _save(self, folder)
        data = json.loads(Path(folder, self._filename).read_bytes())
    _write_whole(str(Path(result_dir, self._filename)), compacted(data | {NOTES_KEY: notes}), compact=True)


def _load_or_set_aside(path: str, machine_name: str | None = None) -> Any:
    """asv warns of a UserError, and goes on to the next file."""
    try:
        loaded = _load(path)
    except OSError:
        raise
    except Exception:
        _refuse_if_newer(Path(path))
        quarantine.set_aside(Path(path))
        raise util.UserError(f"{path} is damaged, and is set aside") from None
    if machine_name is not None and loaded.params.get("machine") != machine_name:
        raise util.UserError(f"{path} is not a result of the machine {machine_name}")
    return loaded


def _refuse_if_newer(path: Path) -> None:
    try:
        notes_of(path, quarantine.read_asv_file(path))
    except files.NewerFormatError as error:
        raise util.UserError(str(error)) from None
    except (TypeError, ValueError):
        return


def _load_earlier(self: Any, result_dir: str) -> None:
    """A run adds to the commit's earlier result. It starts afresh where that is damaged."""
    path = Path(result_dir, self._filename)
    try:
        _load_data(self, result_dir)
    except util.UserError as error:
        if path.exists():
            raise
        log.warning(str(error))
    if path.exists():
        with in_one_line():
            vars(self)["notes"] = dict(notes_of(path, quarantine.read_asv_file(path)).get("series", {}))


@in_one_line()
def _mend_and_save_machine(self: Any, results_dir: str) -> None:
    quarantine.mend(Path(results_dir))
    _save_machine(self, results_dir)
