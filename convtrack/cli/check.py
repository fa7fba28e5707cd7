"""The `check` command, and its report."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from ..analysis.reconcile import SAME_CODE
from ..analysis.verdicts import THRESHOLD
from ..errors import TrackError
from ..measure import check as checking
from ..project import Project
from ..report import wording
from ..series import TIME, Series
from ..store import comparisons
from ..store.comparisons import Report, Status, Verdict
from .options import Scope, with_option_groups
from .output import Format, escaping, print_json, progress, say, table

MAX_MARKDOWN_BYTES = 60_000  # a GitHub comment holds 65,536 characters
_HEADERS = ("verdict", "series", "change", "95% interval", "pairs", "why")


def _fraction(text: str) -> float:
    """Takes "2%" and "2" as two percent. "0.02" could mean either, so it needs its sign."""
    value = float(text.removesuffix("%"))
    if not 0 < value < math.inf or (value < 1 and not text.endswith("%")):
        raise typer.BadParameter("give a percentage above 0, such as 2% or 0.5%")
    return value / 100


@dataclass
class Options(Scope):
    base: Annotated[str | None, typer.Argument(help="Default: where this branch left main; on main, HEAD.")] = None
    head: Annotated[str | None, typer.Argument(help="Default: the working tree, uncommitted edits included.")] = None
    threshold: Annotated[
        float, typer.Option(parser=_fraction, metavar="PERCENT", help="The smallest change that counts.")
    ] = "2%"  # type: ignore[assignment]
    seconds: Annotated[float, typer.Option(min=0, help="The time limit for each device.")] = checking.SECONDS
    changed_only: Annotated[
        bool, typer.Option("--changed-only", help="Leave out the series that run the same code on both sides.")
    ] = False
    store: Annotated[
        bool, typer.Option("--store", help="Keep the verdicts with the results, for `asv compare` and the alerts.")
    ] = False


@with_option_groups
def check(options: Options) -> None:
    """Is this change slower? Measures two versions interleaved."""
    compare_commits(options)


def compare_commits(o: Options, among: Callable[[Series], bool] = bool) -> None:
    """Prints the report on the series that `among` accepts, and exits."""
    if o.store and (not o.head or o.threshold != THRESHOLD):
        raise TrackError(f"--store needs two commits, and the threshold that alerts use, {THRESHOLD:.0%}")
    project = Project.find(o.config)
    old = project.repository.resolve(o.base) if o.base else project.default_base()
    new = project.repository.resolve(o.head) if o.head else None
    with progress("Decided") as update, checking.checker(project, o.bench, o.environment, say) as checker:
        checker.listed_with = [new, old]
        cases = checker.select(o.bench, among=among)
        report = checker.check(old, new, cases, o.threshold, o.seconds, update, changed_only=o.changed_only)
    if o.store:
        comparisons.store(project, report)
    if o.form is Format.JSON:
        print_json(report.as_json())
    else:
        print(render(report, o.form, project.extension.gpu_paths))
    if all(verdict.status is Status.NOT_MEASURED and not verdict.same_code for verdict in report.verdicts):
        raise TrackError(f"nothing could be measured: {report.verdicts[0].detail}")
    raise typer.Exit(int(any(verdict.bad for verdict in report.verdicts)))


def render(report: Report, form: Format, gpu_paths: tuple[str, ...] = ()) -> str:
    """Words a report.

    What was not measured comes first, then the changes. `gpu_paths` has the code that only a GPU runs.
    """
    markdown = form is Format.MARKDOWN
    text = escaping(form)
    measured = [verdict for verdict in report.verdicts if verdict.status is not Status.NOT_MEASURED]
    counts = ", ".join(f"{n} {status}" for status, n in Counter(_word(v) for v in measured).items())
    sides = " → ".join(side if " " in side else side[:8] for side in (report.base, report.head or "working tree"))
    summary = text(f"{counts or 'Nothing measured'}: {sides} on {report.machine}, threshold {report.threshold:.1%}.")
    parts = [f"**{text(gap)}**" if markdown else text(gap) for gap in _gaps(report, gpu_paths)] + [summary]

    changes = [verdict for verdict in measured if verdict.status not in (Status.SAME, Status.UNDECIDED)]
    parts += [_table(form, changes)] if changes else []
    for status, note in (
        (Status.UNDECIDED, "the time ran out, so a change is not ruled out"),
        (Status.SAME, "within the threshold"),
    ):
        if rest := [verdict for verdict in measured if verdict.status is status]:
            title, rows = f"{len(rest)} {status}: {note}", _table(form, rest)
            parts.append(
                f"<details><summary>{title}</summary>\n\n{rows}\n\n</details>" if markdown else f"{title}\n{rows}"
            )
    return _shortened("\n\n".join(parts)) if markdown else "\n\n".join(parts)


def _gaps(report: Report, gpu_paths: tuple[str, ...]) -> list[str]:
    missed = [verdict for verdict in report.verdicts if verdict.status is Status.NOT_MEASURED]
    gaps = [f"Not measured: {n} series ({why})." for why, n in Counter(v.detail for v in missed).most_common(5)]
    if not report.on_gpu and any(path.startswith(gpu_paths) for path in report.files):
        gaps.insert(0, "Not measured: this change touches GPU code, and none of it was run.")
    return gaps


def _word(verdict: Verdict) -> str:
    """A verdict in a word. Of memory or a tracked value there is more or less."""
    words = {} if verdict.metric == TIME.name else {Status.SLOWER: "more", Status.FASTER: "less"}
    return words.get(verdict.status, verdict.status.value)


def _why(verdict: Verdict) -> str:
    changed = verdict.status in (Status.SLOWER, Status.FASTER)
    return wording.reason(verdict) or SAME_CODE * (verdict.same_code and changed)


def _table(form: Format, verdicts: list[Verdict]) -> str:
    rows = [
        (_word(v), v.series, wording.percent(v.ratio), wording.interval(v), v.pairs or "", _why(v)[:400])
        for v in verdicts
    ]
    width = len(_HEADERS) - (not any(row[-1] for row in rows))
    return table(form, _HEADERS[:width], [row[:width] for row in rows])


def _shortened(text: str) -> str:
    if len(text.encode()) <= MAX_MARKDOWN_BYTES:
        return text
    kept = text.encode()[:MAX_MARKDOWN_BYTES].decode(errors="ignore").rpartition("\n")[0]
    closing = "\n\n</details>" * (kept.count("<details>") - kept.count("</details>"))
    return f"{kept}{closing}\n\nThe report is cut here; `check --format json` has every series."
