"""Series and their metrics, which are what is followed across commits, and the outcomes of a measurement."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple


class Outcome(StrEnum):
    OK = "ok"
    ABSENT = "absent"  # this machine cannot run it, which says nothing about the commit
    UNSUPPORTED = "unsupported"  # the benchmark skips this commit
    WRONG = "wrong"
    FAILED = "failed"

    @property
    def broken(self) -> bool:
        return self in (Outcome.WRONG, Outcome.FAILED)


class Signal(Enum):
    """How far a stored number can be trusted."""

    TIME = auto()  # wall time, which moves with the machine
    RATIO = auto()  # time over that of a reference in the same process
    AMOUNT = auto()  # a size or a tracked value, which may be exact or noisy
    EXACT = auto()  # the same on every run
    DEVICE_TIME = auto()  # steady, and shown beside a ratio
    CONTEXT = auto()  # shown, and never judged


class Metric(NamedTuple):
    """One of the numbers that a series has for a commit. Lower is better."""

    name: str
    signal: Signal
    unit: str
    label: str
    threshold: float = 0.05  # the smallest step in the history that counts; this is asv's default

    @property
    def judged(self) -> bool:
        return self.signal not in (Signal.DEVICE_TIME, Signal.CONTEXT)

    @property
    def quantity(self) -> str:
        """The name of what a comparison measures to test this metric. For a ratio, that is the time itself."""
        return TIME.name if self.signal is Signal.RATIO else self.name

    @property
    def timed(self) -> bool:
        return self.quantity == TIME.name


TIME = Metric("time", Signal.TIME, "seconds", "Time")
MEMORY = Metric("memory", Signal.AMOUNT, "bytes", "Size of the object")
PEAK_MEMORY = Metric("peak memory", Signal.AMOUNT, "bytes", "Peak memory")
VALUE = Metric("value", Signal.AMOUNT, "", "Tracked value")
_PREFIXES = {"time(raw)?_|Time(raw)?[A-Z_]": TIME, "mem_|Mem[A-Z_]": MEMORY, "peakmem_|PeakMem[A-Z_]": PEAK_MEMORY}
_RATE = re.compile(r"(/|\bper[ _])\s*([mµun]?s|sec|second|min|minute|h|hour)$|(hz|flops|fps|qps|[kmg]bps|iops)$", re.I)


class Series:
    """One thing that is measured at each commit. Its name is its identity, in stored files too.

    `metrics` maps each of its metrics to asv's name for it. Series with the same `chart` are drawn together, each
    labelled by its `line`.
    """

    __slots__ = ("chart", "group", "line", "metrics", "name", "on_gpu", "short")

    def __init__(
        self,
        name: str,
        metrics: Mapping[Metric, str],
        chart: str = "",
        line: str = "",
        short: str = "",
        on_gpu: bool = False,
        group: str = "",
    ) -> None:
        self.name, self.metrics, self.on_gpu, self.group = name, metrics, on_gpu, group
        self.chart, self.line, self.short = chart or name, line, short or name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Series) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def matches(self, pattern: str | None) -> bool:
        """Whether a `--bench` pattern is found in our name, the short one, or one of asv's."""
        return not pattern or any(re.search(pattern, name) for name in (self.name, self.short, *self.metrics.values()))

    @property
    def first_quantity(self) -> str:
        """The quantity whose track reports that the series broke, so that a failure is reported only once."""
        return next(iter(self.metrics)).quantity

    def judged(self, quantity: str) -> Metric | None:
        """The metric whose history raises alerts about `quantity`."""
        return next((metric for metric in self.metrics if metric.judged and metric.quantity == quantity), None)

    def asv_name(self, metric: Metric) -> str:
        return next(name for known, name in self.metrics.items() if known.name == metric.name)


def asv_name(benchmark: str, params: Sequence[str]) -> str:
    """A benchmark with the reprs of its parameters, as asv prints it and matches `--bench` against it."""
    return f"{benchmark}({', '.join(params)})" if params else benchmark


def benchmark_of(name: str) -> str:
    """asv's name less its parameters. A `benchmark_name` may have brackets of its own before the method."""
    found = re.match(rf"(.*?\.)??({'|'.join(_PREFIXES)}|track_|Track[A-Z_])[^.(]*(?=\(.*\)$|$)", name, re.DOTALL)
    return found[0] if found else name.partition("(")[0]


def higher_is_better(benchmark: Mapping[str, Any]) -> bool:
    """Whether a benchmark, as asv lists it, says so or tracks a rate."""
    told = benchmark.get("higher_is_better")
    return benchmark.get("unit") != "seconds" and bool(
        _RATE.search(str(benchmark.get("unit"))) if told is None else told
    )


def plain_series(name: str) -> Series:
    """The series of any benchmark, given asv's name. The method's prefix tells what it measures."""
    method = benchmark_of(name).rpartition(".")[2]
    return Series(name, {next((m for prefix, m in _PREFIXES.items() if re.match(prefix, method)), VALUE): name})
