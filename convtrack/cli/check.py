"""`convkit check`, and its report."""

import math
from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from ..analysis.verdicts import Verdict
from ..conv import upgrades
from ..measure import check as checking
from ..measure.check import Report
from ..report import wording
from ..repository import Repository, TrackError
from .output import BenchOption, Format, FormatOption, WorkloadsOption, escaping, print_json, progress, table

MOST_MARKDOWN_BYTES = 60_000  # a GitHub comment holds 65,536 characters
_GPU_CODE = ("convkit/backends/triton/", "convkit/backends/cudnn", "convkit/backends/cutlass/")
_HEADERS = ("verdict", "series", "change", "95% interval", "pairs", "why")


def _fraction(text: str) -> float:
    """Takes "2%" and "2" as two percent. "0.02" could mean either, so it needs its sign."""
    value = float(text.removesuffix("%"))
    if not 0 < value < math.inf or (value < 1 and not text.endswith("%")):
        raise typer.BadParameter("give a percentage above 0, such as 2% or 0.5%")
    return value / 100


def check(
    base: Annotated[str | None, typer.Argument(help="Default: where this branch left main; on main, HEAD.")] = None,
    head: Annotated[str | None, typer.Argument(help="Default: the working tree, uncommitted edits included.")] = None,
    python: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Compare the torch of two interpreters instead.")
    ] = None,
    bench: BenchOption = None,
    workloads: WorkloadsOption = None,
    threshold: Annotated[
        float, typer.Option(parser=_fraction, metavar="PERCENT", help="The smallest change that counts.")
    ] = "2%",  # type: ignore[assignment]
    seconds: Annotated[float, typer.Option(min=0, help="The time limit for each device.")] = checking.SECONDS,
    form: FormatOption = Format.TEXT,
) -> None:
    """Is this change slower? Measures two versions in turns."""
    if python and base:
        raise TrackError("--python compares two versions of torch, and takes no commits")
    with progress("Decided") as update:
        if python:
            report = upgrades.compare(python, workloads, bench, threshold, seconds, update)
        else:
            repository = Repository()
            old = repository.resolve(base) if base else repository.default_base()
            new = repository.resolve(head) if head else None
            series = checking.select(bench, workloads)
            with checking.checker(repository) as checker:
                report = checker.check(old, new, series, threshold, seconds, update)
    if form is Format.JSON:
        print_json(asdict(report))
    else:
        print(render(report, form))
    if all(verdict.status == "not measured" for verdict in report.verdicts):
        raise TrackError(f"nothing could be measured: {report.verdicts[0].detail}")
    raise typer.Exit(int(any(verdict.bad for verdict in report.verdicts)))


def render(report: Report, form: Format) -> str:
    """What was not measured comes first, then the changes."""
    markdown = form is Format.MARKDOWN
    text = escaping(form)
    measured = [verdict for verdict in report.verdicts if verdict.status != "not measured"]
    counts = ", ".join(f"{n} {status}" for status, n in Counter(v.status for v in measured).items())
    sides = " → ".join(side if " " in side else side[:8] for side in (report.base, report.head or "working tree"))
    summary = text(f"{counts or 'Nothing measured'}: {sides} on {report.machine}, threshold {report.threshold:.1%}.")
    parts = [f"**{text(gap)}**" if markdown else text(gap) for gap in _gaps(report)] + [summary]

    changes = [verdict for verdict in measured if verdict.status not in ("same", "undecided")]
    parts += [_table(form, changes)] if changes else []
    for status, note in (
        ("undecided", "the time ran out, so a change is not ruled out"),
        ("same", "within the threshold"),
    ):
        if rest := [verdict for verdict in measured if verdict.status == status]:
            title, rows = f"{len(rest)} {status}: {note}", _table(form, rest)
            parts.append(
                f"<details><summary>{title}</summary>\n\n{rows}\n\n</details>" if markdown else f"{title}\n{rows}"
            )
    return _shortened("\n\n".join(parts)) if markdown else "\n\n".join(parts)


def _gaps(report: Report) -> list[str]:
    missed = [verdict for verdict in report.verdicts if verdict.status == "not measured"]
    gaps = [f"Not measured: {n} series, as {why}." for why, n in Counter(v.detail for v in missed).most_common(5)]
    if not report.on_gpu and any(path.startswith(_GPU_CODE) for path in report.files):
        gaps.insert(0, "Not measured: this change touches GPU code, and none of it was run.")
    return gaps


def _table(form: Format, verdicts: list[Verdict]) -> str:
    rows = [
        (v.status, v.series, wording.percent(v.ratio), wording.interval(v), v.pairs or "", wording.reason(v)[:400])
        for v in verdicts
    ]
    width = len(_HEADERS) - (not any(row[-1] for row in rows))
    return table(form, _HEADERS[:width], [row[:width] for row in rows])


def _shortened(text: str) -> str:
    if len(text.encode()) <= MOST_MARKDOWN_BYTES:
        return text
    kept = text.encode()[:MOST_MARKDOWN_BYTES].decode(errors="ignore").rpartition("\n")[0]
    closing = "\n\n</details>" * (kept.count("<details>") - kept.count("</details>"))
    return f"{kept}{closing}\n\nThe report is cut here; `convkit check --format json` has every series."
