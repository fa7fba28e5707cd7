"""What is said of a series between two commits. Comparisons store this type, and every view shows it."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from .series import TIME, Series

THRESHOLD = 0.02


class Status(StrEnum):
    """What became of a series, most urgent first. Whatever is worse counts as "slower": more memory, a lower rate."""

    WRONG = "wrong"
    FAILED = "failed"
    UNSUPPORTED = "no longer supported"
    SLOWER = "slower"
    FASTER = "faster"
    NEW = "new"
    ALREADY_BROKEN = "already broken"
    UNDECIDED = "undecided"  # no useful bound is known
    BOUNDED = "bounded"  # no change was found, and `high` says how much slower it can be at most
    SAME = "same"  # bounded within the threshold
    NOT_MEASURED = "not measured"

    @property
    def broken(self) -> bool:
        return self in (Status.WRONG, Status.FAILED, Status.UNSUPPORTED)

    @property
    def changed(self) -> bool:
        return self in (Status.SLOWER, Status.FASTER)


class Basis(StrEnum):
    """The evidence behind a verdict."""

    INTERLEAVED = "interleaved"
    SAME_CODE = "same code"
    EXACT = "exact"  # stored counts, which have no noise
    POINTS = "stored points"
    OTHER_SETUP = "measured differently"


@dataclass(frozen=True)
class Culprit:
    """A function that took a part of the time by which a series changed."""

    name: str
    share: float  # of that time
    calls: tuple[float, float]  # in one call of the benchmark, before and after


@dataclass(frozen=True)
class Verdict:
    """What became of a series. `ratio` is the new value over the old, and `low` to `high` is its 95% interval.

    Where `higher_is_better`, they are old over new, so that a ratio above 1 is always worse.
    """

    series: Series
    status: Status
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int = 0
    detail: str = ""
    differences: dict[str, list[Any]] = field(default_factory=dict)  # fact: [before, after]
    metric: str = TIME.name
    same_code: bool = False  # whether the two sides have one footprint
    screened: bool = False  # whether it runs no changed code, as far as its profiles show
    functions: tuple[Culprit, ...] = ()
    higher_is_better: bool = False
    excused: str = ""  # the decision in triage.json by which it does not fail a check
    basis: Basis = Basis.INTERLEAVED

    @property
    def bad(self) -> bool:
        return self.status is Status.SLOWER or self.status.broken

    @property
    def timed(self) -> bool:
        return self.metric == TIME.name

    @property
    def rank(self) -> tuple[int, float]:
        """A sort key that puts changes first, and the largest of them first."""
        return list(Status).index(self.status), -abs(math.log(self.ratio or 1))

    @property
    def unconfirmed(self) -> bool:
        return self.basis is Basis.POINTS and self.status.changed

    @property
    def suspected(self) -> bool:
        """Whether stored points hint at a change that is too small to mark."""
        apart = self.low is not None and not self.low <= 1 <= (self.high or math.inf)
        large = abs(math.log(self.ratio or 1)) > math.log1p(THRESHOLD)
        return self.basis is Basis.POINTS and self.status is Status.UNDECIDED and apart and large

    def reversed(self) -> "Verdict":
        """Returns the verdict with its two sides swapped."""
        status = {Status.SLOWER: Status.FASTER, Status.FASTER: Status.SLOWER}.get(self.status, self.status)
        ratio, low, high = (value and 1 / value for value in (self.ratio, self.high, self.low))
        return replace(self, status=status, ratio=ratio, low=low, high=high, functions=())
