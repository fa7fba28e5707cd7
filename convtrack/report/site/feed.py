"""What happened to an alert and when, for the Atom feed."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...analysis.alerts import Alert
from ...analysis.findings import Finding
from ...analysis.overview import Analysis
from ...store import comparisons
from .. import alert_view
from .cards import Card


class Event(NamedTuple):
    card: Card
    id: str  # among those of its alert. It stays the same from one publish to the next
    what: str
    time: float
    decision: str = ""


class Feed:
    """The events of one branch's alerts."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, branch = analysis, analysis.branch
        self._compared: dict[tuple[str, int | None, int | None], float] = defaultdict(float)
        for report in comparisons.load(analysis.project, []):
            place = report.machine, branch.locate(report.base), branch.locate(report.head or "")
            self._compared[place] = max(self._compared[place], report.time)

    def events(self, alert: Alert, card: Card) -> Iterator[Event]:
        """Yields the event that gave an alert its state, and one event for each decision."""
        finding = alert.findings[0]
        raised = self._measured(finding.head, finding.machine)
        time = max(raised, self._tested(finding))
        if finding.fixed_at is not None:
            time = max(time, self._measured(finding.fixed_at))
        yield Event(card, alert.state.value, alert.state.value, time)

        seen: Counter[str] = Counter()
        for entry, covered in alert.decisions:
            seen[entry.decision] += 1
            with suppress(ValueError):  # people edit the date
                day = datetime.datetime.fromisoformat(entry.date)
                # A date has no hour, so a decision is placed just after any earlier event of that day.
                raised = max(raised + 1, day.replace(tzinfo=day.tzinfo or datetime.UTC).timestamp())
            name = entry.decision.value
            if seen[entry.decision] > 1:
                name += f"-{seen[entry.decision]}"
            what, words = alert_view.decided(alert, entry, covered), alert_view.decision(alert, entry, covered)
            yield Event(card, name, what, raised, words)

    def _measured(self, position: int, machine: str | None = None) -> float:
        """When a commit, or a later one, was first measured or compared."""
        branch = self._analysis.branch
        times = [(run.machine, run.started) for run in self._analysis.history.runs if run.position >= position]
        times += [(name, time) for (name, _, head), time in self._compared.items() if (head or 0) >= position]
        first = min((time for name, time in times if time and machine in (None, name)), default=0)
        return max(first, branch.log[branch.commits[position]].time)

    def _tested(self, finding: Finding) -> float:
        """When the comparison was made that confirmed or refuted it."""
        if not (tested := finding.tested):
            return 0
        of_commits = self._analysis.trials.get((finding.series, finding.metric.quantity), ())
        times = [(t.verdict, self._compared.get((t.machine, t.base, t.head), 0)) for t in of_commits]
        times += [(t.verdict, t.report.time) for t in self._analysis.releases.trials(finding)]
        return next((time for v, time in times if (v.status, v.ratio) == (tested.status, tested.ratio)), 0)
