"""Detects CPU contention and thermal throttling during a measurement."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CPU_THROTTLE_COUNT = Path("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count")
_SCHEDULER = Path("/proc/thread-self/schedstat")
_ELSEWHERE = 0.25  # of the wall time: more than this in other threads or processes makes a benchmark parallel


def cores() -> list[int]:
    """Those that this process may use."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


class ContentionMonitor:
    """Measures how long the calling thread waits for a core, from the moment at which it is made."""

    def __init__(self) -> None:
        self._start = _counters()

    def read(self) -> dict[str, Any]:
        """The seconds that have passed, those spent waiting for a core, and whether other cores did the work."""
        wall, running, all_threads, queued, sleeps, throttles = (b - a for a, b in zip(self._start, _counters()))
        # A thread that never slept was waiting whenever it did not run. That counts a hypervisor's other guests too.
        waited = queued if sleeps else max(0.0, wall - running)
        parallel = max(all_threads - running, wall - running - waited) > _ELSEWHERE * wall
        throttling = "the CPU was throttling" if throttles else ""
        return {
            "seconds": wall,
            "waited": waited,
            "slept": bool(sleeps),
            "parallel": parallel,
            "throttling": throttling,
        }


class WatchedTimer:
    """Stands in for a wall clock, and sees how much of the time between two readings this process ran."""

    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer, self._started, self._wall, self._running = timer, False, 0.0, 0.0

    def __call__(self) -> float:
        self._started = not self._started
        if self._started:
            self._running -= time.process_time()
            self._wall -= time.perf_counter()
            return self._timer()
        reading = self._timer()
        self._wall += time.perf_counter()
        self._running += time.process_time()
        return reading

    def take_share(self) -> float:
        """This process's share of the time that was read since the last call."""
        share = min(1.0, self._running / self._wall) if self._running > 0 and self._wall > 0 else 1.0
        self._wall = self._running = 0.0
        return share


def without_waiting(sample: Callable[[], float]) -> Callable[[], float]:
    """A sampler of wall time, less the time for which others had the core. A sample that sleeps is left as it is."""
    timer = WatchedTimer(float)

    def corrected() -> float:
        sleeps = _sleeps()
        timer()
        seconds = sample()
        timer()
        share = timer.take_share()
        return seconds * share if _sleeps() == sleeps else seconds

    return corrected


def _sleeps() -> int:
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw


def _counters() -> tuple[float, ...]:
    queued, throttles = _number(_SCHEDULER, 1) / 1e9, _number(CPU_THROTTLE_COUNT, 0)
    return time.perf_counter(), time.thread_time(), time.process_time(), queued, _sleeps(), throttles


def _number(path: Path, field: int) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(path.read_text().split()[field])
    return 0
