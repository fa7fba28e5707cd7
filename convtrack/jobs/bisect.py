"""Narrows a confirmed alert to one commit."""

from collections.abc import Callable
from typing import Any

from ..analysis.alerts import Alert
from ..analysis.findings import Finding, State
from ..analysis.overview import Analysis
from ..measure.suite import Case
from ..report import wording
from ..verdict import Status, Verdict
from .confirm import Confirmer


class Bisector:
    def __init__(self, confirmer: Confirmer, say: Callable[[str], None]) -> None:
        self._confirmer, self._say = confirmer, say
        self._checker, self._branch = confirmer.checker, confirmer.branch

    def narrow(self, alert: Alert) -> None:
        """Bisects an alert by its worst confirmed series.

        The other series are then tested at the commit that was found. Any that it does not explain are bisected in
        turn.
        """
        proved = [f for f in alert.findings if f.state is State.CONFIRMED and f not in alert.settled]
        wide = [f for f in proved if len(self._branch.library_range(f.base, f.head)) > 1]
        left = [(finding, case) for finding in wide if (case := self._confirmer.case_of(finding))]
        if not left:
            self._say(f"Alert {alert.id} has no confirmed range of commits that this machine can measure")
        while left:
            base, head = self._bisect(*left[0])
            together = {case: f.ratio or 2 for f, case in left if f.base <= base and head <= f.head}
            verdicts = self._confirmer.compare(base, head, list(together), suspects=together)
            explained = {(v.series, v.metric) for v in verdicts if v.bad}
            self._say_if_unexplained(left[0][0], head, verdicts)
            left = [(f, case) for f, case in left[1:] if (f.series, f.metric.quantity) not in explained]

    def _say_if_unexplained(self, finding: Finding, head: int, verdicts: list[Verdict]) -> None:
        for verdict in verdicts:
            if (verdict.series, verdict.metric) == (finding.series, finding.metric.quantity) and not verdict.bad:
                outcome = wording.change(verdict) or wording.word(verdict)
                self._say(
                    f"The search for {finding.series.name} ended at {self._branch.commits[head][:8]}, but that commit "
                    f"alone does not confirm the change ({outcome}). The alert keeps its range."
                )

    def _bisect(self, finding: Finding, case: Case) -> tuple[int, int]:
        """Returns the narrowest range that holds the change: one commit, unless the commits before it do not run."""
        commits, good = self._branch.commits, finding.base
        known = Analysis(self._checker.project, self._branch)
        tracks = [track for key, track in known.tracks.items() if key.series == finding.series]
        candidates = self._branch.library_range(good, finding.head)
        *_, bad = known.changing(tracks, good, finding.head) or candidates
        # A commit with the footprint of one that is known needs no timing.
        ends = [self._checker.footprint(commits[position], case) for position in (good, bad)]
        judged = {} if ends[0] == ends[1] else {ends[0]: "good", ends[1]: "bad"}
        skipped: set[int] = set()
        while left := [position for position in candidates if good < position < bad and position not in skipped]:
            middle = left[len(left) // 2]
            footprint = self._checker.footprint(commits[middle], case) if judged else None
            if footprint and footprint in judged:
                outcome, why = judged[footprint], " (same code)"
            else:
                outcome, why = self._judge(finding, case, middle)
                if footprint and outcome in ("good", "bad"):
                    judged[footprint] = outcome
            if outcome == "good":
                good = middle
            elif outcome == "bad":
                bad = middle
            else:
                skipped.add(middle)
            self._say(f"{commits[middle][:8]}: {outcome}{why}")
        return good, bad

    def _judge(self, finding: Finding, case: Case, position: int) -> tuple[str, str]:
        half, commits = halfway(finding.change), self._branch.commits
        terms: dict[str, Any] = {
            "seconds": self._confirmer.seconds,
            "suspects": {case: (1 + half) ** 2},
            "explain": False,
        }
        report = self._checker.check(commits[finding.base], commits[position], [case], half, **terms)
        [verdict] = report.verdicts
        side = side_of(finding.change, verdict)
        return side, "" if side in ("good", "bad") else f" ({verdict.detail})"


def halfway(change: Verdict) -> float:
    """Returns the threshold for a bisection step: halfway to the change, which tells the two known levels apart."""
    return float(max(0.01, (change.ratio or 1.04) ** 0.5 - 1))


def side_of(change: Verdict, step: Verdict) -> str:
    """Classifies a bisection `step`, which was compared with the good end, as "good", "bad" or "passed over"."""
    if step.status is change.status or (change.status is Status.SLOWER and (step.ratio or 0) > 1 + halfway(change)):
        return "bad"
    return "good" if step.pairs else "passed over"
