"""From the log-ratios of pairs of processes to a verdict. A pair is one sample: its turns are not independent."""

import math
from statistics import median

import numpy as np

from ..series import Series
from ..store.comparisons import Status, Verdict

THRESHOLD = 0.02
LEAST_PAIRS = 4
FALSE_ALARMS = 0.01  # the chance at one look that any unchanged series is flagged; a run looks several times
_PRIOR_ODDS, _LEAST_NOISE = 0.01, 0.003
_TRIMMED = 0.15  # from each end: a disturbed pair must not decide


def log_ratio(old: float, new: float) -> float:
    """How much a value grew. Where one is not positive, the difference as a share of the larger stands in."""
    if old > 0 and new > 0:
        return math.log(new / old)
    return (new - old) / max(abs(old), abs(new)) if new != old else 0.0


def judge(series: Series, log_ratios: list[float], threshold: float, family: int) -> Verdict:
    """Decides a series by its pairs so far. `family` is how many series are tested at once.

    A change must be estimated above the threshold, and be surely above half of it after Bonferroni's
    correction. "same" needs the whole interval within the threshold.
    """
    from scipy import special  # here, since it would add a tenth of a second to the start of every command

    count = len(log_ratios)
    if count < 2:
        return Verdict(series, Status.UNDECIDED, math.exp(log_ratios[0]) if count else None, pairs=count)
    mean, error, freedom = _trimmed(log_ratios)
    limit = math.log1p(threshold)
    margin = error * special.stdtrit(freedom, 0.975)
    strict_margin = error * special.stdtrit(freedom, 1 - FALSE_ALARMS / 2 / family)
    status = Status.UNDECIDED
    if count >= LEAST_PAIRS:
        if abs(mean) > limit and abs(mean) - strict_margin > limit / 2:
            status = Status.SLOWER if mean > 0 else Status.FASTER
        elif abs(mean) + margin < limit:
            status = Status.SAME
    ratio, low, high = (round(math.exp(min(value, 50)), 4) for value in (mean, mean - margin, mean + margin))
    return Verdict(series, status, ratio, low, high, count)


def chance_of_change(log_ratios: list[float], threshold: float, noise: float) -> float:
    """Roughly how likely a series is to have changed, to spend time on. `noise` is the usual size of a log-ratio.

    It weighs a change of the size that the pairs suggest against none, under Student's t with 3 degrees of freedom.
    """
    middle = median(log_ratios)
    size = math.copysign(max(abs(middle), 2 * math.log1p(threshold)), middle)
    spread = 3 * max(noise, _LEAST_NOISE) ** 2
    evidence = sum(2 * math.log((spread + value**2) / (spread + (value - size) ** 2)) for value in log_ratios)
    odds = _PRIOR_ODDS * math.exp(min(evidence, 50))
    return odds / (1 + odds)


def _trimmed(values: list[float]) -> tuple[float, float, int]:
    """The trimmed mean, with its standard error and degrees of freedom after Tukey and McLaughlin."""
    ordered = np.sort(values)
    cut = int(_TRIMMED * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    squares = float(((winsorized - winsorized.mean()) ** 2).sum())
    return float(kept.mean()), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1
