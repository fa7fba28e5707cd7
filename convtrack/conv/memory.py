"""Does a case fit? Decided from its shapes, before anything is allocated."""

import contextlib
import os
import re
from pathlib import Path

import torch

from .errors import TooLargeError
from .problem import ITEM_BYTES, Problem


def require_room(p: Problem, device: torch.device | str, backward: bool = False, unfolds: bool = False) -> None:
    """`unfolds` is for THNN, which holds every window of the input at once. So does fp64 on the CPU."""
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
