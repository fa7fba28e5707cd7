"""Heat cannot be made to order, so these tests stand in for what the hardware reports."""

import time
from concurrent.futures import ThreadPoolExecutor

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
