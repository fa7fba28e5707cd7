"""Find the fastest config of a call by compiling, checking and timing candidates."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor, wait

from ...tuning.gpu import trial
from ..call import UnsupportedError
from .config import Gpu
from .families.family import Config
from .heuristics.candidates import candidates
from .planning.launch import Plan
from .planning.plan import build
from .runtime.compiler import compile_variant, variant
from .runtime.runner import gpu_of
from .task import Task
from .tuning_cache import Tuned

_COMPILE_SECONDS = 6.0  # on 16 cores; fewer cores get longer
_LAUNCH_PENALTY = 0.3e-6  # a launch costs the host microseconds, so it must gain more than noise


def tune(task: Task) -> Tuned:
    """Tunes the task in a new thread, where none of the caller's tracers or dispatch modes is active."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_tune, task).result()


def _tune(task: Task) -> Tuned:
    plans = _compiled(_plans(task), gpu_of(task.call.device))
    with trial(task.call) as t:
        operands = task.operands()
        runners = ((config, task.runner(plan, t, operands)) for config, plan in plans.items())
        seconds, torch_seconds = t.finalists(runners, task.is_bare)
    best = min(seconds, key=lambda config: seconds[config] + _LAUNCH_PENALTY * len(plans[config].launches))
    return Tuned(best, seconds[best], torch_seconds)


def _plans(task: Task) -> dict[Config, Plan]:
    """Returns the plans of the candidates that can run. All must share the first one's packing of a frozen weight."""
    g, gpu, plans = task.geometry, gpu_of(task.call.device), {}
    for config in candidates(g, gpu):
        with contextlib.suppress(UnsupportedError):
            plans[config] = build(g, config, gpu)
    first = next(iter(plans.values()), None)
    return {config: plan for config, plan in plans.items() if first and plan.packing == first.packing}


def _compiled(plans: dict[Config, Plan], gpu: Gpu) -> dict[Config, Plan]:
    """The plans that fit the GPU and compiled in time. Triton's compiler releases the GIL."""
    needs = {config: [variant(launch, gpu) for launch in plan.launches] for config, plan in plans.items()}
    threads = min(16, os.cpu_count() or 1)
    pool = ThreadPoolExecutor(threads)
    jobs = {v: pool.submit(compile_variant, v) for v in dict.fromkeys(v for vs in needs.values() for v in vs)}
    wait(jobs.values(), _COMPILE_SECONDS * 16 / threads)
    wait([jobs[v] for v in next(iter(needs.values()), [])])  # the rule's choice is always tried
    pool.shutdown(wait=False, cancel_futures=True)
    ready = {v for v, job in jobs.items() if job.done() and not job.cancelled() and job.exception() is None}
    return {config: plan for config, plan in plans.items() if ready.issuperset(needs[config])}
