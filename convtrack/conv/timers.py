"""Timers. Each makes a sampler: a function that takes one sample and returns seconds a call."""

import ctypes
import gc
import math
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from time import perf_counter
from typing import Any

import torch

from .inputs import Inputs
from .references import Convolution

Sampler = Callable[[], float]

SAMPLE_SECONDS = 0.001
GRAPH_CALLS = 20
ROTATED_BYTES = 100 * 2**20  # twice the L2 cache of an H100
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """For a process that only measures. Call it once, before the tensors are made.

    glibc gives freed memory back to the system or not by the chance of the heap's layout. One side of a ratio may then
    pay for fresh pages on every call, and the other not.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that it takes


def first_call(convolution: Convolution, inputs: Inputs) -> tuple[Any, float]:
    """The result, and the host's seconds for it, with whatever a first call compiles or tunes."""
    start = perf_counter()
    return convolution(*inputs), perf_counter() - start


def wall_sampler(convolution: Convolution, inputs: Inputs, calls: int = 1) -> Sampler:
    """Wall time in a plain Python loop, with the wait for the GPU if there is one."""
    wait = torch.cuda.synchronize if inputs.x.is_cuda else lambda: None

    def sample() -> float:
        wait()
        start = perf_counter()
        for _ in range(calls):
            convolution(*inputs)
        wait()
        return (perf_counter() - start) / calls

    return sample


def calibrated_wall_sampler(convolution: Convolution, inputs: Inputs, warm: float) -> Sampler:
    """Loops over enough calls that a sample dwarfs the clock. `warm` is the seconds of `first_call`."""
    if warm < 10 * SAMPLE_SECONDS or inputs.x.is_cuda:
        warm = min(wall_sampler(convolution, inputs)() for _ in range(2))
    return wall_sampler(convolution, inputs, math.ceil(SAMPLE_SECONDS / warm))


def rotation(inputs: Inputs) -> list[Inputs]:
    """Copies of `inputs` for one graph to cycle through, so that no call finds its own in the cache."""
    copies = min(GRAPH_CALLS, math.ceil(ROTATED_BYTES / (inputs.x.nbytes + inputs.w.nbytes)))
    x, w, bias = inputs
    return [inputs, *(Inputs(x.clone(), w.clone(), bias) for _ in range(copies - 1))]


class GraphSampler:
    """Device time, from replaying a CUDA graph of calls: a Python loop would time the host."""

    def __init__(self, convolution: Convolution, rotated: Sequence[Inputs]) -> None:
        self._rotated = rotated  # the graph holds only their addresses
        self._graph = torch.cuda.CUDAGraph()
        convolution(*rotated[0])
        torch.cuda.synchronize()
        # Not `torch.cuda.graph`: it empties the allocator's cache first, which takes longer than the timing.
        with torch.cuda.stream(torch.cuda.Stream()):
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                for inputs in islice(cycle(rotated), GRAPH_CALLS):
                    convolution(*inputs)
            finally:
                self._graph.capture_end()

    def __call__(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()  # keeps the GPU busy while the host queues the timed replay
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / GRAPH_CALLS


def in_turns(samplers: Sequence[Sampler], turns: int, seconds: float = math.inf, least: int = 3) -> list[list[float]]:
    """Each sampler's samples from `turns` turns, or from `least` or more once `seconds` have passed.

    The order reverses from turn to turn, so that a drifting clock favours nobody.
    """
    samples: list[list[float]] = [[] for _ in samplers]
    order = list(zip(samplers, samples, strict=True))
    deadline = perf_counter() + seconds
    collecting = gc.isenabled()
    gc.disable()
    try:
        for turn in range(turns):
            if turn >= least and perf_counter() > deadline:
                break
            for sampler, taken in order:
                taken.append(sampler())
            order.reverse()
    finally:
        if collecting:
            gc.enable()
    return samples


def peak_gpu_bytes(convolution: Convolution, inputs: Inputs) -> int:
    """The most memory that one call holds at once: its result and its scratch space."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    convolution(*inputs)
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)
