"""Names the functions that account for a change in a benchmark's time, from profiles of both sides."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from ..syntax import TOP_LEVEL
from ..verdict import Culprit
from .reach import Changes

Turn = Sequence[Sequence[Any]]  # a profile, in the rows of `profiling.Profiler`
_MAX_FUNCTIONS = 3
_LEAST_SHARE = 0.15
_PROFILER_SLOWDOWN = 10  # at most
_RENAMED = 1.3  # a new function that takes this many times the added time has taken over from an old one
_EXPLAINED = 0.7  # of the added time, spent in the changed functions themselves
_INNER_SHARE = 0.6  # a changed function with this much of its changed caller's added time is named before it


class _Cost(NamedTuple):
    calls: float = 0
    own: float = 0
    whole: float = 0  # with all that it calls


def culprits(
    changes: Changes | None, old: list[Turn], new: list[Turn], ratio: float, seconds: float
) -> tuple[Culprit, ...]:
    """Returns the functions behind a change by `ratio` in a call that took `seconds`, the likeliest first.

    A function that the commit changed is charged with all that it calls. Any other is charged only with its own time.
    """
    changed: set[str] = set()
    sides = [[_named(changes, side, turn, changed) for turn in turns] for side, turns in enumerate((old, new))]
    way, size = math.copysign(1, ratio - 1), abs(ratio - 1)
    for average in (median, fmean):  # the median is steadier, but misses what only a rare call does
        before, after = (_averaged(turns, average) for turns in sides)
        total, now = (sum(cost.own for cost in side.values()) for side in (before, after))
        if (added := (now - total) * way) > min(total, seconds) * size / 2:
            break
    # The profiler slows short functions severalfold, and magnifies their noise. So a changed function is measured
    # against the time that was really added. Any other function counts only if it grew by a good part of the whole
    # call's growth.
    added = max(added, min(total, seconds) * size) or math.inf
    really_added = min(added, max(seconds * size, added / _PROFILER_SLOWDOWN))
    if changes is None:  # between two environments, a function that only the slower side runs counts as changed
        quick, slow = (before, after) if way > 0 else (after, before)
        changed |= {name for name in slow if name not in quick and slow[name].whole < _RENAMED * added}

    def share(name: str) -> float:
        if name in changed:
            return (after[name].whole - before[name].whole) * way / really_added
        grown = (after[name].own - before[name].own) * way
        return grown / added if grown > before[name].own * size / 2 else 0

    shares = {name: found for name in [*(before | after)] if (found := share(name)) >= _LEAST_SHARE}
    in_changed_code = sum(after[name].own - before[name].own for name in changed) * way / really_added
    if in_changed_code >= _EXPLAINED:  # any growth in other functions with unchanged call counts is noise
        shares = {
            name: found for name, found in shares.items() if name in changed or _calls_differ(name, before, after)
        }
    most = max((shares[name] for name in changed & shares.keys()), default=0)

    def rank(name: str) -> tuple[int, float]:
        if name in changed and shares[name] >= _INNER_SHARE * most and most >= 2 * _LEAST_SHARE:
            return 0, max(before[name].whole, after[name].whole)
        return 1, -shares[name]

    return tuple(
        Culprit(name, round(min(1, shares[name]), 2), (round(before[name].calls, 2), round(after[name].calls, 2)))
        for name in sorted(shares, key=rank)[:_MAX_FUNCTIONS]
    )


def _calls_differ(name: str, before: dict[str, _Cost], after: dict[str, _Cost]) -> bool:
    return not math.isclose(before[name].calls, after[name].calls, rel_tol=0.01)


def _named(changes: Changes | None, side: int, turn: Turn, changed: set[str]) -> dict[str, _Cost]:
    """Rekeys a profile by names that depend on neither build nor line. Adds the changed functions to `changed`."""
    costs: dict[str, _Cost] = defaultdict(_Cost)
    for file, line, function, *cost in turn:
        module = changes.packages[side].name_of(file) if changes else None
        if changes and module and function == "<module>":  # its import
            name = f"{module}: {TOP_LEVEL}"
            if changes.is_changed_outside_functions(changes.packages[side], file):
                changed.add(name)
        elif changes and module:
            outer = changes.function_at((file, line))
            nested = outer and function != outer.name.rpartition(".")[2]
            name = f"{module}: {outer.name if outer else function}" + (f".{function}" if nested else "")
            if not nested and changes.is_changed(changes.packages[side], (file, line)):
                changed.add(name)
        elif file == "~":
            name = re.sub(r"^<built-in method (.*)>$|^<method '(\w+)' of '(.*)' objects>$", _of_builtin, function)
        else:
            name = f"{re.sub(r'.*(-packages|/lib/python[^/]*)/|^/.*/', '', file)}: {function}"
        costs[name] = _Cost(*map(sum, zip(costs[name], cost, strict=True)))
    return costs


def _of_builtin(found: re.Match[str]) -> str:
    if not found[1]:
        return f"{found[3]}.{found[2]}"
    return found[1].removeprefix("builtins.").removesuffix(".")  # a function may have no name, as torch's operators do


def _averaged(turns: list[dict[str, _Cost]], average: Callable[[Iterable[float]], float]) -> dict[str, _Cost]:
    names = {name for turn in turns for name in turn}
    columns = {name: zip(*(turn.get(name, _Cost()) for turn in turns), strict=True) for name in sorted(names)}
    return defaultdict(_Cost, {name: _Cost(*map(average, each)) for name, each in columns.items()})
