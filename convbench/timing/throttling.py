"""Detects a GPU that slows itself down."""

import contextlib
import ctypes
from functools import cache
from typing import Any

import torch

# From nvml.h: hardware slowdown, the two thermal slowdowns and the power brake. The power cap is normal under load.
_SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80


def of_gpu() -> str:
    return "the GPU was throttling" if _reasons() & _SLOWDOWNS else ""


@cache
def _nvml() -> tuple[Any, ctypes.c_void_p] | None:
    with contextlib.suppress(OSError):
        library, handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode()
        if not library.nvmlInit_v2() and not library.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(handle)):
            return library, handle
    return None


def _reasons() -> int:
    reasons = ctypes.c_ulonglong()
    if nvml := _nvml():
        nvml[0].nvmlDeviceGetCurrentClocksThrottleReasons(nvml[1], ctypes.byref(reasons))
    return reasons.value
