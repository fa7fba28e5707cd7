"""Heat cannot be made to order, so these tests stand in for what the hardware reports."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from convtrack.measure import disturbance


def test_a_cpu_that_throttles_while_it_is_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(disturbance, "CPU_THROTTLE_COUNT", count := tmp_path / "count")
    count.write_text("7\n")
    monitor = disturbance.ContentionMonitor()
    assert monitor.read()["throttling"] == ""
    count.write_text("8\n")
    assert monitor.read()["throttling"] == "the CPU was throttling"


def test_work_in_another_thread_is_parallel_and_sleeping_is_no_contention():
    monitor = disturbance.ContentionMonitor()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0.5).result()
    seen = monitor.read()
    assert seen["parallel"] and seen["waited"] < seen["seconds"] / 2


def test_other_threads_are_seen_however_long_all_of_them_wait_for_a_core(monkeypatch):
    wall, running, all_threads = 10, 1, 2
    readings = iter([(0, 0, 0, 0, 0, 0), (wall, running, all_threads, 0, 0, 0)])
    monkeypatch.setattr(disturbance, "_counters", lambda: next(readings))
    assert disturbance.ContentionMonitor().read()["parallel"]


@pytest.mark.parametrize(("slept", "own"), [(0, 1), (1, 3)])
def test_the_wait_for_a_core_is_told_from_running_and_sleeping(monkeypatch, slept, own):
    now = SimpleNamespace(wall=0.0, running=0.0, sleeps=0, queued=0.0)
    clocks = SimpleNamespace(perf_counter=lambda: now.wall, process_time=lambda: now.running)
    monkeypatch.setattr(disturbance, "time", clocks)
    monkeypatch.setattr(disturbance, "_sleeps", lambda: now.sleeps)
    monkeypatch.setattr(disturbance.OwnClock, "_queued", lambda self: now.queued)
    clock = disturbance.OwnClock(clocks.perf_counter)
    for waited in (2, 4):
        now.wall += 100  # between two calls, which is nobody's time
        start = clock()
        now.wall, now.running = now.wall + own + waited, now.running + 1
        now.sleeps, now.queued = now.sleeps + slept, now.queued + waited
        assert clock() - start == pytest.approx(own)
