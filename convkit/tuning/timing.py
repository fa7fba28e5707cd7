"""Times and checks tuning's candidates. The benchmarks have timers of their own, which must not move with these."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import cycle, islice
from statistics import median
from time import perf_counter

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.call import Call, Runner

Inputs = tuple[Tensor, Tensor, Tensor | None]
Sampler = Callable[[], float]  # takes one sample, in seconds a call

_SAMPLE_SECONDS = 0.001
_GRAPH_CALLS, _FEWEST_GRAPH_CALLS = 20, 6
_ROTATED_BYTES = 100 * 2**20  # twice the L2 cache of an H100
_TF32_ULP = 2.0**-10


def torch_runner(call: Call) -> Runner:
    """The call as `torch.nn.functional` runs it."""
    p = call.problem
    if p.transposed:
        transposed = getattr(F, f"conv_transpose{p.rank}d")
        return lambda x, w, bias: transposed(x, w, bias, p.stride, p.padding, p.extra, p.groups, p.dilation)
    plain = getattr(F, f"conv{p.rank}d")
    return lambda x, w, bias: plain(x, w, bias, p.stride, p.padding, p.dilation, p.groups)


def agrees(y: Tensor, expected: Tensor, tf32: bool = False) -> bool:
    """Whether `y` is within rounding of torch's result. Two fp32 sums in different orders differ by many ulps."""
    ulp = _TF32_ULP if tf32 else torch.finfo(y.dtype).eps
    return bool((y - expected).abs().max() <= max(8 * ulp, 1e-4) * expected.abs().max().double())


def wall_sampler(run: Runner, inputs: Inputs) -> Sampler:
    """Wall time on the CPU, over enough calls to dwarf the clock."""

    def sample(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            run(*inputs)
        return (perf_counter() - start) / calls

    calls = math.ceil(_SAMPLE_SECONDS / sample(1))
    return lambda: sample(calls)


def rotation(inputs: Inputs) -> list[Inputs]:
    """Copies of `inputs` for a graph to cycle through, so that no call finds its own in the cache."""
    x, w, bias = inputs
    copies = min(_GRAPH_CALLS, math.ceil(_ROTATED_BYTES / (x.nbytes + w.nbytes)))
    return [inputs, *((x.clone(), w.clone(), bias) for _ in range(copies - 1))]


class Graphs:
    """CUDA graphs of calls on the same arguments. They share their memory, since no result is kept."""

    def __init__(self, rotated: Sequence[Inputs]) -> None:
        self._rotated, self._pool = rotated, torch.cuda.graph_pool_handle()
        self._calls = max(_FEWEST_GRAPH_CALLS, len(rotated))  # large calls have few copies, and need few repeats
        self._graphs: list[torch.cuda.CUDAGraph] = []  # torch cannot use a pool again after its last graph is gone

    def sampler(self, run: Runner) -> Sampler:
        """Device time, from replaying a graph."""
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        run(*self._rotated[0])
        torch.cuda.synchronize()
        # Not `torch.cuda.graph`: it empties the allocator's cache first, which takes longer than the timing.
        with torch.cuda.stream(_capture_stream(torch.cuda.current_device())):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                for inputs in islice(cycle(self._rotated), self._calls):
                    run(*inputs)
            finally:
                graph.capture_end()
        return partial(self._replay, graph, run)

    def _replay(self, graph: torch.cuda.CUDAGraph, run: Runner) -> float:
        """Times one replay of the graph. `run` is passed only to keep alive the tensors that it holds."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the GPU busy while the host queues the timed replay
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / self._calls


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def interleaved_medians(samplers: Sequence[Sampler], rounds: int, seconds: float, least: int) -> list[float]:
    """Each sampler's median over `rounds`, or over `least` once `seconds` have passed. The order alternates."""
    samples: list[list[float]] = [[] for _ in samplers]
    order, deadline = list(zip(samplers, samples, strict=True)), perf_counter() + seconds
    while len(samples[0]) < least or (len(samples[0]) < rounds and perf_counter() < deadline):
        for sampler, taken in order:
            taken.append(sampler())
        order.reverse()
    return list(map(median, samples))
