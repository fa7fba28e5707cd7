"""One case of a comparison: its profiles, its pairs of processes, and the reason for a change."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import median
from time import monotonic
from typing import Any

from ..analysis.findings import BROKEN_AS
from ..analysis.verdicts import Pair, judge, log_ratios_of, means_of_equally_many
from ..series import Outcome
from ..verdict import Status, Verdict
from . import blame, schedule
from .client import NotMeasuredError
from .interleave import interleave
from .reach import Changes
from .side import Side, Version
from .suite import Case, Uses

SAME_CODE = "they run the same code"
NEW_BENCHMARK = "the base does not have this benchmark"
_NOT_FOUND = "ValueError: Could not find benchmark"  # as asv_runner says it
_GPU_SHARE = 0.2  # of the time for a pair on a CPU
_LONG_TURN = 0.1  # seconds, with its setup. A process may take just one such
_PROFILED_PAIRS, _PROFILED_SECONDS = 4, 5.0  # at most, to explain a change
_PROFILED_TURN_SECONDS = 0.3
_HINT, _LEAST_HINTING_CALL = 2.0, 0.005  # a profiled call of this length, and so many times slower, goes first


class Trial:
    """The evidence on one case so far.

    `suites` are the two versions with the checkout's benchmarks, and then those to try if the base cannot run them.
    In the last of these each side has its own. `edits_suite` says that the head has brought the checkout's.
    """

    def __init__(
        self,
        case: Case,
        suites: Sequence[Sequence[Version]],
        threshold: float,
        suspected: float | None,
        family: int,
        edits_suite: bool,
    ) -> None:
        self.case, self.threshold, self._suites, self._family = case, threshold, list(suites), family
        self._suspected, self._edits_suite = suspected, edits_suite
        self._first_verdict: Verdict | None = None  # with the checkout's benchmarks, while others are tried
        self.spent = self._pair_cost = 0.0
        self._start_over()

    def _start_over(self) -> None:
        case = self.case
        self.versions = tuple(self._suites.pop(0))
        self.verdict = Verdict(
            case.series, Status.UNDECIDED, metric=case.metric.name, higher_is_better=case.higher_is_better
        )
        self.uses = case.traits.uses or Uses.CORE
        self._in_device_time = self.uses is Uses.GPU  # until its profile shows a wall clock, which times the host too
        self.profiled = self._tried_apart = False
        # whether it is profiled while other cases use the GPU
        self.in_crowd = self.uses is Uses.GPU and case.traits.parallel_setup and not case.cache
        self.apart = False  # whether its sides run one after the other, each newly imported, and nothing beside them
        self.remakes_cache = False  # whether each of its processes gets a new `setup_cache`
        self.base_values: list[float] = []
        self._expected = self._suspected
        self._checked = False  # whether a process 0 has run to its end, in which a benchmark may check its answer
        self._childless = False
        self._pairs: list[Pair] = []
        self._values: tuple[float, float] | None = None
        self._profiles: list[list[blame.Turn]] = [[], []]
        self._profiled_pairs, self._profiled_seconds = 0, 0.0

    @property
    def standing(self) -> schedule.Standing:
        steady = not self.case.metric.timed or self._in_device_time
        cost, alone = self._pair_cost, self.apart or self.uses is not Uses.CORE
        return schedule.Standing(self.verdict, self.threshold, self.spent, self._expected, steady, cost, alone)

    @property
    def process(self) -> object:
        """Equal for the trials that share their processes."""
        return (self.case.process, self.versions) if self.case.process and not self.apart else self

    @property
    def wants_profiles(self) -> bool:
        """Whether it has changed, and more profiles would say better why."""
        most = 1 if self._in_device_time else _PROFILED_PAIRS
        enough = self._profiled_pairs >= most or self._profiled_seconds > _PROFILED_SECONDS
        decided = self.verdict.status.changed and not schedule.wants_pair(self.standing)
        return decided and self.case.metric.timed and not enough

    def conclusion(self) -> Verdict:
        verdict = schedule.conclude(self.standing)
        if not self._values or self.case.metric.timed or self._values[0] == self._values[1]:
            return verdict
        verdict = replace(verdict, differences={self.case.metric.name: list(self._values)})
        return verdict if min(self._values) > 0 else replace(verdict, ratio=None, low=None, high=None)

    def profile(self, sides: Sequence[Side], changes: Changes | None) -> None:
        """Sees whether it runs changed code. If either side fails here, it does, and its first pair will tell more."""
        crowded, self.in_crowd = self.in_crowd, False
        with ThreadPoolExecutor(len(sides) if crowded else 1) as pool:
            found = list(pool.map(lambda side: side.profile(self.case), sides))
        if crowded and not all(found):  # the others may have had the GPU's memory, so it is profiled again alone
            return
        self.profiled = True
        base, head = found
        if not (base and head):
            self._without_values(sides)
            return
        (base_profile, old), (head_profile, new) = base, head
        profiles = base_profile, head_profile
        if self._first_verdict and old["version"] != new["version"]:
            self.verdict = replace(self._first_verdict, detail="its benchmark was edited, and runs on one side only")
            return
        self._checked, self._childless = True, not (old["whole"] or new["whole"])
        self._in_device_time &= not (old["wall_time"] or new["wall_time"])
        self.apart |= self.case.metric.timed and old["most_turns"] == new["most_turns"] == 1
        if not self.case.traits.uses:
            self.apart |= not set(old["wrote"]).isdisjoint(new["wrote"])  # or one side would read the other's file
            if old["parallel"] or new["parallel"]:
                self.uses = Uses.MACHINE
        same = bool(changes and changes.same_code(profiles))
        screened = self._suspected is None and bool(changes and (same or not changes.reach(profiles)))
        self.verdict = replace(self.verdict, same_code=same, screened=screened)
        much_longer = new["seconds"] > max(_HINT * old["seconds"], _LEAST_HINTING_CALL)
        if much_longer and self.case.metric.timed and not (same or crowded):
            self._expected = self._expected or _HINT

    def leave_out(self) -> None:
        """Ends it without a measurement, since its two footprints are the same."""
        self.profiled = True
        self.verdict = replace(self.verdict, status=Status.NOT_MEASURED, detail=SAME_CODE, same_code=True)

    def pair(self, sides: Sequence[Side], seconds: float = 0) -> None:
        """Adds the ratio of one pair of fresh processes."""
        thorough, start = schedule.is_thorough(self.standing), monotonic()
        seconds = seconds or schedule.pair_seconds(self.standing) * (_GPU_SHARE if self._in_device_time else 1)
        if not (turns := self._turns(sides, Side.samples, seconds, settle=thorough)):
            self._without_values(sides)
            return
        values = means_of_equally_many(*turns)
        self._pair_cost = monotonic() - start
        self._checked, self._values = True, (median(values[0]), median(values[1]))
        self.base_values.append(self._values[0])
        old, new = reversed(values) if self.case.higher_is_better else values
        self._pairs.append(Pair.of(old, new))
        found = judge(self.case.series, log_ratios_of(self._pairs), self.threshold, self._family)
        self.verdict = replace(
            self.verdict, status=found.status, ratio=found.ratio, low=found.low, high=found.high, pairs=found.pairs
        )

    def explain(self, sides: Sequence[Side], changes: Changes | None) -> None:
        """Profiles one more pair, and names the functions that took the time. The first gives the benchmark's facts."""
        start = monotonic()
        facts: dict[Side, Any] = {}
        asks = self.case.traits.explains and not self._profiled_pairs
        turns = self._turns(sides, Side.sample_profile, _PROFILED_TURN_SECONDS, facts=facts if asks else None)
        self._profiled_pairs += 1
        self._profiled_seconds += monotonic() - start
        if turns and not self._in_device_time:  # no function on the host takes a device's time
            old, new = self._profiles = [earlier + more for earlier, more in zip(self._profiles, turns, strict=True)]
            functions = blame.culprits(changes, old, new, self.verdict.ratio or 1, median(self.base_values))
            self.verdict = replace(self.verdict, functions=functions)
        if len(facts) == 2 and all(isinstance(each, dict) for each in facts.values()):
            was, now = (facts[side] for side in sides)
            differing = {fact: [was.get(fact), now.get(fact)] for fact in was | now if was.get(fact) != now.get(fact)}
            self.verdict = replace(self.verdict, differences=differing)

    def _turns(
        self,
        sides: Sequence[Side],
        take: Callable[[Side], Any],
        seconds: float,
        settle: bool = False,
        facts: dict[Side, Any] | None = None,
    ) -> list[list[Any]] | None:
        """What `take` gives at each turn of the base and of the head, or None if either has an `error`.

        `facts` is filled with what each side's `explain_call` says after that.
        """
        number = len(self._pairs) + self._profiled_pairs
        ordered = list(reversed(sides) if number % 2 else sides)
        taken: dict[Side, list[Any]] = {}

        def open_on(side: Side) -> dict[str, Any]:
            if self.remakes_cache:
                side.version.caches.forget(self.case)
            return side.open(self.case, number + 1 if self._checked else number, settle, self._childless)

        def run(group: list[Side], exactly: int = 0) -> None:
            try:
                # Two GPU sessions start side by side; on one core that would gain nothing.
                with ThreadPoolExecutor(len(group) if self.uses is Uses.GPU else 1) as pool:
                    opened = [each for each in pool.map(open_on, group) if each]
                least, most = (exactly, exactly) if exactly else _turn_limits(opened)
                running = [side for side in group if not side.error]
                with contextlib.suppress(NotMeasuredError):
                    samplers = [partial(take, side) for side in running]
                    found = interleave(samplers, most, seconds * len(group) / 2, least)
                    taken.update(zip(running, found, strict=True))
                if facts is not None:
                    facts.update((side, side.facts()) for side in group)
            finally:
                for side in group:
                    side.tear_down()

        if self.apart:
            run(ordered[:1])
            ordered[0].end_process()
            run(ordered[1:], exactly=len(taken.get(ordered[0], ())))
        else:
            run(ordered)
        return None if any(side.error for side in sides) else [taken[side] for side in sides]

    def _without_values(self, sides: Sequence[Side]) -> None:
        """Decides what an error means. A failure may be due to the other side or the profiler, so it is tried apart."""
        base, head = (side.error for side in sides)
        built = (side for side in sides if side.error is not side.version.build)
        failed = [side for side in built if side.error and side.error.outcome is Outcome.FAILED]
        if failed and not self._tried_apart:
            self.apart = self._tried_apart = True
            return
        first = self._first_verdict
        base_lacks_it = bool(base and base.detail.startswith(_NOT_FOUND))
        if first is None:
            self.verdict = _of_errors(self.verdict, base, head)
            if sides[0] in failed and self.verdict.status is Status.NEW:
                self._try_with(self._suites)
            elif sides[0] in failed and self.verdict.status is Status.ALREADY_BROKEN and self._edits_suite:
                self._try_with(self._suites[-1:])  # it was broken only if it is so with the base's own file
        elif first.status is Status.ALREADY_BROKEN:
            self.verdict = _of_errors(first, None if base_lacks_it else base, head)
        else:
            self.verdict = replace(first, detail=NEW_BENCHMARK) if base_lacks_it else first
            if not base:  # the head cannot run the base's file, so each side gets its own
                self._try_with(self._suites)

    def _try_with(self, suites: list[Sequence[Version]]) -> None:
        if suites:
            self._first_verdict, self._suites = self.verdict, suites
            self._start_over()


def _turn_limits(opened: list[dict[str, Any]]) -> tuple[int, int]:
    """The least and the most turns for sessions that have given these answers to `open`."""
    least = max((each["least_turns"] for each in opened), default=1)
    most = max((each["most_turns"] for each in opened), default=1)
    if all(each["seconds"] < _LONG_TURN for each in opened):
        least = max(least, 2)
    return least, most


def _of_errors(so_far: Verdict, base: NotMeasuredError | None, head: NotMeasuredError | None) -> Verdict:
    def verdict(status: Status, detail: str) -> Verdict:
        return Verdict(so_far.series, status, detail=detail, metric=so_far.metric)

    absent = next((error for error in (head, base) if error and error.outcome is Outcome.ABSENT), None)
    if absent and not (head and head.outcome.broken):
        return verdict(Status.NOT_MEASURED, absent.detail)
    if head is None:
        return verdict(Status.NEW, f"before: {base}")
    if base and not head.outcome.broken:
        return verdict(Status.NOT_MEASURED, head.detail)
    return verdict(Status.ALREADY_BROKEN if base and base.outcome.broken else BROKEN_AS[head.outcome], head.detail)
