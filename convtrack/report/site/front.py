"""The top of the front page and the badge: what is slower, and what a green answer covers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...analysis import baseline
from ...analysis.findings import State
from ...analysis.overview import Overview
from ...analysis.standing import Against, Coverage, Standing, leans_slower
from ...verdict import THRESHOLD, Basis, Status
from .. import tally, wording
from . import cards, machines
from .suite import Suite

_CLEARER_WORDS = {"more": "worse", "less": "better"}  # "3 more" would read as three further series


class Answer(NamedTuple):
    """The one thing that a visitor should know, most urgent first."""

    heading: str
    badge: str
    tone: str


class Cause(NamedTuple):
    anchor: str
    commits: str
    status: str
    note: str


@dataclass(frozen=True)
class Row:
    """A series that is slower than the baseline, or is suspected of being slower."""

    series: str
    link: str | None
    machine: str
    change: str
    evidence: str
    why: str
    causes: list[Cause]
    remark: str = ""


class Front:
    """The data of the front page. It describes the config's first branch, but counts the open alerts of all."""

    def __init__(self, overview: Overview, suite: Suite) -> None:
        self._overview, self._analysis = overview, overview.analyses[0]
        self._project, self._branch = overview.project, self._analysis.branch
        self._standing = standing = Standing(self._analysis, suite.series)
        self._tags = baseline.tags(self._project)
        self.baseline = "" if standing.baseline is None else self._name(standing.baseline)
        self.slower = list(map(self._slower, standing.slower))
        self.suspects = list(self._suspects())
        self.comparisons = list(self._comparisons())
        self.unbounded = [
            v.series.name if v.low is None else f"{v.series.name} ({wording.interval(v)})" for v in standing.unbounded
        ]
        self.coverage = [(self._covered(each), each.late) for each in standing.coverage]
        self.failing = len(standing.failing)
        self.accepted = [
            alert
            for alert in overview.alerts
            if not (alert.open or alert.improvement)
            and any(f.open and cards.status(alert, f) == "accepted" for f in alert.findings)
            and self._is_after_the_baseline(alert.head)
        ]

    @property
    def answer(self) -> Answer:
        alerts, standing = self._overview.open_alerts, self._standing
        if alerts:
            counted = wording.count(len(alerts), "open alert")
            return Answer(f"▲ {counted}", counted, "bad" if any(a.state is State.CONFIRMED for a in alerts) else "warn")
        if not self._overview.measured:
            return Answer("Nothing is measured yet", "no data", "muted")
        unexplained = [each.verdict for each in standing.slower if not each.explained]
        if proved := sum(not verdict.unconfirmed for verdict in unexplained):
            counted = f"{proved} slower than {self.baseline}"
            return Answer(f"▲ No open alerts, but {counted}", counted, "bad")
        leaning = sum(map(leans_slower, standing.unbounded))
        if untested := len(self.suspects) + len(unexplained) + leaning:
            counted = wording.count(untested, "untested suspect")
            return Answer(f"No open alerts, but {counted}", counted, "warn")
        if not standing.has_comparable_points:
            return Answer("No open alerts, but nothing to compare yet", "nothing to compare yet", "muted")
        if late := [each for each in standing.coverage if each.late]:
            part = f" on the {'GPU' if late[0].on_gpu else 'CPU'}" if len(late) < len(standing.coverage) else ""
            return Answer(f"No open alerts, but not measured lately{part}", f"not measured lately{part}", "muted")
        if self.accepted:
            counted = wording.count(len(self.accepted), "accepted slowdown")
            return Answer(f"✓ No open alerts, and {counted}", counted, "good")
        return Answer("✓ No open alerts: nothing is slower", "nothing is slower", "good")

    @property
    def against_the_baseline(self) -> str:
        """A sentence such as "2 series slower than the baseline, v1.0". It says "worse" if any is not a time."""
        verdicts = [each.verdict for each in self._standing.slower]
        word = "slower" if all(v.timed and v.status is Status.SLOWER for v in verdicts) else "worse"
        found = f"{len({v.series for v in verdicts})} series" if verdicts else "Nothing found"
        return f"{found} {word} than the baseline, {self.baseline}"

    @property
    def uncompared(self) -> str:
        """The series that have no verdict against the baseline, in words."""
        compared = {each.verdict.series for each in self._standing.against}
        left = Counter(series.on_gpu for series in self._standing.measured if series not in compared)
        return " and ".join(f"{count} {self._kind(on_gpu)}series" for on_gpu, count in sorted(left.items()))

    @property
    def command(self) -> str:
        """The command that compares the newest commit with the baseline, or else with one before all suspects."""
        starts = [suspect.before.position for suspect in self._standing.suspects]
        base = min(starts, default=0) if self._standing.baseline is None else self._standing.baseline
        return f"{self._project.command} check {self._branch.commits[base][:8]} {self._branch.head[:8]} --store"

    def _is_after_the_baseline(self, commit: str) -> bool:
        base = self._standing.baseline
        return base is None or self._branch.positions.get(commit, -1) > base

    def _name(self, position: int) -> str:
        commit = self._branch.commits[position]
        return self._tags.get(commit) or commit[: self._project.conf.hash_length]

    def _range(self, base: int, head: int) -> str:
        touching = self._branch.library_range(base, head)
        return self._name(touching[0]) if len(touching) == 1 else f"{self._name(base)}..{self._name(head)}"

    def _kind(self, on_gpu: bool) -> str:
        if not any(each.on_gpu for each in self._standing.coverage):
            return ""
        return "GPU " if on_gpu else "CPU "

    def _covered(self, c: Coverage) -> str:
        age = f"{wording.count(c.behind, 'change')} ago" if c.behind else "the newest code"
        counts = {"later": c.newer, "earlier": c.older}
        others = [f"another {count} at {when} commits" for when, count in counts.items() if count]
        most = f"{c.series - c.older - c.newer} {self._kind(c.on_gpu)}series"
        return "; ".join([f"{most}, last measured at {self._name(c.position)}, {age}", *others]) + "."

    def _slower(self, each: Against) -> Row:
        v, causes = each.verdict, []
        for alert, finding in each.causes:
            decided = alert.decision_on(finding)
            commits = str(alert.upgrade) or self._range(finding.base, finding.head)
            causes.append(Cause(alert.name, commits, cards.status(alert, finding), decided.note if decided else ""))
        why = next(filter(None, map(wording.reason, [*(f.verdict for _, f in each.causes), v])), "")
        steps = math.prod(finding.ratio or 1 for _, finding in each.causes)
        if v.basis is Basis.EXACT and why and not math.isclose(steps, v.ratio or steps, rel_tol=THRESHOLD):
            why += " at that commit"  # and the count has moved again since
        change = v.status.value if v.status.broken else f"{wording.change(v) or wording.word(v)} {v.metric}"
        evidence = "unconfirmed" if v.unconfirmed else ""
        if v.basis is Basis.INTERLEAVED:
            evidence = wording.interval(v)
        judged = v.series.judged(v.metric)
        link = judged and cards.history_link(self._analysis, each.machine, each.environment, v.series, judged.name)
        remark = "" if each.explained else "no alert accounts for " + ("most of it" if causes else "it")
        return Row(v.series.name, link, machines.readable(each.machine), change, evidence, why, causes, remark)

    def _suspects(self) -> Iterator[Row]:
        for key, before, after, ratio, earlier in self._standing.suspects:
            link = cards.history_link(self._analysis, key.machine, key.environment, key.series, key.metric.name)
            shown = ratio and (1 / ratio if self._analysis.tracks[key].higher_is_better else ratio)
            change = f"{wording.percent(shown)} {key.metric.quantity}" if shown else "fails"
            why = tally.what_differs(before, after)
            if earlier != key.environment:
                why = f"environment: {earlier} → {key.environment}"
            since = self._range(before.position, after.position)
            yield Row(key.series.name, link, machines.readable(key.machine), change, "", why, [], since)

    def _comparisons(self) -> Iterator[str]:
        """Yields a sentence for each machine that has the newest verdict on some series."""
        by_machine = defaultdict(list)
        for each in sorted(self._standing.against, key=lambda each: -each.head):
            by_machine[each.machine].append(each)
        for machine, own in by_machine.items():
            verdicts = sorted((each.verdict for each in own), key=lambda v: v.rank)
            words = (tally.of_verdict(v).word for v in verdicts)
            counts = Counter(_CLEARER_WORDS.get(word, word) for word in words)
            bounds = [v.high for v in verdicts if v.status is Status.BOUNDED and v.high]
            bounded = f"at most {max(bounds) - 1:.1%} slower" if bounds and max(bounds) > 1 else "not slower"
            parts = (f"{count} {bounded if word == Status.BOUNDED else word}" for word, count in counts.items())
            yield f"{machines.readable(machine)}, {self._age(own[0].head, own[-1].head)}: {', '.join(parts)}."

    def _age(self, newest: int, oldest: int) -> str:
        least, most = (
            len(self._branch.library_range(at, self._branch.newest_library_position)) for at in (newest, oldest)
        )
        if least != most:
            return f"{least} to {most} changes ago"
        place = f"at {self._name(newest)}"
        return f"{place}, {wording.count(most, 'change')} ago" if most else place
