"""What may be said of a series between two commits. `asv compare`, the alerts and the site all ask here."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from ..series import Signal
from ..store.history import Key, Point
from ..upgrade import Upgrade
from ..verdict import THRESHOLD, Basis, Status, Verdict
from . import pooling
from .changes import Values, noise
from .dips import habitual_dips
from .pooling import ALWAYS_MARKED
from .verdicts import log_ratio

FACTOR = 1.1  # asv's default, by which stored points must differ to be marked without a comparison
MARKED_DEVIATIONS, SUSPECT_DEVIATIONS = 4.5, 2.0
LIMIT = math.log1p(THRESHOLD)
# The least deviation of a point: in a series too short to show its noise, and in any other.
_RATIO_NOISE, _RAW_NOISE, ENOUGH_POINTS = (0.04, 0.0), (0.1, 0.02), 8
_ENOUGH_TRACKS, _NOISE_POINTS = 10, 20  # to tell a machine's usual noise, and the newest points of each that do
_ROBUST_POINTS = 3  # of which the median takes no notice of one spike
_LEAST_DISAGREEMENT = 1.5  # between noisy points of one footprint, below which they are pooled all the same
_DISTURBED_WEIGHT = 0.25
_DEVICE_TIME_NOISE = 0.1  # at the GPU's power limit
DISPUTED = "the stored points differ grossly, and an interleaved comparison does not: one of them is at fault"
_NO_CAUSE = "the code is the same, but the stored points differ"
_REFERENCE_MOVED = "its ratio to the reference moved, but its own time on the GPU did not"
DECIDED = (Status.SAME, Status.SLOWER, Status.FASTER)


class Trial(NamedTuple):
    """The verdict of an interleaved comparison on one series, between two commits given as positions."""

    machine: str
    environment: str
    base: int
    head: int
    verdict: Verdict


class Level(NamedTuple):
    """All that is known of a track at one commit."""

    code: int  # equal where the code is the same
    setup: int  # equal where the points can be compared
    value: float  # of all the points of that code and setup
    weight: float  # their number, in which a disturbed one counts for less
    # From the first point up to here: the sum of the logs of the confirmed changes, and the changes of code that no
    # comparison has tested, or has left undecided.
    effect: float = 0
    untested: int = 0
    undecided: int = 0


class Track:
    """The points of one metric of a series on one machine, with the comparisons that were made of that series.

    `contents` numbers the library's files at each position, and stands in where a point has no footprint. `threshold`
    is the config's for this series. Where `higher_is_better`, `points` hold costs in place of the values.
    `device_times` are the times on a GPU behind its ratios.
    """

    def __init__(
        self,
        key: Key,
        points: list[Point],
        contents: Sequence[object],
        trials: Sequence[Trial] = (),
        threshold: float | None = None,
        higher_is_better: bool = False,
        device_times: Sequence[Point] = (),
    ) -> None:
        self.key, self.all_points, self._contents = key, points, contents
        self.threshold, self.higher_is_better, self._device_times = threshold, higher_is_better, device_times
        self.points = [point for point in points if point.value is not None]
        self._positive = not higher_is_better or all((point.value or 0) > 0 for point in self.points)
        if higher_is_better:
            self.points = [point._replace(value=self.flipped(point.value or 0)) for point in self.points]
        self.spike = 0.0  # see `share_noise`
        self.usual_noise = math.inf
        alike = ((trial.base, trial.head) for trial in trials if trial.verdict.same_code)
        self._same_footprint = pooling.by_footprint(self.points, contents, alike)
        self._trials = [t for t in trials if t.machine == key.machine and t.environment in ("", key.environment)]

    def flipped(self, value: float) -> float:
        """A value as a cost, which is better when it is lower, or a cost as its value."""
        return value if not self.higher_is_better else 1 / value if self._positive else -value

    def ratio(self, old: float, new: float) -> float | None:
        """That of two costs, where it means something."""
        return new / old if old > 0 and new > 0 and self._positive else None

    @cached_property
    def _alike(self) -> list[list[int]]:
        """The indices of the points of each footprint and setup that has several."""
        alike = defaultdict(list)
        for index, (code, point) in enumerate(zip(self._same_footprint, self.points, strict=True)):
            alike[code, point.setup].append(index)
        return [indices for indices in alike.values() if len(indices) > 1]

    @cached_property
    def codes(self) -> list[int]:
        """A number for each point, equal where the code is the same and the points agree.

        A footprint can miss what changed. So points are not pooled across a move to another level, or a change that a
        comparison has shown.
        """
        codes = list(self._same_footprint)
        noise = max(math.log(_LEAST_DISAGREEMENT), MARKED_DEVIATIONS * math.sqrt(2) * self.deviation)
        limit = LIMIT if self.steady else min(noise, math.log(ALWAYS_MARKED))
        changes = [(t.base, t.head) for t in self._trials if t.verdict.status.changed and t.base < t.head]
        for indices in self._alike:
            points = [self.points[index] for index in indices]
            first, last = points[0].position, points[-1].position
            inside = (head for base, head in changes if first <= base and head <= last)
            proved = {bisect_left(points, head, key=lambda point: point.position) for head in inside}
            for cut in sorted({*pooling.moves(points, limit), *proved}):
                for index in indices[cut:]:
                    codes[index] = indices[cut]
        return codes

    @cached_property
    def steady(self) -> bool:
        """Whether it holds a count that repeats itself, and not a noisy reading."""
        if self.key.metric.signal is not Signal.AMOUNT:
            return self.key.metric.signal is Signal.EXACT
        values = [point.value for point in self.all_points if point.value is not None]
        moves = sorted(abs(log_ratio(old, new)) for old, new in pairwise(values))
        if len(moves) < 4 and all(value == round(value) for value in values):
            return True
        return not moves or moves[(len(moves) - 1) // 2] < LIMIT / 4

    @cached_property
    def deviation(self) -> float:
        """How far a point scatters without a cause, as the standard deviation of its logarithm."""
        if not self.points or self.steady:
            return 0
        unseen, least = _RATIO_NOISE if self.key.metric.signal is Signal.RATIO else _RAW_NOISE
        return max(noise(logs_of(self.points)), least if len(self.points) >= ENOUGH_POINTS else unseen)

    @cached_property
    def dips(self) -> dict[int, float]:
        """By position, the depth of each low point that the machine explains: neither a gain nor a fix."""
        found = {} if self.steady else habitual_dips(logs_of(self.points), self.deviation)
        return {self.points[index].position: depth for index, depth in found.items()}

    def _repeats(self) -> dict[tuple[int, tuple[str, ...]], list[Point]]:
        """The points of each code and setup. Kept, they would be a fifth of a long history's memory."""
        repeats: dict[tuple[int, tuple[str, ...]], list[Point]] = defaultdict(list)
        for code, point in zip(self.codes, self.points, strict=True):
            repeats[code, point.setup].append(point)
        return repeats

    @cached_property
    def reach(self) -> float:
        """The most by which two points of the same code have differed, as a log-ratio."""
        repeats = self._repeats().values() if self._alike else ()
        values = ([point.value or 0 for point in points] for points in repeats if len(points) > 1)
        return max((log_ratio(min(each), max(each)) for each in values), default=0)

    def explains(self, points: float) -> float:
        """The largest log-ratio that the machine may cause by itself in the median of so many points."""
        return max(self.reach, self.spike / max(1, points) if points < _ROBUST_POINTS else 0)

    def moves_between_repeats(self) -> Iterator[float]:
        repeats = (pair for indices in self._alike for pair in pairwise(self.points[index] for index in indices))
        return (abs(log_ratio(old.value or 0, new.value or 0)) for old, new in repeats)

    @property
    def least_exact(self) -> float | None:
        """The log-ratio that two counts must exceed to differ, or None if these are noisy readings."""
        return max(0 if self.key.metric.signal is Signal.EXACT else LIMIT, self.reach) if self.steady else None

    @cached_property
    def direct(self) -> dict[tuple[int, int], Verdict]:
        """By the codes of its two commits, the best comparison that this machine has made."""
        found = {}
        for trial in sorted(self._trials, key=lambda trial: (trial.verdict.status in DECIDED, trial.verdict.pairs)):
            base, head = self._code_at(trial.base), self._code_at(trial.head)
            if trial.verdict.pairs and base is not None and head is not None and base != head:
                found[base, head] = trial.verdict
        return found

    def _code_at(self, position: int) -> int | None:
        """The code of the point there, or of one whose commit has the same files."""
        return self._code_of.get(("position", position), self._code_of.get(("files", self._contents[position])))

    @cached_property
    def _code_of(self) -> dict[tuple[str, object], int]:
        places = list(zip((point.position for point in self.points), self.codes, strict=True))
        return {("files", self._contents[p]): code for p, code in places} | {
            ("position", p): code for p, code in places
        }

    @cached_property
    def levels(self) -> dict[int, Level]:
        """The level at each measured position."""
        setups: dict[object, int] = {}
        pooled = {
            key: Level(
                key[0],
                setups.setdefault(key[1], len(setups)),
                median(point.value or 0 for point in points),
                sum(_DISTURBED_WEIGHT if point.disturbed else 1 for point in points),
            )
            for key, points in self._repeats().items()
        }
        levels, last, effect, untested, undecided = {}, None, 0.0, 0, 0
        for code, point in zip(self.codes, self.points, strict=True):
            if last is not None and code != last:
                verdict = self.direct.get((last, code))
                status = verdict and verdict.status
                effect += math.log(verdict.ratio or 1) if verdict and status in (Status.SLOWER, Status.FASTER) else 0
                untested, undecided = untested + (not verdict), undecided + (bool(verdict) and status not in DECIDED)
            levels[point.position], last = Level(*pooled[code, point.setup][:4], effect, untested, undecided), code
        return levels

    def runs(self) -> list[list[int]]:
        """The measured positions, with those neighbours together of which every verdict is the same."""
        runs: list[list[int]] = []
        for point in self.points:
            first = self._point_at[runs[-1][0]] if runs else point
            alike = runs and self.levels[first.position] == self.levels[point.position]
            if alike and abs(log_ratio(first.value or 0, point.value or 0)) < math.log(_LEAST_DISAGREEMENT):
                runs[-1].append(point.position)
            else:
                runs.append([point.position])
        return runs

    def boundaries(self) -> Iterator[tuple[Point, Point]]:
        """The neighbouring points between which the code changed."""
        neighbours = zip(pairwise(self.points), pairwise(self.codes), strict=True)
        return (points for points, (old, new) in neighbours if old != new)

    def step(self, base: int, head: int) -> tuple[float, float]:
        """The log-ratio of the pooled points at two positions, and its standard error."""
        old, new = self.levels[base], self.levels[head]
        return log_ratio(old.value, new.value), self.deviation * math.sqrt(1 / old.weight + 1 / new.weight)

    def verdict(self, status: Status, basis: Basis, ratio: float | None = None, margin: float | None = None) -> Verdict:
        low, high = (
            (None, None) if ratio is None or margin is None else (ratio / math.exp(margin), ratio * math.exp(margin))
        )
        about: dict[str, Any] = {"metric": self.key.metric.quantity, "higher_is_better": self.higher_is_better}
        return Verdict(self.key.series, status, ratio, low, high, basis=basis, **about)

    def by_points(self, base: int, head: int, factor: float | None = None, with_noise: bool = True) -> Verdict:
        """What the stored points alone say of two positions whose code differs."""
        old, new, (step, error) = self.levels[base], self.levels[head], self.step(base, head)
        ratio = self.ratio(old.value, new.value)
        if old.setup != new.setup:
            return self.verdict(Status.UNDECIDED, Basis.OTHER_SETUP)
        if self.least_exact is not None:
            least = max(math.log(factor), self.reach) if factor else self.least_exact
            return self.verdict(way(step) if abs(step) > least else Status.SAME, Basis.EXACT, ratio)
        noise = max(MARKED_DEVIATIONS * error, self.explains(min(old.weight, new.weight))) if with_noise else 0
        dip = self.dips.get(base if step > 0 else head, 0) if with_noise else 0
        margin = SUSPECT_DEVIATIONS * error + dip
        if abs(step) - dip > max(math.log(factor or FACTOR), min(noise, math.log(ALWAYS_MARKED))):
            return self.verdict(way(step), Basis.POINTS, ratio, margin)
        return self.verdict(
            Status.SAME if abs(step) + margin < LIMIT else Status.UNDECIDED, Basis.POINTS, ratio, margin
        )

    def between(self, base: int, head: int, factor: float | None = None, with_noise: bool = True) -> Verdict:
        """The verdict on two measured positions, for every view. A `factor` replaces all thresholds."""
        old, new = self.levels[base], self.levels[head]
        least = math.log(factor) if factor else math.log1p(self.threshold or THRESHOLD)
        back = self.direct.get((new.code, old.code))
        tested = self.direct.get((old.code, new.code)) or (back and back.reversed())
        if tested and tested.status.changed:
            below = (factor or self.threshold) and abs(math.log(tested.ratio or math.inf)) < least
            return replace(tested, status=Status.SAME) if below else tested
        if old.code == new.code:
            return self._same_code(base, head)
        asked = self.threshold and (1 + self.threshold if self.steady else max(FACTOR, 1 + self.threshold))
        stored, effect = self.by_points(base, head, factor or asked, with_noise), new.effect - old.effect
        if upgrade := Upgrade.between(self._point_at[base].dependencies, self._point_at[head].dependencies):
            if tested and stored.status.changed:
                detail = f"run in turn, the commits showed no change, but the values were measured with {upgrade}"
                return replace(self.verdict(Status.UNDECIDED, Basis.OTHER_SETUP), detail=detail)
            stored = replace(stored, detail=f"measured with {upgrade}" if stored.status.changed else "")
        if tested and self.disputes(base, head):
            return replace(stored, status=Status.UNDECIDED, detail=DISPUTED)
        if tested and (tested.status is Status.SAME or not _allows(tested, stored)):
            return tested
        if stored.basis is Basis.EXACT:
            return stored
        if stored.unconfirmed and self._contents[base] == self._contents[head] and self._one_footprint(base, head):
            return replace(stored, status=Status.UNDECIDED, detail=_NO_CAUSE)
        if stored.unconfirmed and self.reference_moved(base, head, stored.ratio):
            stored = replace(stored, status=Status.UNDECIDED, detail=_REFERENCE_MOVED)
        chained = old.untested == new.untested and not tested  # each change of code between the two has been tested
        if abs(effect) >= least and (chained or math.log(stored.ratio or 1) / effect > 0.5):
            return self.verdict(way(effect), Basis.INTERLEAVED, math.exp(effect))
        if chained and old.undecided == new.undecided and not stored.unconfirmed:
            return self.verdict(Status.SAME, Basis.INTERLEAVED, math.exp(effect))
        return tested if tested and not stored.unconfirmed else stored

    def reference_moved(self, base: int, head: int, ratio: float | None) -> bool:
        """Whether the points' ratio to a reference took a large step that our own device time did not take.

        The reference then moved instead: it may pick another kernel in another process.
        """
        if base > head:
            return self.reference_moved(head, base, ratio and 1 / ratio)
        step = math.log(ratio or 1)
        if abs(step) < _DEVICE_TIME_NOISE:
            return False
        before = [point.value for point in self._device_times if point.value and point.position <= base][-3:]
        after = [point.value for point in self._device_times if point.value and point.position >= head][:1]
        if not (before and after):
            return False
        return all(math.log(after[0] / time) / step < 0.25 for time in (median(before), before[-1]))

    def _same_code(self, base: int, head: int) -> Verdict:
        old, new = (self._point_at[position].value or 0 for position in (base, head))
        if abs(log_ratio(old, new)) < math.log(ALWAYS_MARKED):
            return self.verdict(Status.SAME, Basis.SAME_CODE, 1.0)
        return replace(self.verdict(Status.UNDECIDED, Basis.POINTS, self.ratio(old, new)), detail=_NO_CAUSE)

    def disputes(self, base: int, head: int) -> bool:
        """Whether two points differ by more than any machine explains, so that no comparison can dismiss them."""
        if base not in self.levels or head not in self.levels or self.levels[base].setup != self.levels[head].setup:
            return False
        disturbed = self._point_at[base].disturbed or self._point_at[head].disturbed
        return not disturbed and abs(self.step(base, head)[0]) >= math.log(ALWAYS_MARKED)

    def _one_footprint(self, base: int, head: int) -> bool:
        return self._point_at[base].footprint == self._point_at[head].footprint or not all(
            self._point_at[position].footprint for position in (base, head)
        )

    @cached_property
    def _point_at(self) -> dict[int, Point]:
        return {point.position: point for point in self.points}


def share_noise(tracks: Iterable[Track]) -> None:
    """Tells each noisy track how far a point strays once in a thousand, among the repeats of all that are like it.

    One series is too short to show that, and a comparison looks at hundreds. A stray that no second series comes
    near is that series' own, as when its reference picks another kernel, and must not hide the others' steps.
    Each also learns their usual deviation, where there are enough to tell.
    """
    alike = defaultdict(list)
    for track in tracks:
        if not track.steady:
            alike[track.key.machine, track.key.metric.signal, track.key.series.on_gpu].append(track)
    for group in alike.values():
        moves = [list(track.moves_between_repeats()) or [0] for track in group]
        second_widest = sorted([0, *map(max, moves)])[-2]
        spike = min(float(np.quantile(np.concatenate(moves), 0.999)), second_widest)
        deviations = [noise(logs_of(t.points[-_NOISE_POINTS:])) for t in group if len(t.points) > _ROBUST_POINTS]
        usual = median(deviations) if len(deviations) >= _ENOUGH_TRACKS else math.inf
        for track in group:
            track.spike, track.usual_noise = spike, usual


def way(step: float) -> Status:
    return Status.SLOWER if step > 0 else Status.FASTER


def _allows(tested: Verdict, stored: Verdict) -> bool:
    """Whether a comparison that stayed undecided leaves room for half of the change that the stored points show."""
    return not (tested.low and tested.high and stored.ratio) or tested.low <= math.sqrt(stored.ratio) <= tested.high


def logs_of(points: list[Point]) -> Values:
    """The logarithms of the points.

    Values that are not all positive have no logarithms, so their share of the usual size stands in.
    """
    values = np.array([point.value for point in points], dtype=float)
    return np.log(values) if values.min() > 0 else np.clip(values / (np.abs(values).mean() or 1), -50, 50)
