"""Which stored points are repeats of one measurement."""

import math
from collections.abc import Iterable, Iterator, Sequence

from ..store.history import Point
from .verdicts import log_ratio

ALWAYS_MARKED = 5.0  # a change by this factor is always marked, so that no machine misses a tenfold slowdown
_POINTS_THAT_STAY = 3


def by_footprint(points: list[Point], contents: Sequence[object], alike: Iterable[tuple[int, int]]) -> list[int]:
    """Returns a number for each point, which is equal for points that ran the same code.

    A point without a footprint is compared by the library's files. `alike` lists the pairs of positions for which a
    comparison on any machine has found the same footprint.
    """
    joined = {(contents[base], contents[head]) for base, head in alike}
    known: dict[str, int] = {}
    by_files: dict[object, int] = {}
    unmarked: dict[object, int] = {}  # `by_files` of the points without a footprint
    codes: list[int] = []
    for index, point in enumerate(points):
        files = contents[point.position]
        code = known.get(point.footprint, unmarked.get(files)) if point.footprint else by_files.get(files)
        if code is None and joined:
            code = next((by_files[base] for base, head in joined if head == files and base in by_files), None)
        codes.append(code := index if code is None else code)
        by_files.setdefault(files, code)
        if point.footprint:
            known.setdefault(point.footprint, code)
        else:
            unmarked.setdefault(files, code)
    return codes


def moves(points: list[Point], limit: float) -> Iterator[int]:
    """Yields each index at which the level moves: the next few points lie over `limit` from all since the last move."""
    values, start = [point.value or 0 for point in points], 0
    if log_ratio(min(values), max(values)) <= limit:
        return
    for cut in range(1, len(values)):
        if abs(log_ratio(values[cut - 1], values[cut])) > limit:
            before, after = values[start:cut], values[cut : cut + _POINTS_THAT_STAY]
            gap = max(log_ratio(max(before), min(after)), log_ratio(max(after), min(before)))
            busy = points[cut - 1].disturbed or points[cut].disturbed
            if gap > (max(limit, math.log(ALWAYS_MARKED)) if busy else limit):
                yield (start := cut)
