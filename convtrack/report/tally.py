"""How `asv compare` and the site's Compare page count their rows."""

from typing import NamedTuple

from ..store.history import Point
from ..verdict import Basis, Verdict
from . import wording

ALWAYS_COUNTED = ("same", "slower", "faster", "undecided")
NOT_COMPARED = "not compared"


class Count(NamedTuple):
    """The group that a row counts in, and its subgroup, as in "3 slower (1 unconfirmed)"."""

    word: str
    among: str = ""


def of_verdict(v: Verdict) -> Count:
    if v.basis is Basis.OTHER_SETUP:
        return Count(NOT_COMPARED, v.basis.value)
    if v.status.changed:  # memory is "more" or "less", not "slower"
        return Count(wording.word(v).partition(",")[0], "unconfirmed" if v.unconfirmed else "")
    if v.basis is Basis.SAME_CODE:
        return Count(v.status.value, "with the same code")
    return Count(v.status.value, "suspected" if v.suspected else "")


def what_differs(old: Point, new: Point) -> str:
    """Why two points were measured differently."""
    causes = []
    if old.version != new.version:
        causes.append("the benchmark was edited")
    if old.stamp != new.stamp:
        causes.append("its timer or its case changed")
    before, after = (dict(part.partition(" ")[::2] for part in p.software.split(", ") if part) for p in (old, new))
    versions = {name: (before.get(name), after.get(name)) for name in before | after}
    causes.append(wording.changes({name: pair for name, pair in versions.items() if pair[0] != pair[1]}))
    return "; ".join(filter(None, causes))
