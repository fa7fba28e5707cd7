"""What every family's estimate of its time is made of. Times are in microseconds, and rates are bytes in each."""

from math import prod

from ..planning.geometry import Geometry

# Fitted to timings of 500 layers on an H100 and 1,000 on an H200, each on several tiles.
START = 1.49
_MEMORY_RATE = 2.7e6
_PACK_LAUNCH, _PACK_RATE = 1.26, 1.24e6


def memory_time(g: Geometry) -> float:
    """The time to move each tensor once. A stride longer than the kernel leaves input unread."""
    read = prod(min(1, taps / stride) for taps, stride in zip(g.layer.kernel, g.layer.input_stride, strict=True))
    return transfer_time(g.input_bytes * read + g.weight_bytes + g.result_bytes)


def transfer_time(size: float) -> float:
    return size / _MEMORY_RATE


def pass_over_input(g: Geometry) -> float:
    """The time to copy the input, with the prologue on the way."""
    return START + transfer_time(g.input_bytes * (2 + g.prologue.tensors))


def packing(size: int) -> float:
    return _PACK_LAUNCH + size / _PACK_RATE


def overlapped(*times: float) -> float:
    """The time of things that run at once. Those that take about as long as the longest get in its way."""
    return float(sum(time**6 for time in times) ** (1 / 6))
