"""Memory: whether a case fits, how much a call takes, and what the allocator keeps."""

import contextlib
import ctypes
import os
import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import torch

from ..errors import TooLargeError
from ..workloads.problem import ITEM_BYTES, Problem

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def require_room(p: Problem, device: torch.device | str, backward: bool = False, unfolds: bool = False) -> None:
    """Raises TooLargeError if the problem's shapes need more memory than is free.

    `unfolds` is for THNN and for fp64 on the CPU, which hold every window at once.
    """
    item = ITEM_BYTES[p.dtype]
    # The tensors, a second result and packed copies, and all of them in fp64 for the check.
    needed = p.bytes // item * (3 * item + 8) * (2 if backward else 1)
    if unfolds:
        needed += 8 * p.flops // 2 // p.w[0]
    if needed > (free := free_bytes(torch.device(device))):
        raise TooLargeError(f"it needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        limits += [1024 * int(kb) for kb in re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's own limit
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def keep_freed_memory() -> None:
    """Tells glibc not to give freed memory back. For a process that only measures, before its tensors are made.

    Otherwise one side of a comparison may pay for fresh pages on every call, by the chance of the heap's layout.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the largest value that glibc accepts


def peak_bytes(call: Callable[[], object], device: torch.device) -> int | None:
    """Returns the peak memory during a call: in tensors on a GPU, and of the whole process on a CPU under Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        call()
        return torch.cuda.max_memory_allocated(device)
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        call()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return None


def peak_gpu_bytes(convolution: Callable[..., object], inputs: tuple[object, ...]) -> int:
    """The most memory that one call holds at once: its result and its scratch space."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    convolution(*inputs)
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)


def peak_cpu_bytes(convolution: Callable[..., object], inputs: tuple[object, ...]) -> int:
    """Returns the most memory that one call holds at once on the CPU, as torch's allocator tells the profiler."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler:
        convolution(*inputs)
    assert profiler.kineto_results
    events = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))
