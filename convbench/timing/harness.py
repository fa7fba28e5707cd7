"""The one way in which a convolution is built, verified and timed: for asv, `check`, `bench` and `speedups`."""

import gc
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F

from convtrack.measure.interleave import interleave

from ..errors import NoDeviceError
from ..workloads.problem import Problem
from . import accuracy, memory
from .clocks import GRAPH_CALLS, GraphClock, WallClock, rotation
from .inputs import Inputs, make_gradient, make_inputs
from .references import Convolution, bind, with_backward

Check = Callable[[Any], object]  # takes what a call returned, and raises WrongResultError


class Timed:
    """A call that is warm and gave the right answer, with its clock."""

    def __init__(self, call: Convolution, clock: WallClock | GraphClock, first_call: float) -> None:
        self.call, self.clock, self.first_call = call, clock, first_call

    def sample(self) -> float:
        """Returns the seconds for one call."""
        return self.clock.sample(self.call)


class Subject:
    """A problem's seeded tensors on a device. Raises TooLargeError before it allocates anything.

    With `backward`, every call is followed by its gradients. A GPU is timed in device time, unless `wall` is set.
    `unfolds` says that THNN will run it, which needs more memory. One CUDA graph holds `graph_calls`.
    """

    def __init__(
        self,
        problem: Problem,
        device: torch.device | str,
        backward: bool = False,
        wall: bool = False,
        unfolds: bool = False,
        graph_calls: int = GRAPH_CALLS,
    ) -> None:
        on_gpu = torch.device(device).type == "cuda"
        if on_gpu and not torch.cuda.is_available():
            raise NoDeviceError("there is no GPU")
        # finished graphs keep their memory pools until the cache is emptied
        if on_gpu and torch.cuda.memory_reserved() > 2**31:
            torch.cuda.empty_cache()
        memory.require_room(problem, device, backward, unfolds)
        self.problem, self.in_device_time = problem, on_gpu and not wall
        self._graph_calls = graph_calls
        self.inputs = make_inputs(problem, device)
        self.gradient = make_gradient(problem, device) if backward else None
        self.reference = self.step(bind(F, problem))  # torch's side

    def step(self, convolution: Convolution) -> Convolution:
        """The convolution with its backward pass, if that is measured."""
        return convolution if self.gradient is None else with_backward(convolution, self.gradient)

    def verify(self, found: Any, ulps: int = accuracy.ULPS) -> None:
        """Raises unless what a `step` returned is about as close to the fp64 answer as the reference's."""
        if self.gradient is None:
            accuracy.verify(self.problem, self.inputs, found, self.reference(*self.inputs), ulps)
        else:
            accuracy.verify_step(self.problem, self.inputs, self.gradient, found, self.reference(*self.inputs), ulps)

    def prepare(
        self, call: Convolution, check: Check | None, inputs: Inputs | None = None, calls: int = 0, warm_ups: int = 0
    ) -> Timed:
        """Warms the call up, checks its result, and returns it with a clock.

        It makes a first call and then `warm_ups` more, and checks the last. `inputs` replace the subject's own. A wall
        clock loops over `calls` calls, by default a millisecond's worth.
        """
        own = inputs or self.inputs
        start = perf_counter()
        found = call(*own)
        first_call = perf_counter() - start
        for _ in range(warm_ups):
            found = call(*own)
        if check:
            check(found)
        del found
        if self.in_device_time:
            if warm_ups:  # an autograd graph left over from the warm-ups would tie the capture to their stream
                gc.collect()
                torch.cuda.empty_cache()  # the graph has a pool of its own, and other models may be waiting for room
            clock = GraphClock(rotation(own) if inputs else self._rotated, self._graph_calls)
            clock.capture(call)  # now, under the settings of the first call
            return Timed(call, clock, first_call)
        return Timed(call, WallClock(own, calls) if calls else WallClock.calibrated(call, own, first_call), first_call)

    @cached_property
    def _rotated(self) -> list[Inputs]:
        return rotation(self.inputs)


def race(sides: Mapping[str, Timed], rounds: int, seconds: float = math.inf, least: int = 3) -> dict[str, list[float]]:
    """The samples of each side, interleaved."""
    return dict(zip(sides, interleave([side.sample for side in sides.values()], rounds, seconds, least), strict=True))
