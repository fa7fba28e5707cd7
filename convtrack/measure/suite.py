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
    """Shows the command's `--bench` to the processes that are started later, for cases that run only on request."""
    if text := " ".join(filter(None, patterns)):
        os.environ["CONVTRACK_BENCH"] = text


class Uses(StrEnum):
    """The hardware that a measurement needs to itself."""

    CORE = "core"
    GPU = "gpu"
    MACHINE = "machine"


class Traits(msgspec.Struct, frozen=True):
    """What a benchmark may tell about a case, through attributes of these names, before any process is started."""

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
    in_company: bool = False  # whether cases of other series may run in its process

    @property
    def name(self) -> str:
        return asv_name(self.benchmark["name"], self.params)

    @property
    def cache(self) -> str:
        """What names its `setup_cache`, if it has one."""
        return self.benchmark.get("setup_cache_key") or ""

    @property
    def higher_is_better(self) -> bool:
        return higher_is_better(self.benchmark)

    @property
    def process(self) -> str | None:
        """The name of the process that it shares with other cases, if any."""
        shared = self.traits.shared_process
        return self.benchmark["name"].rpartition(".")[0] or "." if shared is True else shared or None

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
        self.warnings = list(dict.fromkeys(_misfits(found["traits"])))
        self.cases = [
            case
            for benchmark in sorted(self.benchmarks, key=lambda benchmark: benchmark["name"])
            for case in _cases(benchmark, found["traits"][benchmark["name"]], extension, timeout)
        ]
        sharing = Counter(process for process, _ in {(case.process, case.series) for case in self.cases})
        timeouts: dict[str, float] = defaultdict(float)
        for case in self.cases:
            timeout = case.benchmark.get("setup_cache_timeout") or case.timeout
            timeouts[case.cache] = max(timeouts[case.cache], timeout)
        self.cases = [
            replace(
                case, cache_timeout=timeouts[case.cache], in_company=bool(case.process) and sharing[case.process] > 1
            )
            for case in self.cases
        ]
        self._compared = {(case.series, case.metric.name): case for case in self.cases}

    def compared(self, series: Series, metric: Metric) -> Case | None:
        """The case that a comparison runs to test a metric."""
        return self._compared.get((series, metric.quantity))

    def to_compare(self, pattern: str | None, exact: bool = False) -> list[Case]:
        """A case for each judged metric that matches. Without `exact`, one that the history settles must be named."""
        found = []
        for case in self.cases:
            if case.metric.judged and not case.traits.skip_reason and case.series.matches(pattern):
                named = pattern and re.search(pattern, case.name) and not re.search(pattern, ", ".join(case.params))
                if case.metric.signal is not Signal.EXACT or exact or named:
                    found.append(self.compared(case.series, case.metric) or case)
        return found

    def lost_in(self, later: "Suite") -> list[Series]:
        """The series that a later suite lacks, where their benchmark is gone or has fewer cases.

        Where it has as many, a parameter has only changed its value, or reads differently in each process.
        """
        before, after = (Counter(case.benchmark["name"] for case in suite.cases) for suite in (self, later))
        shrunk, kept = before - after, {case.series for case in later.cases}
        lost = (case.series for case in self.to_compare(None, exact=True) if case.benchmark["name"] in shrunk)
        return [series for series in dict.fromkeys(lost) if series not in kept]


def _cases(benchmark: dict[str, Any], traits: list[Any], extension: Extension, timeout: float) -> Iterator[Case]:
    for index, (params, given) in enumerate(zip(product(*benchmark["params"]), traits, strict=True)):
        known = msgspec.convert({name: value for name, value in given.items() if _fits(name, value)}, Traits)
        if known.skip_reason == "":
            continue
        identity = extension.series_of(benchmark["name"], params)
        yield Case(benchmark, params, index, *identity, known, float(benchmark.get("timeout") or timeout))


def _fits(name: str, value: object) -> bool:
    """Whether an attribute's value is one that `Traits` takes. Without it, a case gets the default, which is safe."""
    try:
        msgspec.convert({name: value}, Traits)
    except msgspec.ValidationError:
        return False
    return True


def _misfits(traits: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    for benchmark, cases in traits.items():
        for name, value in (item for given in cases for item in given.items() if not _fits(*item)):
            shown = f"this {value[0]}" if isinstance(value, list) else repr(value)
            yield f"{benchmark.rpartition('.')[0]}: convtrack cannot take {shown} as `{name}`, and ignores it"
