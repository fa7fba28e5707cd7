"""Heat cannot be made to order, so these tests stand in for what the hardware reports."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from convbench.timing import throttling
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


@pytest.mark.parametrize(("reasons", "verdict"), [(0x04, ""), (0x24, "the GPU was throttling")])
def test_a_gpus_power_cap_is_normal_and_its_thermal_slowdown_is_not(reasons, verdict, monkeypatch):
    monkeypatch.setattr(throttling, "_reasons", lambda: reasons)
    assert throttling.of_gpu() == verdict


@pytest.mark.gpu
def test_the_driver_answers():
    library, handle = throttling._nvml()
    reasons = throttling.ctypes.c_ulonglong()
    assert library.nvmlDeviceGetCurrentClocksThrottleReasons(handle, throttling.ctypes.byref(reasons)) == 0
