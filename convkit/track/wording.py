"""Numbers and text as every report writes them: the command line, the site and GitHub."""

import re
from collections.abc import Iterable, Sequence

from .verdicts import Verdict


def percent(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.1f}×" if ratio >= 2 else f"{ratio - 1:+.1%}"


def interval(verdict: Verdict) -> str:
    return f"{percent(verdict.low)} to {percent(verdict.high)}" if verdict.low is not None else ""


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999.5 else f"{seconds * scale:.0f} {unit}"


def reason(verdict: Verdict) -> str:
    changes = (f"{fact}: {_fact(old)} → {_fact(new)}" for fact, (old, new) in verdict.differences.items())
    return verdict.detail or "; ".join(changes)


def _fact(value: object) -> str:
    return "none" if value in (None, "") else str(value)


def plain(text: object) -> str:
    """One line without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text))


def markdown(text: object) -> str:
    """Text that stays text on GitHub: no markup, link, mention or issue reference."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", plain(text))
    return re.sub(r"(@|#|://|www\.)", "\\1\u200b", escaped)


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *([markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
