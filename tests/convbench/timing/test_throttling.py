"""Heat cannot be made to order, so these tests stand in for what the hardware reports."""

import pytest

from convbench.timing import throttling


@pytest.mark.parametrize(("reasons", "verdict"), [(0x04, ""), (0x24, "the GPU was throttling")])
def test_a_gpus_power_cap_is_normal_and_its_thermal_slowdown_is_not(reasons, verdict, monkeypatch):
    monkeypatch.setattr(throttling, "_reasons", lambda: reasons)
    assert throttling.of_gpu() == verdict


@pytest.mark.gpu
def test_the_driver_answers():
    library, handle = throttling._nvml()
    reasons = throttling.ctypes.c_ulonglong()
    assert library.nvmlDeviceGetCurrentClocksThrottleReasons(handle, throttling.ctypes.byref(reasons)) == 0
