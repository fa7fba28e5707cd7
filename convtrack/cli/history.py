"""The commands about alerts: regressions, bisect and triage."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from ..analysis.alerts import Alert
from ..analysis.findings import Finding
from ..analysis.overview import Analysis, Overview
from ..branch import Branch
from ..errors import TrackError
from ..jobs import confirm
from ..jobs.bisect import Bisector
from ..jobs.releases import ReleaseConfirmer, confirm_all
from ..measure import check
from ..project import Project
from ..report import wording
from ..report.site.front import Front
from ..report.site.suite import Suite
from ..store import triage as decisions
from ..verdict import THRESHOLD, Status
from .alert_report import matching, report
from .environments import Request
from .options import ConfigOption, Scope, with_option_groups
from .output import BenchOption, say

SecondsOption = Annotated[
    float, typer.Option(min=1, metavar="N", show_default="none", help="The most seconds for each comparison.")
]


def _span(project: Project, spec: str) -> dict[Branch, tuple[int, int]]:
    """The branch that has BASE..HEAD, and their positions in it."""
    if ".." not in spec:
        raise TrackError(f"{spec} is no range: write BASE..HEAD")
    base, head = (project.repository.resolve(name or "HEAD") for name in spec.partition("..")[::2])
    branch = project.branch_with(base, head)
    if branch.positions[base] > branch.positions[head]:
        raise TrackError(f"{base[:8]} is not in the first-parent history of {head[:8]}")
    return {branch: (branch.positions[base], branch.positions[head])}


def _everything(project: Project) -> dict[Branch, tuple[int, int]]:
    return {branch: (-1, len(branch.commits) - 1) for branch in project.branches}


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def _within(span: tuple[int, int], pattern: str | None, alert: Alert | None = None) -> confirm.Wanted:
    """Accepts the findings in a range whose series match. With an `alert`, only the slowdowns that it is about."""
    subjects = {(finding.series, finding.metric) for finding in alert.findings} if alert else set()

    def wanted(finding: Finding) -> bool:
        if alert and (finding.kind is Status.FASTER or (finding.series, finding.metric) not in subjects):
            return False
        return (span[0] < 0 or finding.overlaps(*span)) and finding.series.matches(pattern)

    return wanted


@with_option_groups
def regressions(
    scope: Scope,
    commits: Annotated[
        str | None, typer.Argument(metavar="BASE..HEAD", help="Show only the alerts in this range.")
    ] = None,
    confirming: Annotated[
        bool, typer.Option("--confirm", help="First test the suspects, by running their commits in turn.")
    ] = False,
    every: Annotated[bool, typer.Option("--all", help="Show improvements and closed alerts too.")] = False,
    seconds: SecondsOption = math.inf,
    limit: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="The time limit for --confirm. Default: confirm_seconds, or 180."),
    ] = None,
) -> None:
    """List the alerts that the stored results raise."""
    project = Project.find(scope.config)
    spans = _span(project, commits) if commits else _everything(project)
    if confirming:
        # A project's limit of 0 switches off only the comparisons that nobody asked for.
        budget = confirm.Budget((confirm.time_limit(project) or confirm.DEFAULT_LIMIT) if limit is None else limit)
        with check.checker(project, scope.bench, scope.environment, say) as checker:
            for branch, span in spans.items():
                confirmer = confirm.Confirmer(checker, branch, say, seconds, budget)
                confirm_all(confirmer, _within(span, scope.bench))
        if budget.left_out:
            left = wording.count(len(budget.left_out), "suspect")
            say(f"{left} did not fit in the time: run this again, or raise --limit")
    overview = Overview(project, spans)
    if commits:
        overview.alerts = [a for a in overview.alerts if _overlap(a.span, spans[a.branch])]
    if not overview.measured:
        for warning in overview.warnings:
            say(f"Warning: {warning}")
        fetch = f"{project.command} results fetch"
        raise TrackError(f"there are no results for this history: run `asv run` or `{fetch}`")
    _require_results_of(overview, scope.bench, spans)
    if not (commits or scope.bench or overview.open_alerts):
        _say_what_the_badge_doubts(overview)
    report(overview, scope.bench, scope.form, every)


def _require_results_of(overview: Overview, pattern: str | None, spans: dict[Branch, tuple[int, int]]) -> None:
    """Raises where "no open alerts" would be said of nothing, as after a slip in the pattern."""
    for analysis in overview.analyses:
        branch, (base, head) = analysis.branch, spans[analysis.branch]
        if not branch.library_range(base, head):  # no code changed, so nothing can be slower
            base = -1
        newest = [(key.series, points[-1].position) for key, points in analysis.history.tracks.items()]
        newest += [(series, trial.head) for (series, _), trials in analysis.trials.items() for trial in trials]
        if any(position > base and series.matches(pattern) for series, position in newest):
            return
    if not matching(overview.alerts, pattern):
        what = f"series that matches {pattern!r}" if pattern else "series"
        raise TrackError(f"no {what} has a result for these commits")


def _say_what_the_badge_doubts(overview: Overview) -> None:
    listed = {name: asdict(entry) for name, entry in overview.analyses[0].listed.items()}
    if (answer := Front(overview, Suite(overview.project, listed)).answer).tone != "good":
        say(f"The site's badge would say: {answer.badge}. After `asv publish`, the front page has the details.")


@dataclass
class Bisection(Scope):
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="TARGET",
            help="An alert's id, or BASE..HEAD. Default: every open alert. With --package, the commit to run.",
        ),
    ] = None
    seconds: SecondsOption = math.inf
    package: Annotated[
        tuple[str, str, str] | None,
        typer.Option(metavar="NAME GOOD BAD", help="Find the first slow release of a package between these two."),
    ] = None


@with_option_groups
def bisect(options: Bisection) -> None:
    """Confirm a slowdown, and find the commit or the release that caused it."""
    bisect_with(options)


def bisect_with(scope: Bisection) -> None:
    """Prints what the bisection found, and exits."""
    target, seconds = scope.target, scope.seconds
    if scope.package:
        Request(scope, target, THRESHOLD, seconds).bisect(*scope.package)
    project = Project.find(scope.config)
    spans = _everything(project)
    is_range, chosen = bool(target and ".." in target), None
    if target and is_range:
        spans = _span(project, target)
        if not any(branch.library_range(*span) for branch, span in spans.items()):
            raise TrackError(f"no commit in {target} touches the library")
    elif target:
        if (alert := Overview(project).named(target)[0]).improvement:
            raise TrackError(f"{target} is an improvement: to find its commit, give its range")
        if alert.upgrade:
            _bisect_releases(project, scope, alert, seconds)
        spans, chosen = {alert.branch: alert.span}, alert
    with check.checker(project, scope.bench, scope.environment, say) as checker:
        for branch, span in spans.items():
            confirmer = confirm.Confirmer(checker, branch, say, seconds)
            wanted = _within(span, scope.bench, chosen)
            if is_range:
                checker.listed_with = [branch.commits[position] for position in reversed(span)]
                confirmer.compare(*span, checker.select(scope.bench))
            else:
                confirm_all(confirmer, wanted, weak=False)
            _narrow(confirmer, wanted, scope.bench, releases=not target)
    report(Overview(project, dict.fromkeys([*spans, *project.branches])), scope.bench, scope.form)


def _bisect_releases(project: Project, scope: Scope, alert: Alert, seconds: float) -> None:
    """Confirms an alert on an upgrade, narrows it to one release, prints the alerts and exits."""
    with check.checker(project, scope.bench, scope.environment, say) as checker:
        releases = ReleaseConfirmer(confirm.Confirmer(checker, alert.branch, say, seconds))
        releases.confirm(lambda finding: finding.series in alert.series and finding.head == alert.span[1])
        for found in Analysis(project, alert.branch).open_alerts:
            if found.upgrade.overlaps(alert.upgrade):
                releases.narrow(found)
    report(Overview(project), scope.bench, scope.form)


def _narrow(confirmer: confirm.Confirmer, wanted: confirm.Wanted, pattern: str | None, releases: bool) -> None:
    for alert in matching(Analysis(confirmer.checker.project, confirmer.branch).open_alerts, pattern):
        if alert.commits > 1 and any(map(wanted, alert.findings)):
            Bisector(confirmer, say).narrow(alert)
        elif alert.upgrade and releases:
            ReleaseConfirmer(confirmer).narrow(alert)


def triage(
    alert: Annotated[
        str,
        typer.Argument(metavar="ALERT", help="The id that `regressions` shows. For noisy, a pattern as in --bench."),
    ],
    decision: Annotated[
        decisions.Decision, typer.Argument(metavar="DECISION", help=f"One of {', '.join(decisions.Decision)}.")
    ],
    note: Annotated[str, typer.Option(metavar="TEXT", help="The reason for the decision.")] = "",
    bench: BenchOption = None,
    config: ConfigOption = None,
) -> None:
    """Record a decision about an alert in triage.json.

    `accepted` and `noise` close the alert. `working` leaves it open, and says that someone is on it. `noisy` is about
    series: `check` no longer exits with 3 when it cannot bound them. `open` takes any decision back.
    """
    project, today = Project.find(config), decisions.today()
    marked = any(not entry.base and entry.series == [alert] for entry in decisions.load(project))
    if decision is decisions.Decision.NOISY and re.fullmatch(r"(faster-)?[0-9a-f-]{7,}", alert):
        raise TrackError(f"noisy takes a pattern for series: for the alert {alert}, the word is noise")
    if decision is decisions.Decision.NOISY or (decision is decisions.Decision.OPEN and marked):
        decisions.add(project, decisions.Entry("", "", [re.compile(alert).pattern], decision, note, today))
        print(wording.plain(f"The series that match {alert} are now {decision}. Commit {project.triage.name}."))
        return
    for found in Overview(project).named(alert):
        sizes: dict[str, list[Any]] = defaultdict(list)
        if found.improvement and decision not in (decisions.Decision.NOISE, decisions.Decision.OPEN):
            raise TrackError(f"{alert} is an improvement, which can only be marked as noise, or as open again")
        for f in (finding for finding in found.findings if finding.series.matches(bench)):
            sizes[f.series.name].append((f.metric.quantity, f.kind if f.kind.broken else f.ratio and round(f.ratio, 4)))
        if not sizes:
            raise TrackError(f"no series of alert {found.name} matches {bench!r}")
        entry = decisions.Entry(*found.ends, list(sizes), decision, note, today, dict(sizes), found.improvement)
        decisions.add(project, entry)
    part = wording.part_of_series(len(sizes), len(found.series))
    print(f"Alert {found.name} is now {decision}{part}. Commit {project.triage.name} to share that.")
