"""Cuts an asv_runner benchmark into turns, so that two processes can alternate. Its attributes keep their meaning."""

from __future__ import annotations

import resource
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from asv_runner.benchmarks import timeraw

from . import padding
from .disturbance import SCHEDULER, OwnClock

_MAX_TURNS = 150  # where `repeat` sets none
_SETTLE_SECONDS, _FEW_FAULTS = 0.08, 16
_RETAKES, _RETAKE_SECONDS, _GROWTH_BYTES = 8, 1.5, 2**21
# asv's own script for a `timeraw_` benchmark. A `__future__` import would have to come before the padding.
_RAW_IN_WALL_TIME = timeraw._SeparateProcessTimer.subprocess_tmpl.replace("from __future__ import print_function", "")
# What `OwnClock` does, for the new interpreter of a `timeraw_` benchmark. It imports only what asv's own script does,
# since another module would be one that the benchmark no longer pays for.
_RAW_IN_OWN_TIME = '''
import os, time, timeit
def counters():
    with open("/proc/thread-self/schedstat", "rb") as file:
        return int(file.read().split()[1]) / 1e9, time.process_time() + sum(os.times()[2:4])
readings = []
def timer():
    if not readings:
        readings.append(counters())
        return time.perf_counter()
    now = time.perf_counter()
    readings.append(counters())
    return now
wall = timeit.timeit("""{stmt}""", """{setup}""", timer, {number})
queued, running = (end - start for start, end in zip(*readings))
print(min(wall, max(running, wall - queued)))
'''


def is_timed(benchmark: Any) -> bool:
    return hasattr(benchmark, "benchmark_timing")


def is_raw(benchmark: Any) -> bool:
    return hasattr(benchmark, "_timeraw_env")


def in_wall_time(benchmark: Any) -> bool:
    timer = getattr(benchmark, "timer", None)
    return timer is time.perf_counter or bool(getattr(timer, "is_wall_clock", False))


def limits(benchmark: Any) -> tuple[int, int]:
    """The least and the most turns that a benchmark's `repeat` lets one process take."""
    repeat = benchmark.repeat if is_timed(benchmark) else 1
    least, most = repeat[:2] if isinstance(repeat, (tuple, list)) else (repeat, repeat or _MAX_TURNS)
    return max(1, int(least)), max(1, int(most))


def fixed_calls(benchmark: Any) -> int:
    """The calls in one turn, or 0 if it takes as many as fit in `sample_time`. With a setup, asv times calls singly."""
    if not is_timed(benchmark):
        return 1
    if benchmark.number:
        return int(benchmark.number)
    return 1 if benchmark._setups and benchmark.repeat else 0


def prepare(benchmark: Any, run: Callable[[], Any], settle: bool, own_time: bool) -> Callable[[], Any]:
    """Warms a timed benchmark up, and returns what takes one turn of it.

    With `own_time`, the time for which others have the core is left out. `settle` waits for the heap to stop growing,
    since the first ten or so calls may each pay for fresh pages.
    """
    calls, counted, warmup_time = fixed_calls(benchmark), bool(benchmark.repeat), benchmark.warmup_time
    turn = SimpleNamespace(min_run_count=1)  # the attributes that take the place of the benchmark's
    benchmark._attr_sources.insert(0, turn)
    if own_time and in_wall_time(benchmark):
        turn.timer = OwnClock(benchmark.timer)
    elif is_raw(benchmark):
        script = _RAW_IN_OWN_TIME if own_time and SCHEDULER.exists() else _RAW_IN_WALL_TIME
        timeraw._SeparateProcessTimer.subprocess_tmpl = padding.script() + script

    # Where a benchmark leaves its warm-up open, one sample does in place of asv's tenth of a second.
    brief = warmup_time < 0 and sys.implementation.name == "cpython"
    cold = warmup_time == 0 or (brief and is_raw(benchmark))
    calibrated = not calls and not benchmark._setups
    if calibrated or not cold:
        turn.repeat, turn.warmup_time = (0, 0, 0), 1e-9 if brief else warmup_time
        benchmark._load_vars()
        number = run()["number"]
        if calibrated:
            turn.number = number
    turn.warmup_time = 0
    turn.repeat = 1 if calls or calibrated else (1, 1000, benchmark.sample_time)
    benchmark._load_vars()

    if cold or counted:
        return run
    end, quiet = time.perf_counter() + _SETTLE_SECONDS, 0
    while settle and quiet < 2 and time.perf_counter() < end:
        before = _page_faults()
        run()
        quiet = quiet + 1 if _page_faults() - before < _FEW_FAULTS else 0
    return _again_while_growing(run)


def _again_while_growing(run: Callable[[], Any]) -> Callable[[], Any]:
    """Takes a turn again if the process grew in it, a few times at most.

    glibc may extend the heap for a large buffer in any of the first eight or so calls, with quiet ones in between.
    """
    count, seconds = _RETAKES, _RETAKE_SECONDS

    def turn() -> Any:
        nonlocal count, seconds
        while True:
            start, before = time.perf_counter(), _peak_bytes()
            value = run()
            if _peak_bytes() - before < _GROWTH_BYTES or not count or time.perf_counter() - start > seconds:
                return value
            count, seconds = count - 1, seconds - (time.perf_counter() - start)

    return turn


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
