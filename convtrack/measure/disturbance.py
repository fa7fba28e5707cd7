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
SCHEDULER = Path("/proc/thread-self/schedstat")
_MAX_PARALLEL_SETUPS = 8
_ELSEWHERE = 0.25  # of the wall time: more than this in other threads or processes makes a benchmark parallel


def cores() -> list[int]:
    """Returns the cores that this process may use."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def parallel_setups() -> int:
    """How many GPU cases are set up at once. Each takes a core or two to compile, and some of the GPU's memory."""
    return max(1, min(len(cores()) // 2, _MAX_PARALLEL_SETUPS))


class ContentionMonitor:
    """Measures how long the calling thread waits for a core, from the moment at which it is made."""

    def __init__(self) -> None:
        self._start = _counters()

    def read(self) -> dict[str, Any]:
        """The seconds that have passed, those spent waiting for a core, and whether other cores did the work."""
        wall, running, all_threads, queued, sleeps, throttles = (b - a for a, b in zip(self._start, _counters()))
        # A thread that never slept was waiting whenever it did not run. That counts a hypervisor's other guests too.
        waited = queued if sleeps else max(0.0, wall - running)
        in_other_threads, asleep = all_threads - running, wall - running - waited
        parallel = in_other_threads > _ELSEWHERE * (wall - waited) or asleep > _ELSEWHERE * wall
        throttling = "the CPU was throttling" if throttles else ""
        return {"seconds": wall, "waited": waited, "parallel": parallel, "throttling": throttling}


class OwnClock:
    """Stands in for a wall clock, but leaves out the time for which other processes had the core."""

    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer, self._elapsed = timer, 0.0
        self._start: float | None = None
        self._scheduler = open(SCHEDULER, "rb", buffering=0) if SCHEDULER.exists() else None  # noqa: SIM115

    def __call__(self) -> float:
        if self._start is None:
            self._before = self._queued(), _sleeps(), time.process_time(), time.perf_counter()
            self._start = self._timer()
            return self._elapsed
        reading = self._timer()
        after = time.perf_counter(), time.process_time(), _sleeps(), self._queued()
        queued, sleeps, running, wall = (end - start for start, end in zip(self._before, reversed(after)))
        own = max(running, wall - queued) if sleeps else running
        self._elapsed += (reading - self._start) * (own / wall if 0 < own < wall else 1)
        self._start = None
        return self._elapsed

    def _queued(self) -> float:
        return int(os.pread(self._scheduler.fileno(), 100, 0).split()[1]) / 1e9 if self._scheduler else 0.0


def without_waiting(sample: Callable[[], float]) -> Callable[[], float]:
    """Wraps a sampler of wall time to leave out the time for which others had the core, unless the sample sleeps."""

    def corrected() -> float:
        sleeps, running, wall = _sleeps(), time.process_time(), time.perf_counter()
        seconds = sample()
        wall, running = time.perf_counter() - wall, time.process_time() - running
        return seconds * running / wall if _sleeps() == sleeps and 0 < running < wall else seconds

    return corrected


def _sleeps() -> int:
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw


def _counters() -> tuple[float, ...]:
    queued, throttles = _number(SCHEDULER, 1) / 1e9, _number(CPU_THROTTLE_COUNT, 0)
    return time.perf_counter(), time.thread_time(), time.process_time(), queued, _sleeps(), throttles


def _number(path: Path, field: int) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(path.read_text().split()[field])
    return 0
