"""Which series get the next pair of processes, and when one has had enough. Pure functions of what is known so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import accumulate
from statistics import median

from ..analysis.verdicts import LEAST_PAIRS
from ..verdict import Status, Verdict

BOUND, SCREEN_BOUND = 0.10, 0.25  # the slowdown to rule out in a series that runs changed code, and in any other
_CAPS = ((120.0, 40), (600.0, 8))  # a series is given up once it has had both the seconds and the pairs of one
_SCREEN_PAIRS, _SCREEN_SECONDS = 2, 0.05
_PAIR_SECONDS, _LONGEST_PAIR = 0.15, 4  # the longest is so many times that
_ODD = 0.05  # a screened series that seems to have moved by this much is treated like one that runs changed code
_CLOSE, _PAIRS_TO_GET_CLOSE = 2.5, 12  # a bound of so many thresholds is worth so many pairs
_PAIRS_TO_DECIDE = 40  # for a series that has its bound and seems no slower, such as a small gain
_LOOKED_AGAIN = 1.4  # times the margin, for a bound that then holds in 95% of simulated runs or more
_GROSS = 0.3  # a slowdown of this size is settled before all else
_SMALL_ROUND = 12  # series
_PLANNED_SHARE = 0.9  # of the time that is left
# Processes on a CPU differ by up to 10%, so a few pairs can agree by chance. By size, the pairs that a change needs:
_SURE_PAIRS = ((0.07, 24), (_GROSS, 10))


class _Tier(IntEnum):
    """Whose turn is first."""

    GROSS = auto()
    THOROUGH = auto()
    SCREEN = auto()


@dataclass(frozen=True)
class Standing:
    """What is known of one series."""

    verdict: Verdict
    threshold: float
    spent: float = 0  # seconds
    expected: float | None = None  # the ratio that its stored points or its profiles suggest
    steady: bool = False  # whether its processes agree, as those do that count something or time a GPU
    pair_cost: float = 0  # the seconds that its last pair took
    alone: bool = False  # whether it keeps every lane waiting

    @property
    def size(self) -> float:
        """How far it seems to have moved, either way."""
        return math.expm1(abs(math.log(self.verdict.ratio or self.expected or 1)))


def is_thorough(s: Standing) -> bool:
    """Whether a series is sampled until it is decided, and not just screened."""
    v = s.verdict
    odd = s.size > max(_ODD, s.threshold) or (s.size > s.threshold and (v.low or 0) > 1)
    return odd or not v.screened


def has_bound(s: Standing) -> bool:
    """Whether a slowdown of the stated size is ruled out, and none above the threshold is all but shown."""
    pairs, bound = (LEAST_PAIRS, BOUND) if is_thorough(s) else (_SCREEN_PAIRS, SCREEN_BOUND)
    v = s.verdict
    # Looked at again and again, a wide interval would sooner or later end under the bound by luck.
    high = (v.high or math.inf) / min(1, v.ratio or 1)
    return v.pairs >= pairs and high <= 1 + max(bound, s.threshold) and (v.low or 0) <= 1 + s.threshold


def is_capped(s: Standing) -> bool:
    out_of_time = any(s.spent >= seconds and s.verdict.pairs >= pairs for seconds, pairs in _CAPS)
    return out_of_time or (s.verdict.pairs >= _PAIRS_TO_DECIDE and has_bound(s) and not _seems_slower(s))


def _seems_slower(s: Standing) -> bool:
    return is_thorough(s) and (s.verdict.ratio or 1) > 1 + s.threshold


def wants_pair(s: Standing) -> bool:
    v = s.verdict
    if is_capped(s):
        return False
    if v.status.changed:
        return not s.steady and any(s.size < size and v.pairs < pairs for size, pairs in _SURE_PAIRS)
    if v.status is not Status.UNDECIDED:
        return False
    if not has_bound(s):
        return True
    if not is_thorough(s):
        return False
    low, high = v.low or 0, v.high or math.inf
    seems_changed = _seems_slower(s) or (s.size > s.threshold and high < 1)
    not_refuted = s.expected is not None and low <= math.sqrt(s.expected) <= high
    return seems_changed or not_refuted or (high > 1 + _CLOSE * s.threshold and v.pairs < _PAIRS_TO_GET_CLOSE)


def pair_seconds(s: Standing) -> float:
    """How long the next pair takes turns. A series that has needed many pairs is noisy, and gains from longer ones."""
    if not is_thorough(s) and s.verdict.pairs < _SCREEN_PAIRS:
        return _SCREEN_SECONDS
    return _PAIR_SECONDS * min(_LONGEST_PAIR, max(1, s.verdict.pairs / LEAST_PAIRS))


def next_round(standings: Sequence[Standing], seconds: float = math.inf, lanes: int = 1) -> list[int]:
    """The indices of the series that get a pair next, in order. None are left when the work is done.

    What looks grossly slower is settled first, then what runs changed code or looks odd, and the screen comes last.
    Each round imports the benchmarks anew, so a small one is filled up with the next in line. Only as many
    go on as can have their fewest pairs in the `seconds` that are left, since a pair or two of each decides none.
    """
    tiers = {index: _tier(s) for index, s in enumerate(standings) if wants_pair(s)}
    if not tiers:
        return []
    urgent = min(tiers.values())
    count = list(tiers.values()).count(urgent)
    if urgent is not _Tier.GROSS:
        count = max(count, _SMALL_ROUND)
    due = sorted(tiers, key=lambda index: (tiers[index], -standings[index].size))[:count]
    usual = _usual_cost(standings)
    needed = accumulate(_seconds_for(standings[index], _pairs_owed(standings[index]), usual, lanes) for index in due)
    affordable = sum(total <= seconds * _PLANNED_SHARE for total in needed)
    return due[: max(1, affordable)]


def _tier(s: Standing) -> _Tier:
    if (s.verdict.ratio or s.expected or 1) > 1 + _GROSS:
        return _Tier.GROSS
    return _Tier.THOROUGH if is_thorough(s) else _Tier.SCREEN


def _pairs_owed(s: Standing) -> int:
    return max(1, (LEAST_PAIRS if is_thorough(s) else _SCREEN_PAIRS) - s.verdict.pairs)


def _usual_cost(standings: Sequence[Standing]) -> float:
    return median([s.pair_cost for s in standings if s.pair_cost] or [0])


def _seconds_for(s: Standing, pairs: float, usual_cost: float, lanes: int) -> float:
    return pairs * (s.pair_cost or usual_cost) / (1 if s.alone else lanes)


def conclude(s: Standing) -> Verdict:
    """The verdict once sampling has ended. One that is still undecided did not get its bound."""
    if s.verdict.status is Status.UNDECIDED and has_bound(s) and (is_capped(s) or not _seems_slower(s)):
        return replace(s.verdict, status=Status.BOUNDED, high=_stated_bound(s))
    return s.verdict


def _stated_bound(s: Standing) -> float | None:
    """The end of the interval, with more margin where sampling went on until that end was low.

    It then tends to stop at a lucky moment. A suspect's interval stays as it is, since it is what refutes it.
    """
    v = s.verdict
    if not (v.ratio and v.high and is_thorough(s) and v.pairs > LEAST_PAIRS and s.expected is None):
        return v.high
    return round(min(v.ratio * (v.high / v.ratio) ** _LOOKED_AGAIN, 1 + max(BOUND, s.threshold)), 4)


def seconds_left(standings: Sequence[Standing], lanes: int = 1) -> float:
    """Roughly the time that the pairs still to come will take. Before the first pair, a profile stands in for one."""
    usual = _usual_cost(standings) or median([s.spent for s in standings if s.spent] or [0])

    def pairs_left(s: Standing) -> float:
        expected = 2 * LEAST_PAIRS if is_thorough(s) and not s.steady else _pairs_owed(s) + s.verdict.pairs
        return max(1, s.verdict.pairs / 2, expected - s.verdict.pairs)

    return sum(_seconds_for(s, pairs_left(s), usual, lanes) for s in standings if wants_pair(s))
