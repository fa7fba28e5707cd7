"""Compares two builds interleaved, over several fresh pairs of processes."""

import contextlib
import math
import random
import threading
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from time import monotonic
from typing import Any

from ..analysis.evidence import FACTOR
from ..analysis.findings import BROKEN_AS
from ..analysis.verdicts import chance_of_change, judge, log_ratio
from ..series import Outcome, Series
from ..store.comparisons import Status, Verdict
from . import disturbance
from .client import NotMeasuredError
from .interleave import interleave
from .side import Side, Version
from .suite import Case, Uses

Progress = Callable[[int, int], None]  # decided, of

_MAX_LANES = 4
_MAX_EXPLAINED = 40
_SUSPECT_SHARE = 100  # times the time of another series, for one that has very likely changed
_CHANGED_SHARE = 4  # and for one whose footprint has changed, against one whose has not
_PAIR_SECONDS = {Uses.CORE: 0.12, Uses.MACHINE: 0.12, Uses.GPU: 0.03}
_MAX_ROUNDS, _REFUTING_PAIRS = 40, 5
_SURE_PAIRS, _SURE_PAIRS_IF_SLIGHT = 10, 24
_SLIGHT, _BEYOND_CHANCE = math.log(1.07), math.log(1.3)
_SETTLED_CALL = 0.02  # seconds; to settle the heap of a longer one would cost more than its pair
_NOISE_PAIRS = 2  # of each case, since the suspects have many more


@dataclass
class _Trial:
    """The evidence on one case so far."""

    case: Case
    verdict: Verdict
    uses: Uses
    log_ratios: list[float] = field(default_factory=list)
    base_values: list[float] = field(default_factory=list)
    spent: float = 0
    busy: bool = False
    same_code: bool = False

    @property
    def open(self) -> bool:
        """Whether it should have another pair.

        Processes on a CPU differ by up to 10%, so a few pairs can agree by chance, the more so if they are forks of
        one import. A change of that order is sampled on while there is time.
        """
        status, size = self.verdict.status, abs(math.log(self.verdict.ratio or math.inf))
        by_chance = self.case.metric.timed and self.uses is not Uses.GPU and size < _BEYOND_CHANCE
        enough = _SURE_PAIRS_IF_SLIGHT if size < _SLIGHT else _SURE_PAIRS
        early = status in (Status.SLOWER, Status.FASTER) and by_chance and len(self.log_ratios) < enough
        return status is Status.UNDECIDED or early

    @property
    def refuted(self) -> bool:
        """Whether the pairs rule out half of the least change that stored points can have marked."""
        low, high, half = self.verdict.low or 0, self.verdict.high or math.inf, math.sqrt(FACTOR)
        return len(self.log_ratios) >= _REFUTING_PAIRS and 1 / half < low and high < half


class Comparison:
    """Samples each case until it is decided or the time is up. The CPU and the GPU each get `seconds`.

    `family` is how many cases are tested in all, where this comparison is one of several, and `width` the cores of a
    pair. Every case runs at least once, so that none is broken unseen, unless it is `strict`: that keeps to the
    limit, and stops at a case whose two footprints are the same.
    """

    def __init__(
        self,
        versions: list[Version],
        threshold: float,
        seconds: float,
        family: int = 0,
        width: int = 1,
        strict: bool = False,
        pair_seconds: float = 0,
    ) -> None:
        self._versions, self._strict, self._pair_seconds = versions, strict, pair_seconds
        self._threshold, self._seconds, self._family, self._width = threshold, seconds, family, width
        self._lock, self._stopped = threading.Lock(), False

    def run(
        self, cases: list[Case], progress: Progress, explain: bool = True, suspects: Container[Case] = ()
    ) -> list[Verdict]:
        """A verdict on each case, changes first. With `explain`, the largest say what differs between the builds.

        The `suspects` get enough pairs to be refuted, however unchanged their first ones look.
        """
        undecided = partial(Verdict, status=Status.UNDECIDED)
        self._trials = [_Trial(c, undecided(c.series, metric=c.metric.name), c.traits.uses or Uses.CORE) for c in cases]
        self._progress, self._suspects = progress, suspects
        for uses, lanes in ((Uses.CORE, _cpu_lanes(self._width)), (Uses.MACHINE, [None]), (Uses.GPU, [None])):
            self._start = monotonic()
            with ThreadPoolExecutor(len(lanes)) as pool:
                try:
                    list(pool.map(partial(self._lane, uses), lanes))
                except BaseException:
                    self._stopped = True  # the other lanes stop at their next case
                    raise
        trials = sorted(self._trials, key=lambda trial: trial.verdict.rank)
        if explain:
            self._explain([t for t in trials if t.verdict.status in (Status.SLOWER, Status.FASTER)][:_MAX_EXPLAINED])
        return [trial.verdict for trial in trials]

    @property
    def base_values(self) -> dict[Series, float]:
        """After `run`, the median value of each series in the first build."""
        return {trial.case.series: median(trial.base_values) for trial in self._trials if trial.base_values}

    def _lane(self, uses: Uses, cores: list[int] | None) -> None:
        base, head = (Side(version) for version in self._versions)
        served: set[Case] = set()
        with contextlib.closing(base), contextlib.closing(head):
            while batch := self._claim(uses):
                # Forks of one interpreter share its addresses and hashes, which would bias a case's pairs alike.
                if not served or not served.isdisjoint(trial.case for trial in batch):
                    seed, served = random.randrange(1, 2**32), set()
                    for side in (base, head):
                        side.renew(seed)
                for trial in batch:
                    served.add(trial.case)
                    if self._has_time(trial):
                        self._pair(trial, base, head, cores)
                    trial.busy = False
                for side in (base, head):
                    side.end_process()

    def _has_time(self, trial: _Trial) -> bool:
        """Whether the trial may have another pair.

        The hardware that shares a time limit gets it in proportion to its cases.
        """
        rivals = [t for t in self._trials if self._strict or (t.uses is Uses.GPU) == (trial.uses is Uses.GPU)]
        share = sum(t.uses is trial.uses for t in rivals) / len(rivals)
        in_time = monotonic() < self._start + share * self._seconds
        return not self._stopped and (in_time or not (trial.log_ratios or self._strict))

    def _claim(self, uses: Uses) -> list[_Trial]:
        """The cases for the next fresh pair of processes: the most urgent, and those that share a process with it."""

        def urgency(trial: _Trial) -> tuple[bool, float]:
            """The key that sorts trials.

            All get a first pair, which shows their footprints. Then the time goes where a change is likeliest.
            """
            if not trial.log_ratios:
                return False, trial.spent
            pairs, chance = len(trial.log_ratios), chance_of_change(trial.log_ratios, self._threshold, noise)
            if trial.case in self._suspects and not trial.refuted:
                chance = max(chance, 0.1)
            had = math.sqrt(pairs * trial.spent)  # a long case gets fewer pairs than a short one, but more time
            return True, had / (1 + _SUSPECT_SHARE * chance) * (_CHANGED_SHARE if trial.same_code else 1)

        with self._lock:
            timed = (t for t in self._trials if t.uses is uses and t.case.metric.timed)
            noise = median([abs(value) for trial in timed for value in trial.log_ratios[:_NOISE_PAIRS]] or [0])
            waiting = sorted((t for t in self._trials if t.uses is uses and t.open and not t.busy), key=urgency)
            if not waiting or not self._has_time(first := waiting[0]):
                return []
            batch = [t for t in waiting if t is first or (first.case.process and t.case.process == first.case.process)]
            for trial in batch:
                trial.busy = True
            return batch

    def _pair(self, trial: _Trial, base: Side, head: Side, cores: list[int] | None) -> None:
        start, case, number = monotonic(), trial.case, len(trial.log_ratios)
        order = -1 if number % 2 else 1
        sides = [base, head][::order]
        # A case that does not say what it uses first runs on any core, so that one with threads can show them.
        probe = bool(cores and not number and not case.traits.uses and case.metric.timed)
        warm = bool(number and case.metric.timed)  # the first pair shows the footprints
        # Two GPU sessions start side by side; on one core that would gain nothing.
        with ThreadPoolExecutor(2 if trial.uses is Uses.GPU else 1) as pool:
            seen = list(pool.map(lambda side: side.open(case, number, cores, probe, warm), sides))
        values = None
        with contextlib.suppress(NotMeasuredError):
            if probe and any(first.get("parallel") for first in seen):
                trial.uses = Uses.MACHINE
            elif not base.error and not head.error:
                warming = max(first.get("seconds", 0) for first in seen)
                call = trial.base_values[0] if trial.base_values else warming
                if case.metric.timed and call < _SETTLED_CALL:
                    for side in sides:
                        side.settle()
                rounds = _MAX_ROUNDS if case.metric.timed else 1
                least = 1 if warming > 1 else 2
                seconds = self._pair_seconds or _PAIR_SECONDS[trial.uses]
                values = interleave([side.sample for side in sides], rounds, seconds, least)[::order]
        if values and not number:
            old, new = (side.footprint(case) for side in sides)
            trial.same_code = bool(old and old == new)
        for side in sides:
            with contextlib.suppress(NotMeasuredError):
                if (base.error or head.error) and not side.error:  # it may be no better
                    side.sample()
            side.tear_down()
        if base.error or head.error:
            trial.verdict = _without_values(trial.verdict, base.error, head.error)
        elif values:
            trial.log_ratios.append(median(map(log_ratio, *values)))
            trial.base_values.append(median(values[0]))
            trial.verdict = self._judge(trial, median(values[0]), median(values[1]))
        trial.spent += monotonic() - start
        self._progress(sum(not t.open for t in self._trials), len(self._trials))

    def _judge(self, trial: _Trial, old: float, new: float) -> Verdict:
        case, family = trial.case, max(self._family, len(self._trials))
        verdict = judge(case.series, trial.log_ratios, self._threshold, family)
        verdict = replace(verdict, metric=case.metric.name, same_code=trial.same_code)
        if trial.same_code and self._strict:
            return Verdict(case.series, Status.SAME, metric=case.metric.name, same_code=True)
        if case.metric.timed or old == new:
            return verdict
        verdict = replace(verdict, differences={case.metric.name: [old, new]})
        return verdict if min(old, new) > 0 else replace(verdict, ratio=None, low=None, high=None)

    def _explain(self, trials: list[_Trial]) -> None:
        trials = [trial for trial in trials if trial.case.traits.explains and trial.case.metric.timed]

        def facts(version: Version) -> list[dict[str, Any] | None]:
            with contextlib.closing(Side(version)) as side:
                return [side.explain(trial.case) for trial in trials]

        with ThreadPoolExecutor(2) as pool:
            for trial, old, new in zip(trials, *pool.map(facts, self._versions), strict=True):
                if old is not None and new is not None:
                    differing = {f: [old.get(f), new.get(f)] for f in old | new if old.get(f) != new.get(f)}
                    trial.verdict = replace(trial.verdict, differences=differing)


def _without_values(so_far: Verdict, base: NotMeasuredError | None, head: NotMeasuredError | None) -> Verdict:
    verdict = partial(Verdict, so_far.series, metric=so_far.metric)
    absent = next((error for error in (head, base) if error and error.outcome is Outcome.ABSENT), None)
    if absent and not (head and head.outcome.broken):
        return verdict(Status.NOT_MEASURED, detail=absent.detail)
    if head is None:
        return verdict(Status.NEW, detail=f"before: {base}")
    if base and not head.outcome.broken:
        return verdict(Status.NOT_MEASURED, detail=head.detail)
    return verdict(
        Status.ALREADY_BROKEN if base and base.outcome.broken else BROKEN_AS[head.outcome], detail=head.detail
    )


def _cpu_lanes(width: int) -> list[Any]:
    """Sets of cores. Both sides of a pair share one, so that whatever slows a core slows them alike."""
    cores = disturbance.cores()
    lanes = [cores[first : first + width] for first in range(0, len(cores) - width + 1, width)]
    return lanes[:: max(1, len(lanes) // _MAX_LANES)][:_MAX_LANES] or [None]
