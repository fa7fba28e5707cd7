"""Settle what the history suspects by measuring commits in turns, and narrow it to one commit."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from .. import machine
from ..analysis import alerts
from ..analysis.alerts import Alert, Status
from ..analysis.findings import CONFIRMED, Finding
from ..analysis.verdicts import BROKEN, Verdict
from ..conv.series import Series, tracked
from ..measure.check import Checker
from ..store import comparisons

SECONDS = 60.0  # for one comparison; most are decided much sooner


class Investigator:
    """Stores every comparison under results/, and repeats none that this machine has decided."""

    def __init__(self, checker: Checker, say: Callable[[str], None], seconds: float = SECONDS) -> None:
        self._checker, self._say, self._seconds = checker, say, seconds
        self._repository = checker.repository
        self._machine = machine.hardware()["machine"]

    def compare(
        self, base: int, head: int, series: list[Series], seconds: float | None = None, family: int = 0
    ) -> list[Verdict]:
        old, new = (self._repository.commits[position] for position in (base, head))
        self._say(f"Comparing {old[:8]} with {new[:8]} on {len(series)} series")
        report = self._checker.check(old, new, series, seconds=seconds or self._seconds, family=family)
        comparisons.store(self._repository, report)
        return report.verdicts

    def confirm(self, wanted: Callable[[Finding], bool] = lambda finding: True, with_hints: bool = True) -> None:
        """Test each suspect and hint, then see whether HEAD has fixed what this machine can reproduce."""
        status = alerts.status(self._repository, hints=with_hints)
        suspects = [f for alert in status.open_alerts for f in alert.findings if f.open and wanted(f)]
        self._test(status, ((f, f.base, f.head) for f in suspects))

        # Noise may have misplaced a step, so what is not where it seemed is looked for wherever it could be.
        # Last come the hints that have no step to point to.
        hints = list(filter(wanted, status.hints)) if with_hints else []
        for doubts in (suspects + [f for f in hints if f.ratio], [f for f in hints if not f.ratio]):
            status = alerts.status(self._repository)
            self._test(status, ((f, f.earliest, f.latest) for f in doubts if not self._seen_here(status, f)))

        status = alerts.status(self._repository)
        newest = self._repository.newest_library_position
        proved = [f for alert in status.open_alerts for f in alert.findings if f.state == CONFIRMED and wanted(f)]
        self._test(status, ((f, f.base, newest) for f in proved if f.head < newest and self._seen_here(status, f)))

    def _seen_here(self, status: Status, finding: Finding) -> bool:
        trials = status.trials.get(finding.series, [])
        return any(t.machine == self._machine and t.verdict.bad and finding.overlaps(t.base, t.head) for t in trials)

    def _test(self, status: Status, questions: Iterable[tuple[Finding, int, int]]) -> None:
        batches: dict[tuple[int, int], dict[str, Series]] = defaultdict(dict)
        for finding, base, head in questions:
            mine = [t for t in status.trials.get(finding.series, []) if t.machine == self._machine]
            earlier = [t.verdict.status for t in mine if (t.base, t.head) == (base, head)]
            series = self._runnable(finding)
            if series and set(earlier) <= {"undecided"} and len(earlier) < 2:
                batches[base, head][series.name] = series
        family = sum(map(len, batches.values()))
        for (base, head), batch in sorted(batches.items()):
            self.compare(base, head, list(batch.values()), family=family)

    def _runnable(self, finding: Finding) -> Series | None:
        series = tracked().get(finding.series)
        return series if finding.timed and series and machine.can_run(series) else None

    def bisect_alert(self, alert: Alert) -> None:
        """By its worst confirmed series. The others are then tested at the commit found, and may turn out to differ."""
        proved = [f for f in alert.findings if f.state == CONFIRMED and self._runnable(f)]
        wide = [f for f in proved if len(self._repository.library_range(f.base, f.head)) > 1]
        if not wide:
            self._say(f"Alert {alert.id} has no confirmed range of commits that this machine can measure")
        while wide:
            first, *others = wide
            base, head = self.bisect(first.base, first.head, tracked()[first.series], first.kind, first.ratio)
            together = [tracked()[f.series] for f in wide if f.base <= base and head <= f.head]
            explained = {verdict.series for verdict in self.compare(base, head, together) if verdict.bad}
            wide = [f for f in others if f.series not in explained]

    def bisect(self, good: int, bad: int, series: Series, kind: str, ratio: float | None) -> tuple[int, int]:
        """The narrowest range that holds the change: one commit, unless those before it do not run."""
        candidates = self._repository.library_range(good, bad)
        bad = candidates.pop()
        skipped: set[int] = set()
        old = self._repository.commits[good]
        while left := [position for position in candidates if good < position < bad and position not in skipped]:
            middle = left[len(left) // 2]
            new = self._repository.commits[middle]
            # The question is only which of two known levels this commit is at, so halfway is the threshold.
            half = max(0.01, (ratio or 1.04) ** 0.5 - 1)
            [verdict] = self._checker.check(old, new, [series], half, self._seconds / 3, explain=False).verdicts
            if kind in BROKEN and verdict.status == kind:
                bad = middle
            elif verdict.ratio is None:
                skipped.add(middle)
            elif kind == "slower" and verdict.ratio > 1 + half:
                bad = middle
            else:
                good = middle
            outcome = f"passed over ({verdict.detail})" if middle in skipped else "bad" if bad == middle else "good"
            self._say(f"{new[:8]}: {outcome}")
        return good, bad
