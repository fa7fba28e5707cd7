"""Numbers and text as every report writes them: the command line, the site and GitHub."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..conv.problem import Problem

if TYPE_CHECKING:  # these load torch, which reading a workload file does without
    from ..analysis.findings import Finding
    from ..analysis.verdicts import Verdict


def percent(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.1f}×" if ratio >= 2 else f"{ratio - 1:+.1%}"


def interval(verdict: "Verdict | Finding") -> str:
    return f"{percent(verdict.low)} to {percent(verdict.high)}" if verdict.low is not None else ""


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999.5 else f"{seconds * scale:.0f} {unit}"


def sizes(values: Sequence[int]) -> str:
    return "×".join(map(str, values))


def per_axis(values: Sequence[int]) -> str:
    return sizes(values[:1] if len(set(values)) == 1 else values)


def shape(p: Problem) -> str:
    """A problem in plain words."""
    kind = "depthwise " if 1 < p.groups == p.x[1] else ""
    kernel = f"{p.w[2]}-tap" if p.rank == 1 else sizes(p.w[2:])
    parts = [f"{'transposed ' * p.transposed}{kind}{kernel} filters from {p.x[1]} to {p.y[1]} channels"]
    parts += [f"input {sizes(p.x[2:])}", f"batch {p.x[0]}"]
    options = [("stride", p.stride, 1), ("padding", p.padding, 0), ("dilation", p.dilation, 1)]
    for name, values, default in [*options, ("output padding", p.extra, 0)]:
        if set(values) != {default}:
            parts.append(f"{name} {per_axis(values)}")
    parts += [f"{p.groups} groups"] if p.groups > 1 and not kind else []
    return ", ".join([*parts, p.dtype, p.layout.replace("_", "-"), "with bias" if p.bias else "no bias"])


def reason(verdict: "Verdict | Finding") -> str:
    return verdict.detail or changes(verdict.differences)


def changes(differences: Mapping[str, Sequence[object]]) -> str:
    return "; ".join(f"{fact}: {_fact(old)} → {_fact(new)}" for fact, (old, new) in differences.items())


def _fact(value: object) -> str:
    return "none" if value in (None, "") else str(value)


def plain(text: object) -> str:
    """One line without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text))


def markdown(text: object) -> str:
    """Text that stays text on GitHub: no markup, link, mention or issue reference."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", plain(text))
    return re.sub(r"(@|#|://|www\.)", "\\1\u200b", escaped)


def csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(map(markdown, headers)), ["---"] * len(headers), *([markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
