"""Find the fastest config of a call by compiling, checking and timing candidates."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median
from time import monotonic

import torch
import torch.nn.functional as F

from ...measure import accuracy, timers
from ...measure.inputs import Inputs, make_inputs
from ...measure.references import bind
from ...problem import CHANNELS_LAST, dense_strides
from ..call import Call, Runner, UnsupportedError
from .candidates import candidates
from .compiler import compile_variant, variant
from .config import Config, Gpu
from .geometry import Geometry, geometry
from .launch import Plan
from .plan import build
from .runner import gpu_of, gpu_runner
from .tuning_cache import Tuned

_COMPILE_SECONDS = 6.0  # on 16 cores; fewer cores get longer
_TIMING_SECONDS = 2.0
_CHECKS = 3
_FINALISTS = 3
_LAUNCH_PENALTY = 0.3e-6  # a launch costs the host microseconds, so it must gain more than noise


def tune(call: Call) -> Tuned:
    """Tunes on random tensors of its own: the caller's may be all zeros, or hold a NaN."""
    gpu = gpu_of(call.device)
    plans = _compiled_plans(geometry(call), gpu)
    with torch.cuda.device(call.device), torch.autocast("cuda", enabled=False):
        inputs = _inputs(call)
        rotated = timers.rotation(inputs)
        torchs = bind(F, call.problem)
        expected = torchs(*inputs)

        deadline = monotonic() + _TIMING_SECONDS
        finalists: list[tuple[float, Config, timers.Sampler]] = []
        for config, plan in plans.items():
            if finalists and monotonic() > deadline:
                break
            run = gpu_runner(call, plan)
            if _is_right(run, inputs, expected):
                sampler: timers.Sampler = timers.GraphSampler(run, rotated)
                finalists = sorted([*finalists, (sampler(), config, sampler)], key=lambda f: f[0])[:_FINALISTS]
        if not finalists:
            raise UnsupportedError("none of its kernels gave the right answer while tuning")

        samplers: list[timers.Sampler] = [timers.GraphSampler(torchs, rotated), *(f[2] for f in finalists)]
        torch_seconds, *seconds = map(median, timers.in_turns(samplers, 8, seconds=0.5, least=2))
    timed = [(config, time) for (_, config, _), time in zip(finalists, seconds, strict=True)]
    config, time = min(timed, key=lambda pair: pair[1] + _LAUNCH_PENALTY * len(plans[pair[0]].launches))
    return Tuned(config, time, torch_seconds)


def _compiled_plans(g: Geometry, gpu: Gpu) -> dict[Config, Plan]:
    """The candidates that fit the GPU and compiled in time. Triton's compiler releases the GIL."""
    plans = {}
    for config in candidates(g, gpu):
        try:
            plans[config] = build(g, config, gpu)
        except UnsupportedError:
            continue
    needs = {config: [variant(launch, gpu) for launch in plan.launches] for config, plan in plans.items()}
    threads = min(16, os.cpu_count() or 1)
    pool = ThreadPoolExecutor(threads)
    jobs = {v: pool.submit(compile_variant, v) for v in dict.fromkeys(v for vs in needs.values() for v in vs)}
    wait(jobs.values(), _COMPILE_SECONDS * 16 / threads)
    wait([jobs[v] for v in next(iter(needs.values()), [])])  # the rule's choice is always tried
    pool.shutdown(wait=False, cancel_futures=True)
    ready = {v for v, job in jobs.items() if job.done() and not job.cancelled() and job.exception() is None}
    return {config: plan for config, plan in plans.items() if ready.issuperset(needs[config])}


def _inputs(call: Call) -> Inputs:
    x, w, bias = make_inputs(call.problem, call.device)
    # The values are random, so reading the same memory with other strides is as good as a copy.
    x = x.as_strided(x.shape, dense_strides(x.shape, call.x_layout or CHANNELS_LAST))
    return Inputs(x, w.as_strided(w.shape, dense_strides(w.shape, call.w_layout or CHANNELS_LAST)), bias)


def _is_right(run: Runner, inputs: Inputs, expected: torch.Tensor) -> bool:
    """Close to torch's result, and the same every time: a race shows as a result that moves."""
    first = run(*inputs)
    # Two fp32 sums in different orders differ by many ulps.
    right = accuracy.error(first, expected) <= max(2 * accuracy.ULPS * accuracy.ulp(first), 1e-4)
    for _ in range(_CHECKS):
        again = run(*inputs)
        right = right and torch.equal(first, again)
        again.fill_(torch.nan)  # the next result gets this memory, and must write all of it
    first.fill_(torch.nan)
    return right
