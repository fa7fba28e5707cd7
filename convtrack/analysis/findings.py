"""A finding is a verdict on one series, with its place in the history and its state."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from ..series import Metric, Outcome, Series
from ..store.history import Point
from ..verdict import Basis, Status, Verdict
from .evidence import FACTOR, LIMIT, Track

DRIFT = "a slow drift over these commits"
BROKEN_AS = {Outcome.WRONG: Status.WRONG, Outcome.FAILED: Status.FAILED, Outcome.UNSUPPORTED: Status.UNSUPPORTED}


class State(StrEnum):
    """Where a finding stands, surest first. It follows from the finding's verdicts, and is stored nowhere."""

    CONFIRMED = "confirmed"
    SUSPECTED = "suspected"
    FIXED = "fixed"
    REMOVED = "removed"
    REFUTED = "refuted"
    HINT = "hint"


@dataclass(frozen=True)
class Finding:
    """A verdict with its place: `change` came after commit `base`, up to and including commit `head`.

    Commits are given as positions in the history. Noise blurs the place of a step, so `earliest` and `latest` widen
    that range to where it may lie. A fix lies after `fixed_after`, up to and including `fixed_at`.
    """

    change: Verdict  # slower, faster or broken
    metric: Metric
    machine: str
    environment: str
    base: int
    head: int
    earliest: int
    latest: int
    weak: bool = False  # too weak to show, but worth a comparison
    refutation: Verdict | None = None
    fixed_at: int | None = None
    fixed_after: int | None = None
    removed: bool = False  # its benchmark has left the suite, so nothing can test it any more

    @property
    def series(self) -> Series:
        return self.change.series

    @property
    def kind(self) -> Status:
        return self.change.status

    @property
    def ratio(self) -> float | None:
        return self.change.ratio

    @property
    def higher_is_better(self) -> bool:
        return self.change.higher_is_better

    @property
    def verdict(self) -> Verdict:
        """The refutation if there is one, and otherwise the change."""
        return self.refutation or self.change

    @property
    def tested(self) -> Verdict | None:
        """The comparison that confirmed or refuted it."""
        return self.verdict if self.verdict.basis is Basis.INTERLEAVED else None

    @property
    def state(self) -> State:
        if self.weak:
            return State.HINT
        if self.refutation:
            return State.REFUTED
        if self.fixed_at is not None:
            return State.FIXED
        if self.change.basis is not Basis.POINTS:
            return State.CONFIRMED
        return State.REMOVED if self.removed else State.SUSPECTED

    @property
    def open(self) -> bool:
        return self.state in (State.SUSPECTED, State.CONFIRMED)

    @property
    def is_drift(self) -> bool:
        return self.change.detail == DRIFT

    def overlaps(self, earliest: int, latest: int) -> bool:
        return self.earliest < latest and earliest < self.latest

    def fixed(self, after: int, at: int) -> "Finding":
        return replace(self, fixed_after=max(after, self.head), fixed_at=at)

    def with_detail(self, detail: str) -> "Finding":
        return replace(self, change=replace(self.change, detail=detail))


def finding_at(track: Track, kind: Status, before: Point, after: Point, weak: bool = False, **fields: Any) -> Finding:
    """Makes a finding between two stored points. `fields` are set on its verdict."""
    key, span = track.key, (before.position, after.position)
    change = replace(track.verdict(kind, Basis.POINTS), **fields)
    return Finding(change, key.metric, key.machine, key.environment, *span, *span, weak)


def undoes(slowdown: float, later: float) -> bool:
    """Whether the ratio `later` takes back the ratio `slowdown`. Two noisy ratios never cancel exactly."""
    return math.log(slowdown * later) < max(min(LIMIT, math.log(slowdown) / 2), min(0.1, math.log(slowdown) / 4))


def is_slight(finding: Finding) -> bool:
    """Whether the finding is a slowdown too small for stored points alone to be marked."""
    return finding.kind is Status.SLOWER and (finding.ratio or math.inf) < FACTOR
