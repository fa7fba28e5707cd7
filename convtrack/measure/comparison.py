"""Compare two versions of the library, or of torch, in turns, over several fresh pairs of processes."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

from ..analysis.verdicts import Verdict, judge
from ..conv.series import Series, threads
from ..conv.timers import in_turns
from .client import NotMeasuredError, Remote, Worker

Progress = Callable[[int, int], None]  # decided, of

_MOST_LANES = 4
_MOST_EXPLAINED = 40
# Times the time of another series: for one estimated above the threshold, and if its interval also excludes no change.
_SUSPECT_SHARE, _LIKELY_SHARE = 12, 50
_TURN_SECONDS = {"cpu": 0.12, "cuda": 0.03}


class Version(NamedTuple):
    """One side of a comparison. Without a library, it is the worker's torch."""

    worker: Worker
    library: Path | None


@dataclass
class _Trial:
    """The evidence on one series so far."""

    series: Series
    verdict: Verdict
    log_ratios: list[float] = field(default_factory=list)
    spent: float = 0
    busy: bool = False

    @property
    def open(self) -> bool:
        return self.verdict.status == "undecided"


class _Side:
    """One version's process for one batch of series. It is replaced if it fails."""

    def __init__(self, version: Version, device: str, cores: list[int] | None) -> None:
        self._start = partial(version.worker.session, version.library, cores, gpu=device == "cuda")
        self._remote: Remote | None = None
        self.error: NotMeasuredError | None = None

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Remote]:
        try:
            assert self._remote
            yield self._remote
        except NotMeasuredError as error:
            self.error = error
            if error.status == "failed":
                self.close()
            raise

    def open(self, series: Series, check: bool) -> None:
        self.error = None
        try:
            self._remote = self._remote or self._start()
            with self._asking() as remote:
                remote.open(series, check)
        except NotMeasuredError as error:
            self.error = error

    def sample(self) -> float:
        with self._asking() as remote:
            return float(remote.ask("sample"))

    def close(self) -> None:
        if self._remote:
            self._remote.close()
        self._remote = None


class Comparison:
    """Samples each series until it is decided or the time is up. The CPU and the GPU each get `seconds`.

    `family` is how many series are tested in all, where this comparison is one of several.
    """

    def __init__(self, base: Version, head: Version, threshold: float, seconds: float, family: int = 0) -> None:
        self._versions = (base, head)
        self._threshold, self._seconds, self._family = threshold, seconds, family
        self._lock = threading.Lock()

    def run(self, series: list[Series], progress: Progress = lambda decided, total: None) -> list[Verdict]:
        self._trials = [_Trial(s, Verdict(s.name, "undecided")) for s in series]
        self._progress = progress
        for version in self._versions:
            version.worker.start()
        for device, lanes in (("cpu", _cpu_lanes()), ("cuda", [None])):
            self._deadline = monotonic() + self._seconds
            with ThreadPoolExecutor(len(lanes)) as pool:
                try:
                    list(pool.map(partial(self._lane, device), lanes))
                finally:
                    self._deadline = -math.inf  # after Ctrl-C the lanes stop at their next series
        return sorted((trial.verdict for trial in self._trials), key=lambda verdict: verdict.rank)

    def _lane(self, device: str, cores: list[int] | None) -> None:
        while batch := self._claim(device):
            base, head = (_Side(version, device, cores) for version in self._versions)
            with contextlib.closing(base), contextlib.closing(head):
                for trial in batch:
                    if self._has_time(trial):
                        self._pair(trial, base, head)
                    trial.busy = False

    def _has_time(self, trial: _Trial) -> bool:
        """However short the time, every series is run once, so that none is broken unseen."""
        return monotonic() < self._deadline or (not trial.log_ratios and self._deadline > -math.inf)

    def _claim(self, device: str) -> list[_Trial]:
        """The series for the next fresh pair of processes: one on the CPU, many on the GPU, where a start is slow."""

        def share(verdict: Verdict) -> int:
            if abs(math.log(verdict.ratio or 1)) <= math.log1p(self._threshold):
                return 1
            return _SUSPECT_SHARE if (verdict.low or 0) <= 1 <= (verdict.high or math.inf) else _LIKELY_SHARE

        def urgency(trial: _Trial) -> tuple[int, float]:
            return min(len(trial.log_ratios), 3), trial.spent / share(trial.verdict)

        with self._lock:
            waiting = [t for t in self._trials if t.series.device == device and t.open and not t.busy]
            batch = sorted(filter(self._has_time, waiting), key=urgency)[: 1 if device == "cpu" else None]
            for trial in batch:
                trial.busy = True
            return batch

    def _pair(self, trial: _Trial, base: _Side, head: _Side) -> None:
        start = monotonic()
        order = -1 if len(trial.log_ratios) % 2 else 1
        sides = [base, head][::order]
        # Two GPU sessions start side by side; on one core that would gain nothing.
        with ThreadPoolExecutor(2 if trial.series.device == "cuda" else 1) as pool:
            list(pool.map(lambda side: side.open(trial.series, check=not trial.log_ratios), sides))
        if not base.error and not head.error:
            with contextlib.suppress(NotMeasuredError):
                samplers = [side.sample for side in sides]
                old, new = in_turns(samplers, 40, _TURN_SECONDS[trial.series.device], least=2)[::order]
                trial.log_ratios.append(median(math.log(b / a) for a, b in zip(old, new, strict=True)))
        name = trial.series.name
        if base.error or head.error:
            trial.verdict = _without_times(name, base.error, head.error)
        else:
            trial.verdict = judge(name, trial.log_ratios, self._threshold, max(self._family, len(self._trials)))
        trial.spent += monotonic() - start
        self._progress(sum(not t.open for t in self._trials), len(self._trials))

    def explain(self, verdicts: list[Verdict], series: dict[str, Series]) -> list[Verdict]:
        """`verdicts`, the largest changes with what the two versions do differently."""
        names = [verdict.series for verdict in verdicts if verdict.status in ("slower", "faster")][:_MOST_EXPLAINED]
        if not names:
            return verdicts

        def facts(version: Version) -> dict[str, Any]:
            found = {}
            with contextlib.suppress(NotMeasuredError), version.worker.session(version.library) as session:
                for name in names:
                    session.open(series[name], check=False)
                    found[name] = session.ask("explain")
            return found

        with ThreadPoolExecutor(2) as pool:
            before, after = pool.map(facts, self._versions)
        differences = {name: _differences(before[name], after[name]) for name in before.keys() & after.keys()}
        return [replace(verdict, differences=differences.get(verdict.series, {})) for verdict in verdicts]


def _differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[object]]:
    return {fact: [before.get(fact), after.get(fact)] for fact in before | after if before.get(fact) != after.get(fact)}


def _without_times(name: str, base: NotMeasuredError | None, head: NotMeasuredError | None) -> Verdict:
    if head is None and base and base.status == "absent":
        return Verdict(name, "not measured", detail=base.detail)
    if head is None:
        return Verdict(name, "new", detail=f"before: {base}")
    if head.status in ("wrong", "failed"):
        return Verdict(name, head.status, detail=head.detail)
    return Verdict(
        name, "not measured" if base or head.status == "absent" else "no longer supported", detail=head.detail
    )


def _cpu_lanes() -> list[Any]:
    """Sets of cores. Both sides of a pair share one, so that whatever slows a core slows them alike."""
    if not hasattr(os, "sched_getaffinity"):
        return [None]
    cores, width = sorted(os.sched_getaffinity(0)), threads()
    lanes = [cores[first : first + width] for first in range(0, len(cores) - width + 1, width)]
    return lanes[:: max(1, len(lanes) // _MOST_LANES)][:_MOST_LANES] or [None]
