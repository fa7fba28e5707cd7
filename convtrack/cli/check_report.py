"""What `check` prints, and its exit status."""

from collections import Counter
from typing import Any, NoReturn

import typer

from ..analysis.reconcile import SAME_CODE
from ..errors import TrackError
from ..measure.check import REMOVED
from ..measure.trial import NEW_BENCHMARK
from ..project import Project
from ..report import wording
from ..store.comparisons import Report
from ..verdict import Status, Verdict
from .output import Format, escaping, print_json, table

MAX_MARKDOWN_BYTES = 60_000  # a GitHub comment holds 65,536 characters
_HEADERS = ("verdict", "series", "change", "95% interval", "pairs", "why")
_MAX_NAMED, _MAX_PACKAGES, _MAX_SCREENED_ROWS = 3, 12, 20
_BOUNDED = (Status.SAME, Status.BOUNDED)


def show(report: Report, form: Format, project: Project, status: int | None = None) -> NoReturn:
    """Prints a report and exits, by default with its `exit_status`."""
    if form is Format.JSON:
        print_json(as_json(report))
    else:
        print(render(report, form, project.extension.gpu_paths, project.command))
    raise typer.Exit(status or exit_status(report))


def exit_status(report: Report) -> int:
    """0 if nothing is slower and every series has its bound, 1 if one is slower or broken, and otherwise 3."""
    if _failing(report):
        return 1
    if _compared_nothing(report):
        raise TrackError(f"nothing could be compared: {report.verdicts[0].detail}")
    return 3 if _unfinished(report) else 0


def _failing(report: Report) -> list[Verdict]:
    return [verdict for verdict in report.verdicts if verdict.bad and not verdict.excused]


def _unfinished(report: Report) -> list[Verdict]:
    return [verdict for verdict in report.verdicts if verdict.status is Status.UNDECIDED and not verdict.excused]


def _compared_nothing(report: Report) -> bool:
    """Whether no series ran on both sides, as when the base does not build."""
    tried = (v.pairs or v.bad or v.status is Status.UNDECIDED for v in report.verdicts)
    return not any(tried) and not any(v.same_code or v.detail == NEW_BENCHMARK for v in report.verdicts)


def as_json(report: Report) -> dict[str, Any]:
    return {"summary": headline(report)} | report.as_json()


def headline(report: Report) -> str:
    """What a reviewer can act on: what is slower, or else what was ruled out."""
    unfinished = _unfinished(report)
    without = f"{len(unfinished)} series {_be(unfinished, 'has', 'have')} no bound yet: {_named(unfinished)}."
    if failing := _failing(report):
        kinds = dict.fromkeys("broken" if v.status.broken else "slower" if v.timed else "worse" for v in failing)
        found = f"{len(failing)} series {_be(failing)} {' or '.join(kinds)}: {_named(failing)}."
        return f"{found} {without}" if unfinished else found
    if _compared_nothing(report):
        return "Nothing could be compared."
    if unfinished:
        return f"The check is not finished. {without}"
    accepted = [verdict for verdict in report.verdicts if verdict.bad]
    missed = any(not (v.pairs or v.same_code) for v in report.verdicts)
    start = "Nothing that was compared is slower" if missed else "Nothing is slower"
    start += f" but what is accepted: {_named(accepted)}." if accepted else "."
    bounded = [verdict for verdict in report.verdicts if verdict.status in _BOUNDED]
    close = [verdict for verdict in bounded if not verdict.screened]
    screened = [verdict for verdict in bounded if verdict.screened]
    other = "other " if any(v.status.changed and not v.screened for v in report.verdicts) else ""
    parts = [start]
    if faster := [verdict for verdict in report.verdicts if verdict.status is Status.FASTER]:
        better = "faster" if all(verdict.timed for verdict in faster) else "better"
        parts.append(f"{len(faster)} series {_be(faster)} {better}.")
    if close:
        which = f" that {_be(close, 'runs', 'run')} changed code" if report.of_commits else ""
        parts.append(f"The {len(close)} {other}series{which} {_at_most(close)}.")
    if screened:
        unchanged = f"The {len(screened)} series that {_be(screened, 'runs', 'run')} no changed code"
        which = f"The other {len(screened)}" if len(parts) > 1 or accepted else unchanged
        parts.append(f"{which} {_be(screened, 'was', 'were')} screened, and {_at_most(screened)}.")
    return " ".join(parts)


def _be(verdicts: list[Verdict], one: str = "is", several: str = "are") -> str:
    return one if len(verdicts) == 1 else several


def _at_most(verdicts: list[Verdict]) -> str:
    bound = max((verdict.high or 1 for verdict in verdicts), default=1)
    worse = "slower" if all(verdict.timed for verdict in verdicts) else "worse"
    return f"{_be(verdicts)} at most {bound - 1:.1%} {worse}" if bound > 1 else f"{_be(verdicts)} no {worse}"


def _named(verdicts: list[Verdict]) -> str:
    names = [
        f"{v.series} ({change})" if (change := wording.change(v)) else str(v.series) for v in verdicts[:_MAX_NAMED]
    ]
    return ", ".join(names) + (f" and {len(verdicts) - _MAX_NAMED} more" if len(verdicts) > _MAX_NAMED else "")


def render(report: Report, form: Format, gpu_paths: tuple[str, ...] = (), command: str = "") -> str:
    """The headline, what was not measured, and then the details, changes first.

    `gpu_paths` has the code that only a GPU runs, and `command` is the one that triages.
    """
    markdown, text = form is Format.MARKDOWN, escaping(form)
    parts = [f"**{text(line)}**" if markdown else text(line) for line in (headline(report), *_gaps(report, gpu_paths))]
    parts += [text(_versions(report))] if report.versions else []
    measured = [verdict for verdict in report.verdicts if verdict.status is not Status.NOT_MEASURED]
    if notable := [verdict for verdict in measured if verdict.status not in _BOUNDED]:
        parts.append(_table(form, notable))
    if _unfinished(report):
        noisy = f" If a series is too noisy for that, `{command} triage PATTERN noisy` says so." if command else ""
        parts.append(text(f"A series gets its bound with more time, or on a quieter machine.{noisy}"))
    thorough = "Series that run changed code" if report.of_commits else "Series without a change"
    for screened, title in ((False, thorough), (True, "Screened series")):
        rest = [verdict for verdict in measured if verdict.status in _BOUNDED and verdict.screened is screened]
        rest.sort(key=lambda verdict: -(verdict.high or 1))
        if rest and markdown:
            parts.append(f"<details><summary>{title}: {len(rest)}</summary>\n\n{_table(form, rest)}\n\n</details>")
        elif screened and len(rest) > _MAX_SCREENED_ROWS:
            parts.append(f"`--format json` lists the {len(rest)} screened series.")
        elif rest:
            parts.append(f"{title}:\n{_table(form, rest)}")
    sides = " → ".join(side if " " in side else side[:8] for side in (report.base, report.head or "working tree"))
    parts.append(text(f"{sides} on {report.machine}, threshold {report.threshold:.1%}."))
    return _shortened("\n\n".join(parts)) if markdown else "\n\n".join(parts)


def _versions(report: Report) -> str:
    """The packages that differ between the two sides, those that both have first."""
    listed = sorted(report.versions.items(), key=lambda item: None in item[1])
    named = [f"{name} {old or 'none'} → {new or 'none'}" for name, (old, new) in listed[:_MAX_PACKAGES]]
    more = f" and {len(listed) - _MAX_PACKAGES} more" if listed[_MAX_PACKAGES:] else ""
    start = "This change also changes what is installed" if report.of_commits else "What differs"
    return f"{start}: {', '.join(named)}{more}."


def _gaps(report: Report, gpu_paths: tuple[str, ...]) -> list[str]:
    missed = [verdict for verdict in report.verdicts if verdict.status is Status.NOT_MEASURED]
    reasons = Counter(verdict.detail for verdict in missed if verdict.detail != REMOVED)
    gaps = [f"Not measured: {n} series ({why})." for why, n in reasons.most_common(5)]
    if lost := [verdict for verdict in missed if verdict.detail == REMOVED]:
        gaps.insert(0, f"This change removes or renames {len(lost)} series: {_named(lost)}.")
    if not report.on_gpu and any(path.startswith(gpu_paths) for path in report.files):
        gaps.insert(0, "Not measured: this change touches GPU code, and none of it was run.")
    return gaps


def _why(verdict: Verdict) -> str:
    reasons = [
        verdict.excused,
        wording.reason(verdict),
        SAME_CODE if verdict.same_code and verdict.status.changed else "",
    ]
    return "; ".join(filter(None, reasons))[:500]


def _table(form: Format, verdicts: list[Verdict]) -> str:
    rows = [
        (wording.word(v), v.series, wording.change(v), wording.interval(v), v.pairs or "", _why(v)) for v in verdicts
    ]
    if any(why for *_, why in rows):
        return table(form, _HEADERS, rows)
    return table(form, _HEADERS[:-1], [row[:-1] for row in rows])


def _shortened(text: str) -> str:
    if len(text.encode()) <= MAX_MARKDOWN_BYTES:
        return text
    kept = text.encode()[:MAX_MARKDOWN_BYTES].decode(errors="ignore").rpartition("\n")[0]
    closing = "\n\n</details>" * (kept.count("<details>") - kept.count("</details>"))
    return f"{kept}{closing}\n\nThe report is cut here; `check --format json` has every series."
