"""The benchmarks of a project, as asv discovers them, with the series that each of their cases belongs to."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from ..extension import Extension
from ..series import Metric, Series, Signal, asv_name, higher_is_better
from .client import Build, Launcher, NotMeasuredError

_DISCOVERY_SECONDS = 600.0


def request(patterns: Iterable[str | None]) -> None:
    """Passes the command's `--bench` on to later processes, for the cases that run only on request."""
    if text := " ".join(filter(None, patterns)):
        os.environ["CONVTRACK_BENCH"] = text


class Uses(StrEnum):
    """The hardware that a measurement needs to itself."""

    CORE = "core"
    GPU = "gpu"
    MACHINE = "machine"


class Traits(msgspec.Struct, frozen=True):
    """What a benchmark can declare about a case, through attributes of these names, before any case runs."""

    skip_reason: str | None = None  # why it is not to be run; an empty one says that there is no such case
    shared_process: str | bool | None = None  # cases with the same name share one; True stands for their class's
    uses: Uses | None = None
    parallel_setup: bool = False  # whether it may be set up and called, untimed, while other cases use the GPU
    stamp: str = ""  # points with different stamps are not compared
    explains: bool = False  # whether it has an `explain_call` method


@dataclass(frozen=True, eq=False)
class Case:
    """One benchmark with one combination of its parameters."""

    benchmark: dict[str, Any]  # as asv lists it
    params: tuple[str, ...]
    index: int
    series: Series
    metric: Metric
    traits: Traits
    timeout: float
    cache_timeout: float = 0  # of its `setup_cache`: that method's own, or else the largest of its users'
    shares_process: bool = False  # whether cases of other series may run in its process

    @property
    def name(self) -> str:
        return asv_name(self.benchmark["name"], self.params)

    @property
    def cache(self) -> str:
        """The key of its `setup_cache`, or "" if it has none."""
        return self.benchmark.get("setup_cache_key") or ""

    @property
    def higher_is_better(self) -> bool:
        return higher_is_better(self.benchmark)

    @property
    def process(self) -> str | None:
        """The name of the process that it shares with other cases, if any."""
        shared = self.traits.shared_process
        if shared is True:
            return self.benchmark["name"].rpartition(".")[0] or "."
        return shared or None

    def skip_reason(self, has_gpu: bool) -> str:
        return "there is no GPU" if self.traits.uses is Uses.GPU and not has_gpu else self.traits.skip_reason or ""

    def matches(self, pattern: str | None) -> bool:
        """Whether a `--bench` pattern is found in asv's name for it, or in one of ours for its series."""
        return any(re.search(pattern or "", name) for name in (self.name, self.series.name, self.series.short))


class Suite:
    """The benchmarks and their cases.

    Raises NotMeasuredError if the benchmarks cannot be imported with this build. `output` then has the traceback.
    """

    def __init__(self, build: Build, extension: Extension, folder: Path, timeout: float = 60.0) -> None:
        with Launcher(build) as launcher, launcher.session() as session:
            try:
                found = session.ask("discover", _DISCOVERY_SECONDS, folder=str(folder))
            except NotMeasuredError as error:
                error.add_note(session.output())
                raise
        self.benchmarks: list[dict[str, Any]] = found["benchmarks"]
        warnings: list[str] = []
        traits = {
            name: [_parse_traits(name, given, warnings) for given in cases] for name, cases in found["traits"].items()
        }
        self.warnings = list(dict.fromkeys(warnings))
        self.cases = [
            case
            for benchmark in sorted(self.benchmarks, key=lambda benchmark: benchmark["name"])
            for case in _cases(benchmark, traits[benchmark["name"]], extension, timeout)
        ]
        sharing = Counter(process for process, _ in {(case.process, case.series) for case in self.cases})
        timeouts: dict[str, float] = defaultdict(float)
        for case in self.cases:
            timeout = case.benchmark.get("setup_cache_timeout") or case.timeout
            timeouts[case.cache] = max(timeouts[case.cache], timeout)
        self.cases = [
            replace(
                case,
                cache_timeout=timeouts[case.cache],
                shares_process=bool(case.process) and sharing[case.process] > 1,
            )
            for case in self.cases
        ]
        self._compared = {(case.series, case.metric.name): case for case in self.cases}

    def compared(self, series: Series, metric: Metric) -> Case | None:
        """The case that a comparison runs to test a metric."""
        return self._compared.get((series, metric.quantity))

    def to_compare(self, pattern: str | None, exact: bool = False) -> list[Case]:
        """Returns a case for each judged metric that matches the pattern.

        Metrics without noise need no comparison, so they are left out unless `exact` is set or the pattern names them.
        """
        found = []
        for case in self.cases:
            if case.metric.judged and not case.traits.skip_reason and case.series.matches(pattern):
                named = pattern and re.search(pattern, case.name) and not re.search(pattern, ", ".join(case.params))
                if case.metric.signal is not Signal.EXACT or exact or named:
                    found.append(self.compared(case.series, case.metric) or case)
        return found

    def lost_in(self, later: "Suite") -> list[Series]:
        """Returns the series that a later suite has lost, because their benchmark is gone or has fewer cases.

        A benchmark with as many cases has lost none: a parameter changed its value, or prints differently in each
        process.
        """
        before, after = (Counter(case.benchmark["name"] for case in suite.cases) for suite in (self, later))
        shrunk, kept = before - after, {case.series for case in later.cases}
        lost = (case.series for case in self.to_compare(None, exact=True) if case.benchmark["name"] in shrunk)
        return [series for series in dict.fromkeys(lost) if series not in kept]


def _cases(benchmark: dict[str, Any], traits: list[Traits], extension: Extension, timeout: float) -> Iterator[Case]:
    for index, (params, known) in enumerate(zip(product(*benchmark["params"]), traits, strict=True)):
        if known.skip_reason == "":
            continue
        identity = extension.series_of(benchmark["name"], params)
        yield Case(benchmark, params, index, *identity, known, float(benchmark.get("timeout") or timeout))


def _parse_traits(benchmark: str, given: dict[str, Any], warnings: list[str]) -> Traits:
    """Converts a case's attributes. One that does not fit adds a warning and keeps its default, which is safe."""
    accepted = {}
    for name, value in given.items():
        try:
            accepted[name] = getattr(msgspec.convert({name: value}, Traits), name)
        except msgspec.ValidationError:
            shown = f"this {value[0]}" if isinstance(value, list) else repr(value)
            warnings.append(
                f"{benchmark.rpartition('.')[0]}: convtrack cannot take {shown} as `{name}`, and ignores it"
            )
    return Traits(**accepted)
