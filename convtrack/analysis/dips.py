"""Points that lie low for no reason in the code, as when a hosted runner now and then lands on faster hardware."""

from itertools import groupby

import numpy as np

from .changes import WINDOW, Values, running_median

_DEVIATIONS = 3.5  # by which a point must lie below its neighbours
_NEAR = 60  # points on each side
_LONGEST = 3  # points in a row. More of them are a level
_HABIT = 3  # so many separate dips show that the series does this by itself


def habitual_dips(logs: Values, deviation: float) -> dict[int, float]:
    """Returns the depth of each dip, by index, if the series dips about as deep at other places too.

    One dip alone may be a real gain that was lost again, and a low newest point may be a fix.
    """
    if len(logs) < WINDOW:
        return {}
    depths = running_median(logs) - logs

    def is_habitual(index: int) -> bool:
        near, low = range(max(0, index - _NEAR), min(index + _NEAR + 1, len(logs))), depths > depths[index] / 2
        runs = (list(run) for is_low, run in groupby(near, low.__getitem__) if is_low)
        dips = [run for run in runs if len(run) <= _LONGEST]
        return len(dips) >= _HABIT and any(index in dip for dip in dips)

    deep = map(int, np.flatnonzero(depths > _DEVIATIONS * deviation))
    return {index: float(depths[index]) for index in deep if is_habitual(index)}
