"""From the log-ratios of pairs of processes to a verdict. A pair is one sample: its turns are not independent."""

import math
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from ..series import Series
from ..verdict import Status, Verdict

LEAST_PAIRS = 4
FALSE_ALARMS = 0.01  # about the chance that a comparison calls any unchanged series slower
# A noisy series is judged again after each of up to several hundred pairs. Those looks share most of their pairs, so
# they give luck about as many chances as this many independent ones.
_LOOKS = 20
_RARE_CALLS = 0.02  # rare slow calls count once they change the total by this share
_TRIMMED = 0.15  # from each end: a disturbed pair must not decide


def log_ratio(old: float, new: float) -> float:
    """Returns log(new / old), or if either is not positive, their difference as a share of the larger."""
    if old > 0 and new > 0:
        return math.log(new / old)
    return (new - old) / max(abs(old), abs(new)) if new != old else 0.0


def means_of_equally_many(old: list[list[float]], new: list[list[float]]) -> list[list[float]]:
    """Each side's mean in each turn, over as many samples as both sides took in that turn.

    A turn's first calls find the caches cold. They would weigh more on the side whose setup lets fewer calls fit.
    """
    counts = [min(len(before), len(after)) for before, after in zip(old, new, strict=True)]
    return [[fmean(turn[:count]) for turn, count in zip(side, counts, strict=True)] for side in (old, new)]


class Pair(NamedTuple):
    """The log-ratios of one pair of processes."""

    usual: float  # the median over its turns, which passes over a disturbed one
    total: float  # of all its turns together, which sees a rare slow call

    @classmethod
    def of(cls, old: list[float], new: list[float]) -> "Pair":
        return cls(median(map(log_ratio, old, new)), log_ratio(fmean(old), fmean(new)))


def log_ratios_of(pairs: list[Pair]) -> list[float]:
    """Returns the log-ratios to judge: each pair's median turn, or its total if rare calls make the two differ."""
    rare_calls = abs(median(pair.total - pair.usual for pair in pairs)) > _RARE_CALLS
    return [pair.total if rare_calls else pair.usual for pair in pairs]


def judge(series: Series, log_ratios: list[float], threshold: float, family: int, looks: int = _LOOKS) -> Verdict:
    """Judges a series by its pairs so far. `family` is how many series are tested at once, and `looks` how often.

    A change needs three things. Its estimate is above the threshold. It is surely above half the threshold, after
    Bonferroni's correction for the family. And it is surely above zero, after correcting for the looks too. "same"
    needs the whole interval to lie within the threshold.
    """
    from scipy import special  # here, since it would add a tenth of a second to the start of every command

    count = len(log_ratios)
    if count < 2:
        return Verdict(series, Status.UNDECIDED, math.exp(log_ratios[0]) if count else None, pairs=count)
    mean, error, freedom = _trimmed(log_ratios)
    limit = math.log1p(threshold)
    margin = error * special.stdtrit(freedom, 0.975)
    family_margin = error * special.stdtrit(freedom, 1 - FALSE_ALARMS / 2 / family)
    looks_margin = error * special.stdtrit(freedom, 1 - FALSE_ALARMS / 2 / family / looks)
    status = Status.UNDECIDED
    if count >= LEAST_PAIRS:
        if abs(mean) > max(limit, limit / 2 + family_margin, looks_margin):
            status = Status.SLOWER if mean > 0 else Status.FASTER
        elif abs(mean) + margin < limit:
            status = Status.SAME
    ratio, low, high = (_rounded(value) for value in (mean, mean - margin, mean + margin))
    return Verdict(series, status, ratio, low, high, count)


def _rounded(log: float) -> float:
    return float(f"{math.exp(max(-50, min(log, 50))):.5g}")


def _trimmed(values: list[float]) -> tuple[float, float, int]:
    """The trimmed mean, with its standard error and degrees of freedom after Tukey and McLaughlin."""
    ordered = np.sort(values)
    cut = int(_TRIMMED * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    squares = float(((winsorized - winsorized.mean()) ** 2).sum())
    return float(kept.mean()), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1
