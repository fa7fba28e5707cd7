"""Heat cannot be made to order, so these tests stand in for what the hardware reports."""

import pytest

from convtrack.measure import disturbance


def test_a_cpu_that_throttles_while_it_is_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(disturbance, "MOST_WAITING", 1)
    monkeypatch.setattr(disturbance, "CPU_THROTTLE_COUNT", count := tmp_path / "count")
    count.write_text("7\n")
    watch = disturbance.Watch(on_gpu=False)
    assert watch.verdict() == ""
    count.write_text("8\n")
    assert watch.verdict() == "the CPU was throttling"


@pytest.mark.parametrize(("reasons", "verdict"), [(0x04, ""), (0x24, "the GPU was throttling")])
def test_a_gpus_power_cap_is_normal_and_its_thermal_slowdown_is_not(reasons, verdict, monkeypatch):
    monkeypatch.setattr(disturbance, "_gpu_throttle_reasons", lambda: reasons)
    assert disturbance.Watch(on_gpu=True).verdict() == verdict


@pytest.mark.gpu
def test_the_driver_answers():
    library, handle = disturbance._nvml()
    reasons = disturbance.ctypes.c_ulonglong()
    assert library.nvmlDeviceGetCurrentClocksThrottleReasons(handle, disturbance.ctypes.byref(reasons)) == 0
