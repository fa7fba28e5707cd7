"""From the log-ratios of pairs of processes to a verdict. A pair is one sample: its turns are not independent."""

import math
from dataclasses import dataclass, field

import numpy as np

LEAST_PAIRS = 4
FALSE_ALARMS = 0.01  # the chance at one look that any unchanged series is flagged; a run looks several times
_TRIMMED = 0.15  # from each end: a disturbed pair must not decide

BROKEN = ("wrong", "failed", "no longer supported")
ORDER = (*BROKEN, "slower", "faster", "new", "undecided", "same", "not measured")


@dataclass(frozen=True)
class Verdict:
    """`ratio` is the new time over the old, and `low` to `high` its 95% interval."""

    series: str
    status: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int = 0
    detail: str = ""
    differences: dict[str, list[object]] = field(default_factory=dict)  # fact: [before, after]

    @property
    def bad(self) -> bool:
        return self.status == "slower" or self.status in BROKEN

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts changes first, and the largest of them first."""
        return ORDER.index(self.status), -abs(math.log(self.ratio or 1))


def judge(series: str, log_ratios: list[float], threshold: float, family: int) -> Verdict:
    """`family` is how many series are tested at once.

    A change must be estimated above the threshold, and be surely above half of it after Bonferroni's
    correction. "same" needs the whole interval within the threshold.
    """
    from scipy import special  # here, since it would add a tenth of a second to the start of every command

    count = len(log_ratios)
    if count < 2:
        return Verdict(series, "undecided", math.exp(log_ratios[0]) if count else None, pairs=count)
    mean, error, freedom = _trimmed(log_ratios)
    limit = math.log1p(threshold)
    margin = error * special.stdtrit(freedom, 0.975)
    strict_margin = error * special.stdtrit(freedom, 1 - FALSE_ALARMS / 2 / family)
    status = "undecided"
    if count >= LEAST_PAIRS:
        if abs(mean) > limit and abs(mean) - strict_margin > limit / 2:
            status = "slower" if mean > 0 else "faster"
        elif abs(mean) + margin < limit:
            status = "same"
    ratio, low, high = (round(math.exp(min(value, 50)), 4) for value in (mean, mean - margin, mean + margin))
    return Verdict(series, status, ratio, low, high, count)


def _trimmed(values: list[float]) -> tuple[float, float, int]:
    """The trimmed mean, with its standard error and degrees of freedom after Tukey and McLaughlin."""
    ordered = np.sort(values)
    cut = int(_TRIMMED * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    squares = float(((winsorized - winsorized.mean()) ** 2).sum())
    return float(kept.mean()), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1
