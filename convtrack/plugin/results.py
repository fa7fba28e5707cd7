"""asv's `Results`, with our notes, and the way in which it is written."""

import hashlib
import json
import math
import tempfile
from collections.abc import Container
from itertools import compress, product
from pathlib import Path
from typing import Any

import msgspec
from asv import util
from asv.console import log
from asv.results import Results

from .. import files
from ..errors import DamagedError, FormatError
from ..extension import Extension
from ..measure.footprint import Footprint
from ..measure.runner import Measurement
from ..measure.suite import Case
from ..series import Outcome, Series, asv_name, benchmark_of
from ..store import disk, quarantine
from ..store.results import NOTES_KEY, Note, Notes, Result, is_absent

_OF_THE_WHOLE_ROW = ("params", "version", "started_at", "duration", "profile")
# asv without the plugin shows an unlisted case as failed, so cases are left out only if there are at least this many.
_WORTH_LEAVING_OUT = 12


def write_json(path: str, data: Any, api_version: int | None = None, compact: bool = False) -> None:
    """Replaces the file atomically.

    asv writes into the file itself, so a kill or a full disk would leave half of it.
    """
    data = data if api_version is None else dict(data, version=api_version)
    text = json.dumps(data, separators=(",", ":")) if compact else json.dumps(data, indent=4, sort_keys=True)
    files.write_text(Path(path), text + "\n")


class NotedResults(Results):
    """asv's results, with our notes.

    A case that is not listed counts as not run, where asv would count it as failed.
    """

    extension = Extension()  # the project's, once a command has said which that is

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.notes = Notes()
        self._noted: set[Series] = set()  # in this run

    def note(self, case: Case, found: Measurement, again: bool) -> None:
        """Records what asv has no place for. `again` says that the case's earlier samples are kept."""
        series, earlier = case.series, self.notes.series.get(case.series.name, Note())
        # A forked process has a lower peak than one that asv starts without the plugin.
        stamp = case.traits.stamp or ("forked" if case.benchmark["type"] == "peakmemory" else "")
        if found.outcome is Outcome.ABSENT and earlier.status is Outcome.OK and series.name in self.notes.series:
            return  # the earlier value stays, and so does its note
        if earlier.stamp and earlier.stamp != stamp:
            self._forget(series)
        elif series in self._noted and earlier.status is not Outcome.OK:
            return
        disturbed = found.disturbed or (earlier.disturbed if again or series in self._noted else "")
        self._noted.add(series)
        self.notes.series[series.name] = Note(stamp, found.outcome, found.detail[:200], disturbed)

    def note_footprint(self, series: Series, footprint: Footprint | None) -> None:
        if footprint and (note := self.notes.series.get(series.name)):
            self.notes.series[series.name] = msgspec.structs.replace(note, footprint=footprint.id)
            self.notes.footprints[footprint.id] = list(footprint.modules)

    def note_dependencies(self, series: Series, versions: dict[str, str]) -> None:
        if versions and (note := self.notes.series.get(series.name)):
            key = hashlib.sha256(repr(versions).encode()).hexdigest()[:6]
            self.notes.series[series.name] = msgspec.structs.replace(note, dependencies=key)
            self.notes.dependencies[key] = versions

    def _forget(self, series: Series) -> None:
        """Drops a series' numbers, which must not pass for ones that were measured in another way."""
        names = set(series.metrics.values())
        for benchmark, values in self._results.items():
            for index, params in enumerate(product(*self._benchmark_params[benchmark] or ())):
                if values and asv_name(benchmark, params) in names:
                    values[index] = math.nan
                    for column in filter(None, (self._samples[benchmark], self._stats[benchmark])):
                        column[index] = None

    def skipped_cases(self) -> dict[str, Note]:
        """By asv's name, the cases that started and then did not run."""
        notes = {name: n for name, n in self.notes.series.items() if n.status in (Outcome.ABSENT, Outcome.UNSUPPORTED)}
        return {case: n for name, n in notes.items() for case in self.extension.series_named(name).metrics.values()}

    def require_room(self, env_dir: Path) -> None:
        if any(self.notes.series[series.name].status not in (Outcome.OK, Outcome.ABSENT) for series in self._noted):
            disk.require_room(env_dir)

    def get_result_value(self, key: str, params: list[list[str]]) -> list[Any]:
        listed = set(product(*self._benchmark_params[key] or ()))
        values = zip(product(*params), super().get_result_value(key, params), strict=True)
        return [value if combination in listed else math.nan for combination, value in values]

    def remove_samples(self, key: str, selected_idx: list[int], benchmark: dict[str, Any]) -> None:
        """Drops the samples of the selected cases.

        The indices refer to `benchmark`, of which this result may list a part.
        """
        every = list(product(*benchmark["params"]))
        chosen = {every[index] for index in selected_idx}
        listed = enumerate(product(*self._benchmark_params[key] or ()))
        super().remove_samples(key, [index for index, params in listed if params in chosen])

    def add_measured(self, benchmark: dict[str, Any], result: Any, started: Any, seconds: float, append: bool) -> None:
        """Adds a benchmark's values with their samples, and never replaces a value with n/a."""
        measured = [index for index, value in enumerate(result.result) if not is_absent(value)]
        self.add_result(benchmark, result, started, seconds, True, append, measured)
        for index in measured:
            if result.samples[index]:  # asv would print a median as 1.0131999999999999
                values = self._results[benchmark["name"]]
                values[index] = _rounded(values[index], 5)

    @classmethod
    def load(cls, path: str, machine_name: str | None = None) -> "NotedResults":
        """Loads a result. A damaged one raises UserError, of which asv warns before it goes on to the next file."""
        try:
            notes = Result(Path(path)).notes
        except FormatError as error:
            raise util.UserError(str(error)) from None
        loaded = super().load(path, machine_name)
        loaded.notes = notes
        return loaded

    def load_data(self, result_dir: str) -> None:
        """Loads the commit's earlier result, to which a run adds. It starts afresh where that is damaged."""
        if (path := Path(result_dir, self._filename)).exists():
            try:
                self.notes = Result(path).notes
            except DamagedError as error:
                quarantine.set_aside(path)
                log.warning(f"{error}. It is set aside")
            super().load_data(result_dir)

    def save(self, result_dir: str) -> None:
        with tempfile.TemporaryDirectory(dir=result_dir, prefix=files.DRAFTS) as folder:
            super().save(folder)
            data = json.loads(Path(folder, self._filename).read_bytes())
        skipped = self.skipped_cases()
        compacted = {
            benchmark: _compacted(benchmark, dict(zip(data["result_columns"], row, strict=False)), skipped)
            for benchmark, row in data["results"].items()
        }
        self.notes.series = {
            name: note
            for name, note in self.notes.series.items()
            if note != Note()
            and any(benchmark_of(case) in compacted for case in self.extension.series_named(name).metrics.values())
        }
        used = {note.footprint for note in self.notes.series.values()}
        self.notes.footprints = {name: files for name, files in self.notes.footprints.items() if name in used}
        used = {note.dependencies for note in self.notes.series.values()}
        self.notes.dependencies = {key: versions for key, versions in self.notes.dependencies.items() if key in used}
        data |= {"results": compacted, NOTES_KEY: msgspec.to_builtins(self.notes)}
        write_json(str(Path(result_dir, self._filename)), data, compact=True)


def _compacted(benchmark: str, columns: dict[str, Any], skipped: Container[str]) -> list[Any]:
    """Drops the values of a row's first parameter that were not run, and rounds its statistics to four digits."""
    if columns.get("params") and columns["result"]:
        every = list(product(*columns["params"]))
        outcomes = zip(every, columns["result"], strict=True)
        run = {
            params[0] for params, value in outcomes if not is_absent(value) or asv_name(benchmark, params) in skipped
        }
        if run and (kept := [params[0] in run for params in every]).count(False) >= _WORTH_LEAVING_OUT:
            columns |= {n: list(compress(c, kept)) for n, c in columns.items() if c and n not in _OF_THE_WHOLE_ROW}
            columns["params"] = [[first for first in columns["params"][0] if first in run], *columns["params"][1:]]
    columns |= {name: _rounded(columns[name], 4) for name in columns if name.startswith(("samples", "stats_"))}
    return list(columns.values())


def _rounded(value: Any, digits: int) -> Any:
    if isinstance(value, list):
        return [_rounded(item, digits) for item in value]
    return float(f"{value:.{digits}g}") if isinstance(value, float) else value
