"""Notice a machine that is busy or throttling while it is being timed."""

import contextlib
import ctypes
import time
from functools import cache
from pathlib import Path
from typing import Any

import torch

MOST_WAITING = 0.2  # of the time, for a core that something else has
CPU_THROTTLE_COUNT = Path("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count")
# From nvml.h: hardware slowdown, the two thermal slowdowns and the power brake. The power cap is normal under load.
_GPU_SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80


class Watch:
    """Starts when it is made."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu, self._throttles = on_gpu, _cpu_throttles()
        self._wall, self._running = time.perf_counter(), time.thread_time()

    def verdict(self) -> str:
        """What disturbed the timing since then, or nothing. Device time does not depend on the host."""
        if self._on_gpu:
            return "the GPU was throttling" if _gpu_throttle_reasons() & _GPU_SLOWDOWNS else ""
        waited = 1 - (time.thread_time() - self._running) / (time.perf_counter() - self._wall)
        if waited > MOST_WAITING:
            return f"it waited {waited:.0%} of the time for a core"
        return "the CPU was throttling" if _cpu_throttles() > self._throttles else ""


def _cpu_throttles() -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(CPU_THROTTLE_COUNT.read_text())
    return 0


@cache
def _nvml() -> tuple[Any, ctypes.c_void_p] | None:
    with contextlib.suppress(OSError):
        library, handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode()
        if not library.nvmlInit_v2() and not library.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(handle)):
            return library, handle
    return None


def _gpu_throttle_reasons() -> int:
    reasons = ctypes.c_ulonglong()
    if nvml := _nvml():
        nvml[0].nvmlDeviceGetCurrentClocksThrottleReasons(nvml[1], ctypes.byref(reasons))
    return reasons.value
