"""Clocks that asv can use as a `timer`. Two readings around a `batch` of calls differ by the time of one call."""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from time import perf_counter
from typing import Any

import torch

from .inputs import Inputs
from .references import Convolution

SAMPLE_SECONDS = 0.001
_SURELY_LONG = 1.0  # seconds
GRAPH_CALLS = 20
ROTATED_BYTES = 100 * 2**20  # twice the L2 cache of an H100


class WallClock:
    """Wall time in a plain Python loop, with the wait for the GPU if there is one."""

    is_wall_clock = True

    def __init__(self, inputs: Inputs, calls: int = 1) -> None:
        self.batch, self._on_gpu = [inputs] * calls, inputs.x.is_cuda

    def __call__(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return perf_counter() / len(self.batch)

    def sample(self, convolution: Convolution) -> float:
        start = self()
        for inputs in self.batch:
            convolution(*inputs)
        return self() - start

    @classmethod
    def calibrated(cls, convolution: Convolution, inputs: Inputs, first_call: float) -> "WallClock":
        """Returns a clock with so many calls in a sample that reading the time costs next to nothing.

        `first_call` includes imports and page faults, so it is trusted only if it is very long.
        """
        seconds = first_call
        if first_call < _SURELY_LONG or inputs.x.is_cuda:
            seconds = cls(inputs).sample(convolution)
        if seconds < 20 * SAMPLE_SECONDS:  # the first sample may have waited for a core
            seconds = min(seconds, cls(inputs).sample(convolution))
        return cls(inputs, math.ceil(SAMPLE_SECONDS / seconds))


class GraphClock:
    """Measures device time, where a Python loop would measure the host's.

    The first of two readings starts to capture a CUDA graph. The second ends it, and replays it between CUDA events.
    """

    def __init__(self, rotated: Sequence[Inputs], calls: int = GRAPH_CALLS) -> None:
        self.batch = list(islice(cycle(rotated), calls))
        self._stream, self._elapsed = torch.cuda.Stream(), 0.0
        self._graph: Any = None
        self._capture: tuple[torch.cuda.CUDAGraph, torch.cuda.Stream] | None = None

    def __call__(self) -> float:
        if self._capture is None:
            self._begin()
        else:
            self._end()
            first = self._replay()
            short = first * len(self.batch) < SAMPLE_SECONDS
            self._elapsed += median([first, self._replay(), self._replay()]) if short else first
        return self._elapsed

    def capture(self, convolution: Convolution) -> None:
        self._begin()
        try:
            for inputs in self.batch:
                convolution(*inputs)
        finally:
            self._end()

    def sample(self, convolution: Convolution) -> float:
        """Replays the calls that were last captured."""
        return self._replay()

    def _begin(self) -> None:
        # Not `torch.cuda.graph`: it empties the allocator's cache first, which takes longer than the timing.
        torch.cuda.synchronize()
        self._capture = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        torch.cuda.set_stream(self._stream)
        pool = None if self._graph is None else self._graph.pool()  # so that each capture needs no new memory
        self._capture[0].capture_begin(pool=pool, capture_error_mode="thread_local")

    def _end(self) -> None:
        assert self._capture
        (graph, stream), self._capture = self._capture, None
        try:
            graph.capture_end()
        finally:
            torch.cuda.set_stream(stream)
        self._graph = graph

    def _replay(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()  # keeps the GPU busy while the host queues the timed replay
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / len(self.batch)


def rotation(inputs: Inputs) -> list[Inputs]:
    """Copies of `inputs` for one graph to cycle through, so that no call finds its own in the cache."""
    copies = min(GRAPH_CALLS, math.ceil(ROTATED_BYTES / (inputs.x.nbytes + inputs.w.nbytes)))
    return [inputs, *(inputs._replace(x=inputs.x.clone(), w=inputs.w.clone()) for _ in range(copies - 1))]
