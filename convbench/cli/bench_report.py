"""What `convkit bench` prints."""

import json
from dataclasses import dataclass
from typing import Any

from convtrack.cli.output import TableFormat, escaping, table
from convtrack.report import wording

from ..comparing.bench import TIE, Cell, Row
from ..workloads.wording import per_axis, sizes

_FIGURES = ("status", "seconds", "spread", "tflops", "gbps", "error")


@dataclass(frozen=True)
class Report:
    about: dict[str, Any]
    backends: list[str]
    rows: list[Row]

    @property
    def title(self) -> str:
        about = self.about
        clock = f"wall time on {about['threads']} thread{'s' * (about['threads'] > 1)}"
        notes = [about["hardware"], f"torch {about['torch']}", clock if about["device"] == "cpu" else "device time"]
        return ", ".join(notes + ["forward and backward"] * about["backward"] + ["tuned"] * about["tuned"])

    @property
    def has_baseline(self) -> bool:
        """Whether torch is shown beside the backends, without competing."""
        return any(row.baseline for row in self.rows)

    def figures(self, row: Row, backend: str) -> dict[str, Any]:
        cell = row.cells.get(backend) or Cell("not run", row.refused)
        p, rate = row.case.problem, cell.seconds and (3 if self.about["backward"] else 1) / cell.seconds
        values = (cell.status, cell.seconds, cell.spread, rate and p.flops * rate / 1e12, rate and p.bytes * rate / 1e9)
        return dict(zip(_FIGURES, (*values, cell.error), strict=True)) | {"detail": cell.detail}

    def totals(self, best: str = "fastest of each") -> dict[str, float | None]:
        """Each time × its count, over the cases that some backend ran. A backend that missed one has no total."""
        ran = [row for row in self.rows if row.winner]

        def total(times: list[float | None]) -> float | None:
            known = [time * row.case.count for time, row in zip(times, ran, strict=True) if time]
            return sum(known) if known and len(known) == len(ran) else None

        each = {name: total([row.cells[name].seconds for row in ran]) for name in self.backends}
        return each | {best: total([row.cells[row.timed[0]].seconds for row in ran])}


def render(report: Report, form: TableFormat, duel: bool) -> str:
    """Words the results. `duel` is the table of MKLDNN against THNN."""
    if form is TableFormat.JSON:
        return json.dumps(_as_json(report), indent=1, ensure_ascii=False)
    if form is TableFormat.CSV:
        return table(form, *_as_csv(report))
    text = escaping(form)
    totals = report.totals("best backend of each") if report.has_baseline else report.totals()
    sums = ", ".join(f"{name} {wording.duration(time) if time else 'n/a'}" for name, time in totals.items())
    parts = [text(report.title), table(form, *(_duel if duel else _general)(report))]
    parts.append(text(f"Total, weighted by count: {sums}"))
    notes: dict[str, list[str]] = {}
    for row in report.rows:
        causes = [f"{name} {cell.status}: {cell.detail}" for name, cell in row.cells.items() if cell.detail]
        if row.auto_picks and not duel:
            causes.append(f"auto runs it on {row.auto_picks}, since {row.auto_why}")
        for cause in [f"not run: {row.refused}"] if row.refused else causes:
            notes.setdefault(cause, []).append(row.case.name)
    listed = (
        f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {cause}" for cause, names in notes.items()
    )
    return "\n\n".join(filter(None, [*parts, "\n".join(f"- {text(line)}" for line in listed)]))


def _time(figures: dict[str, Any]) -> str:
    if not figures["seconds"]:
        return "n/a" if figures["status"] == "unsupported" else figures["status"]
    return f"{wording.duration(figures['seconds'])} ±{figures['spread']:.0%}"


def _general(report: Report) -> tuple[list[str], list[list[object]]]:
    headers = ["case", "count", *(head for name in report.backends for head in (name, "TFLOP/s", "GB/s", "error"))]
    lines = []
    for row in report.rows:
        line: list[object] = [row.case.name, row.case.count]
        for figures in (report.figures(row, name) for name in report.backends):
            line += [_time(figures), *(_figure(figures[key]) for key in ("tflops", "gbps"))]
            line.append("" if figures["error"] is None else f"{figures['error']:.0e}")
        lines.append([*line, row.winner])
    return [*headers, "best backend" if report.has_baseline else "winner"], lines


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _duel(report: Report) -> tuple[list[str], list[list[object]]]:
    lines: list[list[object]] = []
    for row in report.rows:
        p, torchs = row.case.problem, _time(report.figures(row, "torch"))
        mkldnn, thnn = (report.figures(row, name) for name in ("mkldnn", "thnn"))
        verdict = agree = ""
        if mkldnn["seconds"] and thnn["seconds"]:
            ratio = max(mkldnn["seconds"], thnn["seconds"]) / min(mkldnn["seconds"], thnn["seconds"])
            verdict = TIE if row.winner == TIE else f"{'fast' if row.winner == 'mkldnn' else 'slow'}, {ratio:.2f}×"
            agree = "yes"
        elif "wrong" in (mkldnn["status"], thnn["status"]):
            agree = "no"
        shape = [sizes(p.x), sizes(p.w), per_axis(p.stride), per_axis(p.padding)]
        lines.append([*shape, p.groups, _time(mkldnn), _time(thnn), verdict, agree, row.torch_picks, torchs])
    shape = ["input", "weight", "stride", "padding", "groups"]
    return [*shape, "mkldnn", "thnn", "mkldnn is", "results agree", "torch picks", "torch"], lines


def _as_json(report: Report) -> dict[str, Any]:
    cases = [
        row.case.as_json()
        | {"count": row.case.count, "backends": {name: report.figures(row, name) for name in report.backends}}
        | {"winner": row.winner or None, "torch_picks": row.torch_picks or None}
        | {"auto_picks": row.auto_picks or None, "auto_why": row.auto_why or None}
        for row in report.rows
    ]
    return {"setup": report.about, "cases": cases, "totals": report.totals()}


def _as_csv(report: Report) -> tuple[list[str], list[list[object]]]:
    headers = ["name", "x", "w", "count", *(f"{name} {key}" for name in report.backends for key in _FIGURES)]
    lines: list[list[object]] = []
    for row in report.rows:
        shapes = ("x".join(map(str, shape)) for shape in (row.case.problem.x, row.case.problem.w))
        figures = (report.figures(row, name)[key] for name in report.backends for key in _FIGURES)
        lines.append([row.case.name, *shapes, row.case.count, *figures, row.winner, row.torch_picks])
    return [*headers, "winner", "torch picks"], lines
