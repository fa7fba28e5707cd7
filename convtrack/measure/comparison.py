"""Compares two builds: profiles each case, and then runs rounds of interleaved pairs until each has its verdict."""

import contextlib
import math
import random
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from time import monotonic
from typing import Protocol

from ..analysis.verdicts import LEAST_PAIRS
from ..series import Series
from ..verdict import THRESHOLD, Verdict
from . import disturbance, schedule
from .caches import Cache
from .client import NotMeasuredError, OutOfTimeError
from .footprint import Loaded
from .reach import Changes, Profile
from .side import Side, Version
from .suite import Case, Uses
from .trial import Trial

_MAX_LANES = 4
Step = Callable[[Trial, Sequence[Side]], None]


class Progress(Protocol):
    def __call__(self, done: int, total: int, seconds_left: float | None = None) -> None: ...


def unwatched(done: int, total: int, seconds_left: float | None = None) -> None:
    """The progress of a comparison that nobody looks at."""


@dataclass(frozen=True)
class Terms:
    """What is asked of a comparison."""

    threshold: Callable[[Series], float] = lambda series: THRESHOLD
    seconds: float = math.inf  # from when both sides are built
    deadline: float = math.inf  # on the monotonic clock
    suspects: Mapping[Case, float] = field(default_factory=dict)  # each with the ratio to confirm or refute
    changed_only: bool = False  # leaves out the cases whose footprints are the same, unless they are suspects
    edits_suite: bool = False  # whether the head has brought the checkout's benchmarks, and answers for them
    explain: bool = True
    interruptible: bool = False  # whether Ctrl-C ends it as a limit would, with the verdicts so far
    family: int = 0  # how many cases are tested in all, where this comparison is one of several
    width: int = 1  # the cores of a pair
    pair_seconds: float = 0  # for the turns of a pair, in place of the usual


class Comparison:
    """`suites` are as `Trial` takes them. `changes` is None where the builds cannot be told apart by their code."""

    def __init__(self, suites: Sequence[Sequence[Version]], terms: Terms, changes: Changes | None = None) -> None:
        self._suites, self._terms, self._changes = suites, terms, changes
        self._lanes, self._stopped = _cpu_lanes(terms.width), False
        self._remade: dict[tuple[Version, str], bool] = {}
        self._making_caches = threading.Lock()

    def run(self, cases: list[Case], progress: Progress = unwatched) -> list[Verdict]:
        """A verdict on each case, changes first."""
        terms, family = self._terms, max(self._terms.family, len(cases))
        self._deadline, self._progress, self._shown = min(terms.deadline, monotonic() + terms.seconds), progress, 0.0
        self._halfway = (monotonic() + self._deadline) / 2
        self._trials = [
            Trial(case, self._suites, terms.threshold(case.series), terms.suspects.get(case), family, terms.edits_suite)
            for case in cases
        ]
        if terms.changed_only and self._changes and self._changes.same_code([Profile(Loaded(whole=True))] * 2):
            for trial in (trial for trial in self._trials if trial.case not in terms.suspects):
                trial.leave_out()  # no case need run to show that
        endings = (OutOfTimeError, KeyboardInterrupt) if terms.interruptible else (OutOfTimeError,)
        with contextlib.suppress(*endings):
            while self._next_round():
                pass
        return sorted((trial.conclusion() for trial in self._trials), key=lambda verdict: verdict.rank)

    @property
    def base_values(self) -> dict[Series, float]:
        """After `run`, the median value of each series in the first build."""
        return {trial.case.series: median(trial.base_values) for trial in self._trials if trial.base_values}

    def _next_round(self) -> bool:
        """Does what is most urgent, and returns whether there was anything."""
        now, profiled = monotonic(), [trial for trial in self._trials if trial.profiled]
        standings, left = [trial.standing for trial in profiled], self._deadline - now
        due = [profiled[index] for index in schedule.next_round(standings, left, len(self._lanes))]
        waiting = [trial for trial in self._trials if not trial.profiled]
        if unexplained := [trial for trial in profiled if self._terms.explain and trial.wants_profiles]:
            self._round(unexplained, lambda trial, sides: trial.explain(sides, self._changes))
        elif waiting and (now < self._halfway or not (due and schedule.is_thorough(due[0].standing))):
            # Under a time limit, half is kept for the changed code that has been found by then.
            self._profile_all(waiting, until=self._halfway if now < self._halfway else now + left / 2)
        elif due:
            # The first pairs show what a pair costs, and must leave the time to finish what they began.
            until = math.inf if any(trial.verdict.pairs for trial in due) else now + left / LEAST_PAIRS
            self._round(due, lambda trial, sides: trial.pair(sides, self._terms.pair_seconds), until=until)
        return bool(unexplained or waiting or due)

    def _profile_all(self, trials: list[Trial], until: float) -> None:
        """Nothing is timed here, so GPU cases that allow it are set up side by side, and compile on many cores."""
        if not (crowd := [trial for trial in trials if trial.in_crowd]):
            return self._round(trials, self._profile, pinned=False, until=until)
        count, queue = min(len(crowd), disturbance.parallel_setups()), deque[list[Trial]]()
        for batch in _by_process(crowd):  # one that would keep the others waiting is spread over the lanes
            queue += [[trial] for trial in batch] if len(batch) > len(crowd) / count else [batch]
        self._run_lanes(queue, [None] * min(count, len(queue)), self._profile, until)

    def _round(self, trials: list[Trial], step: Step, pinned: bool = True, until: float = math.inf) -> None:
        """Takes a step for each trial: side by side for those that need one core, and in turn for the rest.

        Without `pinned` a case may use every core, so that one with threads can show them.
        """
        groups: dict[tuple[Uses, bool], deque[list[Trial]]] = defaultdict(deque)
        for batch in _by_process(trials):
            groups[batch[0].uses, batch[0].apart].append(batch)
        for (uses, apart), queue in groups.items():
            count = len(queue) if uses is Uses.CORE and not apart else 1
            lanes = [cores if pinned and uses is Uses.CORE else None for cores in self._lanes[:count]]
            self._run_lanes(queue, lanes, step, until)

    def _run_lanes(
        self, queue: deque[list[Trial]], lanes: Sequence[list[int] | None], step: Step, until: float
    ) -> None:
        warm = [trial.case for batch in queue for trial in batch if not trial.apart]
        with ThreadPoolExecutor(len(lanes)) as pool:
            try:
                list(pool.map(partial(self._lane, queue, step, warm, until), lanes))
            except BaseException:
                self._stopped = True
                raise

    def _time_is_up(self) -> bool:
        return self._stopped or monotonic() >= self._deadline

    def _lane(
        self, queue: deque[list[Trial]], step: Step, warm: list[Case], until: float, cores: list[int] | None
    ) -> None:
        # Forks of one interpreter share its addresses and hashes, so each pair of a case comes from new ones.
        seed, process = random.randrange(1, 2**32), None
        sides: dict[Version, Side] = {}
        with contextlib.ExitStack() as stack:
            for trial in _take(queue):
                if trial.process != process:
                    process = trial.process
                    for side in sides.values():
                        side.end_process()
                for version in trial.versions:
                    if version not in sides:
                        sides[version] = Side(version, cores, seed, warm, self._time_is_up)
                        stack.callback(sides[version].close)
                start = monotonic()
                step(trial, [sides[version] for version in trial.versions])
                trial.spent += monotonic() - start
                self._show_progress()
                if monotonic() > until:
                    break

    def _profile(self, trial: Trial, sides: Sequence[Side]) -> None:
        if trial.case.cache:
            with self._making_caches, contextlib.suppress(NotMeasuredError):  # the profile meets that error again
                if (key := (sides[0].version, trial.case.cache)) not in self._remade:
                    self._remade[key] = self._must_be_remade(trial.case, sides)
                trial.apart = trial.remakes_cache = self._remade[key]
        trial.profile(sides, self._changes)
        if self._terms.changed_only and trial.verdict.same_code and trial.verdict.screened:
            trial.leave_out()

    def _must_be_remade(self, case: Case, sides: Sequence[Side]) -> bool:
        """Runs a `setup_cache` on both sides, and sees to it that their data differ by nothing but the commit.

        Where it writes to a fixed path or makes other data each time, the sides share one cache. If it also runs
        changed code they cannot, and each process needs a new one.
        """
        old, new = (side.version.caches.get(case, side.launcher) for side in sides)
        clash = bool(old.wrote & new.wrote)
        if not clash:
            if (digest := old.digest()) == new.digest():
                return False
            again = sides[0].version.caches.make(case, sides[0].launcher)
            if isinstance(again, Cache) and again.digest() == digest:
                return False
        changes, profiles = self._changes, (old.profile, new.profile)
        if changes and (changes.same_code(profiles) or not (clash or changes.reach(profiles))):
            sides[0].version.caches.made[case.cache] = old._replace(folder=new.folder)
            return False
        return True

    def _show_progress(self) -> None:
        if monotonic() > self._shown + 0.5 + len(self._trials) / 500:  # it looks at every case
            self._shown, standings = monotonic(), [trial.standing for trial in self._trials]
            left = min(schedule.seconds_left(standings, len(self._lanes)), self._deadline - monotonic())
            self._progress(sum(not schedule.wants_pair(each) for each in standings), len(standings), left)


def _by_process(trials: list[Trial]) -> list[list[Trial]]:
    batches: dict[object, list[Trial]] = defaultdict(list)
    for trial in trials:
        batches[trial.process].append(trial)
    return list(batches.values())


def _take(queue: deque[list[Trial]]) -> Iterator[Trial]:
    """The trials of one batch after another, while other lanes take theirs."""
    with contextlib.suppress(IndexError):
        while True:
            yield from queue.popleft()


def _cpu_lanes(width: int) -> list[list[int]]:
    """Sets of cores. Both sides of a pair share one, so that whatever slows a core slows them alike."""
    cores = disturbance.cores()
    lanes = [cores[first : first + width] for first in range(0, len(cores) - width + 1, width)]
    return lanes[:: max(1, len(lanes) // _MAX_LANES)][:_MAX_LANES] or [cores]
