"""Find the fastest config of a call by compiling, checking and timing candidates."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

from ...tuning.gpu import finalists
from ..call import Call, UnsupportedError
from .config import Gpu
from .families.family import Config
from .heuristics.candidates import candidates
from .planning.geometry import Geometry, geometry
from .planning.launch import Plan
from .planning.plan import build
from .runtime.compiler import compile_variant, variant
from .runtime.runner import gpu_of, gpu_runner
from .tuning_cache import Tuned

_COMPILE_SECONDS = 6.0  # on 16 cores; fewer cores get longer
_LAUNCH_PENALTY = 0.3e-6  # a launch costs the host microseconds, so it must gain more than noise


def tune(call: Call) -> Tuned:
    plans = _compiled_plans(geometry(call), gpu_of(call.device))
    seconds, torch_seconds = finalists(call, ((config, gpu_runner(call, plan)) for config, plan in plans.items()))
    best = min(seconds, key=lambda config: seconds[config] + _LAUNCH_PENALTY * len(plans[config].launches))
    return Tuned(best, seconds[best], torch_seconds)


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
