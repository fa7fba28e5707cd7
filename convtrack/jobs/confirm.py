"""Settles what the history suspects by comparing commits, and narrows it to one commit."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from .. import machine
from ..analysis.alerts import Alert, Analysis
from ..analysis.findings import Finding, State
from ..measure.check import Checker
from ..measure.suite import Case
from ..repository import Branch
from ..series import Signal
from ..store import comparisons
from ..store.comparisons import Status, Verdict

SECONDS = 60.0  # for one comparison; most are decided much sooner


class Bisector:
    """Works on one branch. It stores every comparison, and repeats none that this machine has decided."""

    def __init__(self, checker: Checker, branch: Branch, say: Callable[[str], None], seconds: float = SECONDS) -> None:
        self._checker, self._branch, self._say, self._seconds = checker, branch, say, seconds
        self._project, self._machine = checker.project, machine.name(checker.project.extension)

    def compare(
        self, base: int, head: int, cases: list[Case], seconds: float | None = None, family: int = 0
    ) -> list[Verdict]:
        old, new = (self._branch.commits[position] for position in (base, head))
        self._say(f"Comparing {old[:8]} with {new[:8]} on {len(cases)} series")
        report = self._checker.check(old, new, cases, seconds=seconds or self._seconds, family=family)
        comparisons.store(self._project, report)
        return report.verdicts

    def confirm(self, wanted: Callable[[Finding], bool] = lambda finding: True, with_hints: bool = True) -> None:
        """Tests each suspect and hint, then sees whether the newest commit has fixed what this machine reproduces."""

        def open_findings(analysis: Analysis) -> list[Finding]:
            return [f for alert in analysis.open_alerts for f in alert.findings if f.open and wanted(f)]

        known = Analysis(self._project, self._branch, with_hints)
        suspects, hints = open_findings(known), list(filter(wanted, known.hints)) if with_hints else []
        known = self._test(known, ((f, f.base, f.head) for f in suspects))

        # Noise may have misplaced a step, so what is not where it seemed is looked for wherever it could be.
        # Last come the hints that have no step to point to.
        for doubts in (suspects + [f for f in hints if f.ratio], [f for f in hints if not f.ratio]):
            known = self._test(known, ((f, f.earliest, f.latest) for f in doubts if not self._seen_here(known, f)))

        newest = self._branch.newest_library_position
        proved = [f for f in open_findings(known) if f.state is State.CONFIRMED and f.head < newest]
        self._test(known, ((f, f.base, newest) for f in proved if self._seen_here(known, f)))

    def _seen_here(self, known: Analysis, finding: Finding) -> bool:
        trials = known.trials.get((finding.series, finding.metric), [])
        return any(t.machine == self._machine and t.verdict.bad and finding.overlaps(t.base, t.head) for t in trials)

    def _test(self, known: Analysis, questions: Iterable[tuple[Finding, int, int]]) -> Analysis:
        """Compares what is still open between each pair of commits, and returns what is known after that."""
        batches: dict[tuple[int, int], dict[Case, None]] = defaultdict(dict)
        for finding, base, head in questions:
            mine = [t for t in known.trials.get((finding.series, finding.metric), []) if t.machine == self._machine]
            earlier = [t.verdict.status for t in mine if (t.base, t.head) == (base, head)]
            open_question = finding.metric.signal is not Signal.EXACT and set(earlier) <= {Status.UNDECIDED}
            if open_question and len(earlier) < 2 and (case := self._case_of(finding)):
                batches[base, head][case] = None
        family = sum(map(len, batches.values()))
        for (base, head), batch in sorted(batches.items()):
            self.compare(base, head, list(batch), family=family)
        return Analysis(self._project, self._branch) if batches else known

    def _case_of(self, finding: Finding) -> Case | None:
        case = self._checker.suite.compared(finding.series, finding.metric)
        return case if case and self._checker.can_run(case) else None

    def bisect_alert(self, alert: Alert) -> None:
        """By its worst confirmed series. The others are then tested at the commit found, and may turn out to differ."""
        proved = [f for f in alert.findings if f.state is State.CONFIRMED]
        wide = [
            (f, c) for f in proved if len(self._branch.library_range(f.base, f.head)) > 1 and (c := self._case_of(f))
        ]
        if not wide:
            self._say(f"Alert {alert.id} has no confirmed range of commits that this machine can measure")
        while wide:
            base, head = self._bisect(*wide[0])
            together = list(dict.fromkeys(case for f, case in wide if f.base <= base and head <= f.head))
            explained = {(v.series, v.metric) for v in self.compare(base, head, together) if v.bad}
            wide = [(f, case) for f, case in wide[1:] if (f.series, f.metric.quantity) not in explained]

    def _bisect(self, finding: Finding, case: Case) -> tuple[int, int]:
        """The narrowest range that holds the change: one commit, unless those before it do not run."""
        good, old = finding.base, self._branch.commits[finding.base]
        *candidates, bad = self._branch.library_range(good, finding.head)
        skipped: set[int] = set()
        # The question is only which of two known levels a commit is at, so halfway is the threshold.
        half = max(0.01, (finding.ratio or 1.04) ** 0.5 - 1)
        while left := [position for position in candidates if good < position < bad and position not in skipped]:
            middle = left[len(left) // 2]
            new = self._branch.commits[middle]
            [verdict] = self._checker.check(old, new, [case], half, self._seconds / 3, explain=False).verdicts
            if verdict.status is finding.kind or (finding.kind is Status.SLOWER and (verdict.ratio or 0) > 1 + half):
                bad = middle
            elif verdict.pairs:
                good = middle
            else:
                skipped.add(middle)
            outcome = f"passed over ({verdict.detail})" if middle in skipped else "bad" if bad == middle else "good"
            self._say(f"{new[:8]}: {outcome}")
        return good, bad
