"""Settles what the history suspects by comparing commits interleaved, newest first and within a time limit."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

from ..analysis.evidence import LIMIT, SUSPECT_DEVIATIONS, Track
from ..analysis.findings import Finding, State, finding_at
from ..analysis.overview import Analysis
from ..branch import Branch
from ..errors import TrackError
from ..extension import setting
from ..measure.check import Checker
from ..measure.suite import Case
from ..measure.trial import SAME_CODE
from ..project import Project
from ..report import wording
from ..series import Series, Signal
from ..store import comparisons
from ..verdict import THRESHOLD, Status, Verdict

LIMIT_VARIABLE = "CONVTRACK_CONFIRM_SECONDS"
DEFAULT_LIMIT = 180.0
_CASE_SECONDS, _START_SECONDS = 1.0, 6.0  # what a comparison is expected to need
MAX_TRIES = 2
_CLEAR = math.log(1.05)
Wanted = Callable[[Finding], bool]


def time_limit(project: Project) -> float:
    """The seconds for all of a command's comparisons: from the environment, or from "convtrack" in asv.conf.json."""
    given = os.environ.get(LIMIT_VARIABLE) or setting(project.conf, "confirm_seconds", DEFAULT_LIMIT)
    try:
        if (seconds := float(given)) >= 0:
            return seconds
    except (TypeError, ValueError):
        pass
    raise TrackError(
        f"{LIMIT_VARIABLE}, or convtrack's confirm_seconds in the config, must be 0 or more, not {given!r}"
    )


class Budget:
    """The time that a command has left for comparisons, and what did not fit in it."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.end = monotonic() + seconds
        self.left_out: set[tuple[int, Series]] = set()  # each with the position of its newer commit

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - monotonic())


class Question(NamedTuple):
    """Asks whether a finding's series changed between two positions. The strongest questions are asked first."""

    finding: Finding
    base: int
    head: int
    strength: float = math.inf  # in deviations of the stored points

    @property
    def is_suspect(self) -> bool:
        """Whether the points show a change. Otherwise they only leave room for one."""
        return self.strength >= SUSPECT_DEVIATIONS and bool(self.finding.ratio or self.finding.state is not State.HINT)

    @property
    def urgency(self) -> int:
        """Open alerts come first, then the other suspects, and then the rest."""
        alert = self.finding.open and self.finding.kind is not Status.FASTER
        if alert:
            return 0
        return 1 if self.strength >= SUSPECT_DEVIATIONS else 2


class Confirmer:
    """Runs the comparisons for one branch. It stores each, and repeats none that this machine has decided."""

    def __init__(
        self,
        checker: Checker,
        branch: Branch,
        say: Callable[[str], None],
        seconds: float = math.inf,
        budget: Budget | None = None,
    ) -> None:
        self.checker, self.branch, self.seconds = checker, branch, seconds
        self.say, self.budget, self._project = say, budget or Budget(), checker.project
        self._machine = checker.machine

    def compare(self, base: int, head: int, cases: list[Case], share: float = 1, **terms: Any) -> list[Verdict]:
        """Compares two commits in a `share` of the time that is left, and stores the verdicts."""
        old, new = (self.branch.commits[position] for position in (base, head))
        self.say(f"Comparing {old[:8]} with {new[:8]} on {len(cases)} series")
        seconds = min(self.seconds, share * self.budget.seconds)
        report = self.checker.check(old, new, cases, seconds=seconds, deadline=self.budget.end, **terms)
        verdicts = [replace(v, status=Status.SAME, detail="") if v.detail == SAME_CODE else v for v in report.verdicts]
        tried = [v for v in verdicts if v.pairs or v.status is not Status.UNDECIDED]
        self.budget.left_out |= {(head, v.series) for v in verdicts if not v.pairs and v.status is Status.UNDECIDED}
        comparisons.store(self._project, replace(report, verdicts=tried))
        return report.verdicts

    def confirm(self, wanted: Wanted = bool, thorough: bool = True, weak: bool = True) -> None:
        """Tests the suspects, and then whether the newest commit has fixed any that this machine reproduces.

        `weak` also tests the changes of code at which noise may hide a change. `thorough` also tests the detector's
        hints.
        """

        def open_findings(analysis: Analysis, wanted: Wanted = wanted) -> list[Finding]:
            alerts = (alert for alert in analysis.alerts if (alert.open or alert.improvement) and not alert.upgrade)
            return [f for alert in alerts for f in alert.findings if f.open and f not in alert.settled and wanted(f)]

        known = Analysis(self._project, self.branch, hints=thorough)
        suspects, hints = open_findings(known), list(filter(wanted, known.hints)) if thorough else []
        suspects = [f for f in suspects if f.state is State.SUSPECTED or f.kind is not Status.FASTER]
        questions = [Question(f, f.base, f.head) for f in suspects if f.state is State.SUSPECTED]
        doubts = (q for track in known.tracks.values() if weak for q in self._doubts(track) if wanted(q.finding))
        known = self._ask(known, [*questions, *doubts])

        # Noise may have misplaced a step. So a step that was not found where it seemed to be is looked for over its
        # whole range. Hints without a step come last.
        for vague in (suspects + [f for f in hints if f.ratio], [f for f in hints if not f.ratio]):
            known = self._ask(known, (Question(f, f.earliest, f.latest) for f in vague if not self._seen(known, f)))

        # A new gain may be the fix of an old slowdown, even if the two noisy ratios do not cancel.
        newest = self.branch.newest_library_position
        gained = {f.series for f in open_findings(known) if f.state is State.CONFIRMED and f.kind is Status.FASTER}
        relevant = open_findings(known, lambda f: wanted(f) or f.series in gained)
        proved = [f for f in relevant if f.state is State.CONFIRMED and f.kind is not Status.FASTER]
        for_a_fix = (f for f in proved if self._seen(known, f) and known.changing(_tracks(known, f), f.head, newest))
        self._ask(known, (Question(f, f.base, newest) for f in for_a_fix))

    def confirm_between(self, base: int, head: int, wanted: Wanted) -> None:
        """Tests what the points of two commits leave in doubt, whatever lies between them."""
        known = Analysis(self._project, self.branch, machine=self._machine)
        both = (track for track in known.tracks.values() if base in track.levels and head in track.levels)
        self._ask(known, (q for track in both if (q := self._doubt(track, base, head)) and wanted(q.finding)))

    def _doubts(self, track: Track) -> Iterator[Question]:
        """Yields a question for each change of code on this machine at which the points leave a change possible."""
        if (track.key.machine, track.key.environment) == (self._machine, self.checker.builder.environment_name):
            for before, after in track.boundaries():
                if question := self._doubt(track, before.position, after.position):
                    yield question

    def _doubt(self, track: Track, base: int, head: int) -> Question | None:
        """Returns the question that two points leave open, or None.

        Where the code changed, a time without a ratio is always in doubt. Any other value is in doubt if it moved, or
        if its points are so noisy that they could hide a clear change.
        """
        old, new, (step, error) = track.levels[base], track.levels[head], track.step(base, head)
        unknown = old.setup != new.setup
        moved = abs(step) > (LIMIT if track.steady else LIMIT / 2) or abs(step) + SUSPECT_DEVIATIONS * error > _CLEAR
        if old.code == new.code or not (moved or unknown or track.key.metric.signal is Signal.TIME):
            return None
        points = {point.position: point for point in track.points}
        finding = finding_at(track, Status.SLOWER, points[base], points[head], weak=True, ratio=math.exp(step))
        return Question(finding, base, head, 0 if unknown else abs(step) / (error or LIMIT / SUSPECT_DEVIATIONS))

    def _seen(self, known: Analysis, finding: Finding) -> bool:
        """Whether this machine has reproduced a finding."""
        trials = known.trials.get((finding.series, finding.metric.quantity), [])
        agreeing = (
            t for t in trials if (t.verdict.status is Status.FASTER if finding.kind is Status.FASTER else t.verdict.bad)
        )
        return any(t.machine == self._machine and finding.overlaps(t.base, t.head) for t in agreeing)

    def _is_open(self, known: Analysis, question: Question) -> bool:
        finding, base, head, strength = question
        trials = known.trials.get((finding.series, finding.metric.quantity), [])
        here = {(self._machine, name) for name in ("", self.checker.builder.environment_name)}
        earlier = [t.verdict for t in trials if (t.base, t.head) == (base, head) and (t.machine, t.environment) in here]
        measured = (v for v in earlier if v.pairs or not v.same_code)  # equal footprints alone settle no suspect
        settled = any(v.status not in (Status.UNDECIDED, Status.BOUNDED) for v in measured)
        tries = MAX_TRIES if strength >= SUSPECT_DEVIATIONS else 1
        blamable = finding.metric.signal is not Signal.EXACT and self.branch.library_range(*sorted((base, head)))
        return bool(blamable) and not settled and len(earlier) < tries

    def _ask(self, known: Analysis, questions: Iterable[Question]) -> Analysis:
        """Compares as many of the open questions as there is time for, and returns what is known after that."""
        batches: dict[tuple[int, int], dict[Case, Question]] = defaultdict(dict)
        cases = 0
        for question in sorted(questions, key=lambda q: (q.urgency, -q.head, -q.strength)):
            pair = question.base, question.head
            case = self.case_of(question.finding) if self._is_open(known, question) else None
            if not case or case in batches.get(pair, ()):
                continue
            if question.urgency == 0 or _estimate(len(batches), cases) < self.budget.seconds:
                batches[pair][case], cases = question, cases + 1
            else:
                self.budget.left_out.add((question.head, case.series))
        if not cases:
            return known
        between = wording.count(len(batches), "pair")
        expected = min(self.budget.seconds, _estimate(len(batches), cases))
        self.say(f"Testing {wording.count(cases, 'suspect')} between {between} of commits, in about {expected:.0f} s")
        for number, (pair, asked) in enumerate(batches.items(), 1):  # the most urgent first, since builds take time
            if self.budget.seconds < 1:
                self.budget.left_out |= {(pair[1], case.series) for case in asked}
                continue
            suspects = {case: q.finding.ratio or 1 + THRESHOLD for case, q in asked.items() if q.is_suspect}
            share = 1 if number == len(batches) else 0.5
            self.compare(*pair, list(asked), share, family=cases, suspects=suspects, changed_only=True)
        return Analysis(self._project, self.branch)

    def case_of(self, finding: Finding) -> Case | None:
        """What to run to test a finding, if this machine can."""
        case = self.checker.suite.compared(finding.series, finding.metric)
        return case if case and self.checker.can_run(case) else None


def _estimate(comparisons: int, cases: int) -> float:
    return _START_SECONDS * comparisons + _CASE_SECONDS * cases


def _tracks(known: Analysis, finding: Finding) -> list[Track]:
    return [track for key, track in known.tracks.items() if key.series == finding.series]
