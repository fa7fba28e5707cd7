"""The cores and GPUs of a worker's host. Locks on that host give each to one measurement at a time."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ... import locks


class Claim(NamedTuple):
    cores: list[int]
    gpu: str | None  # as CUDA_VISIBLE_DEVICES takes it
    locks: list[int]  # a process that inherits these descriptors keeps the claim alive


def cores() -> dict[int, int]:
    """Returns one hyperthread for each physical core that this process may use. Two would slow each other."""
    found: dict[int, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        physical = cpu
        with suppress(OSError, ValueError):
            siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
            physical = int(siblings.replace("-", ",").partition(",")[0])
        found.setdefault(physical, cpu)
    return found


def count_slots(threads: int, gpus: int) -> int:
    """How many measurements this host can make at once."""
    sets = max(1, len(cores()) // threads)
    return min(sets, gpus or sets)


@contextmanager
def claim(threads: int, cards: list[str]) -> Iterator[Claim]:
    """Waits for `threads` free cores, and for a free GPU if the host has any.

    A GPU comes with its share of all the cores. On a single core, compiling its kernels would look like a hang.
    """
    physical = cores()
    width = min(max(threads, len(physical) // len(cards) if cards else 0), len(physical))
    while True:
        with ExitStack() as held:
            mine = _take([f"core-{core}" for core in physical], width, held)
            card = _take(cards, 1, held)
            if len(mine) == width and (card or not cards):
                pinned = [cpu for core, cpu in physical.items() if f"core-{core}" in mine]
                yield Claim(pinned, next(iter(card), None), [*mine.values(), *card.values()])
                return
        # an uneven wait, so that two processes which each got half do not collide again
        time.sleep(0.2 + os.getpid() % 7 / 50)


def _take(names: list[str], count: int, held: ExitStack) -> dict[str, int]:
    taken: dict[str, int] = {}
    for name in names:
        if len(taken) < count:
            held.callback(os.close, descriptor := locks.open_device(name))
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                taken[name] = descriptor
    return taken
