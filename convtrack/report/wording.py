"""Numbers and text as every report writes them: the command line, the site and GitHub."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..verdict import Basis, Culprit, Status, Verdict

_MAX_REASONS = 4


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def part_of_series(some: int, every: int) -> str:
    """Returns the words that follow a decision which covers only some of an alert's series."""
    return f" for {some} of its {every} series" if some < every else ""


def not_run(reasons: Counter[str]) -> str:
    """One line for the series that were not run, from their number for each reason."""
    common = reasons.most_common(_MAX_REASONS)
    parts = [f"{number} series ({reason[:120]})" for reason, number in common]
    rest = reasons.total() - sum(number for _, number in common)
    if rest:
        parts.append(f"{rest} for other reasons")
    return plain(f"Not run: {'; '.join(parts)}.")


def pattern_for(name: str) -> str:
    """A regular expression that finds just this name, and is one line of plain characters whatever the name has."""
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", name).replace("'", ".")
    return "^" + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + "$"


def percent(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.1f}×" if ratio >= 2 else f"{ratio - 1:+.1%}"


def change(verdict: Verdict) -> str:
    """By how much the value itself moved, whichever way is better."""
    return percent((verdict.reversed() if verdict.higher_is_better else verdict).ratio)


def interval(verdict: Verdict) -> str:
    shown = verdict.reversed() if verdict.higher_is_better else verdict
    return f"{percent(shown.low)} to {percent(shown.high)}" if shown.low is not None else ""


def word(verdict: Verdict) -> str:
    """Returns a verdict in a word or two, as every view writes it. Memory and tracked values are "more" or "less"."""
    if verdict.timed:
        worse, better = "slower", "faster"
    elif verdict.higher_is_better:
        worse, better = "worse", "better"
    else:
        worse, better = "more", "less"
    if verdict.basis is Basis.OTHER_SETUP or (verdict.basis is Basis.SAME_CODE and verdict.status is Status.SAME):
        return verdict.basis.value
    if verdict.suspected:
        return f"suspected {worse if (verdict.ratio or 1) > 1 else better}"
    if verdict.status is Status.BOUNDED:
        return f"at most {verdict.high - 1:.1%} {worse}" if verdict.high and verdict.high > 1 else f"not {worse}"
    found = {Status.SLOWER: worse, Status.FASTER: better}.get(verdict.status, verdict.status.value)
    return f"{found}, unconfirmed" if verdict.unconfirmed else found


def roughly(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 90 else f"{round(seconds / 60)} min"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999.5 else f"{seconds * scale:.0f} {unit}"


def reason(verdict: Verdict) -> str:
    """Describes the cause of a failure, or the functions and facts behind a change.

    A fact that only one side has, such as the registers of a kernel that is gone, is shown only if there is no other.
    """
    on_both = {fact: values for fact, values in verdict.differences.items() if None not in values}
    facts = {fact: _without_shared_settings(*values) for fact, values in (on_both or verdict.differences).items()}
    return "; ".join(filter(None, [verdict.detail, *map(_culprit, verdict.functions), changes(facts)]))


def _culprit(function: Culprit) -> str:
    before, after = function.calls
    return f"{function.name} ({function.share:.0%} of it, {_fact(before)} → {_fact(after)} calls)"


def changes(differences: Mapping[str, Sequence[object]]) -> str:
    return "; ".join(f"{fact}: {_fact(old)} → {_fact(new)}" for fact, (old, new) in differences.items())


def _without_shared_settings(old: object, new: object) -> tuple[object, object]:
    """Reduces two texts such as "rows=64 warps=4" to the words that differ."""
    if not (isinstance(old, str) and isinstance(new, str) and all("=" in word for word in f"{old} {new}".split())):
        return old, new
    shared = set(old.split()) & set(new.split())
    before, after = (" ".join(word for word in text.split() if word not in shared) for text in (old, new))
    return before, after


def _fact(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{round(value):,}" if float(value).is_integer() else f"{value:.4g}"
    return "none" if value in (None, "") else str(value)


def plain(text: object) -> str:
    """Returns the text as one line, without terminal controls, direction overrides or characters that XML forbids."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+", " ", str(text))


def markdown(text: object) -> str:
    """Escapes text for GitHub, so that it makes no markup, link, mention or issue reference."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", plain(text))
    return re.sub(r"(?i)(@|#|://|www\.|\bgh-)", "\\1\u200b", escaped)


def csv_cell(value: object) -> object:
    """Escapes text for a CSV file.

    A spreadsheet would run text that starts like a formula, and a reader may skip a row that starts with #.
    """
    return f"'{value}" if isinstance(value, str) and re.match(r"'*[-=+@#\t\r]", value) else value


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(map(markdown, headers)), ["---"] * len(headers), *([markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
