"""Takes the samples of several things in turn, so that whatever slows the machine slows them alike."""

import gc
import math
from collections.abc import Callable, Sequence
from time import perf_counter

Sampler = Callable[[], float]


def interleave(
    samplers: Sequence[Sampler], rounds: int, seconds: float = math.inf, least: int = 3
) -> list[list[float]]:
    """Each sampler's samples from `rounds` rounds, or from `least` or more once `seconds` have passed.

    The order reverses from round to round, so that a drifting clock favours nobody.
    """
    samples: list[list[float]] = [[] for _ in samplers]
    order = list(zip(samplers, samples, strict=True))
    deadline = perf_counter() + seconds
    collecting = gc.isenabled()
    gc.disable()
    try:
        for done in range(rounds):
            if done >= least and perf_counter() > deadline:
                break
            for sampler, taken in order:
                taken.append(sampler())
            order.reverse()
    finally:
        if collecting:
            gc.enable()
    return samples
