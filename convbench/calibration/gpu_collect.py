"""Times torch and our candidates on a GPU, while other processes compile the kernels of the next calls."""

import contextlib
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from time import monotonic

import torch

from convkit.backends.call import UnsupportedError
from convkit.backends.triton.config import Gpu
from convkit.backends.triton.families import Halo, HaloGradient, Hopper
from convkit.backends.triton.families.family import Config
from convkit.backends.triton.heuristics import rule
from convkit.backends.triton.heuristics.candidates import candidates
from convkit.backends.triton.planning.launch import Plan
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.runtime import compiler
from convkit.backends.triton.runtime.compiler import Binary, Variant
from convkit.backends.triton.runtime.runner import gpu_of
from convkit.backends.triton.select import check_supported
from convkit.backends.triton.task import Task
from convkit.tuning import timing
from convkit.tuning.gpu import trial

from .gpu_cases import Case
from .gpu_timings import Timing
from .layers import is_held_out

_WAITING_CASES = 24
_HOPELESS = 1.7  # a config whose estimate is this many times the lowest is not worth its compilation
_ROUNDS = 3


@dataclass(frozen=True)
class _Waiting:
    case: Case
    task: Task
    plans: dict[Config, Plan]
    variants: dict[Config, list[Variant]]
    jobs: dict[Variant, Future[Binary]] = field(default_factory=dict)


def collect(cases: Iterable[Case], device: torch.device, seconds: float) -> Iterator[Timing]:
    """Yields the timing of each case as soon as its kernels are compiled, until the cases or the seconds run out."""
    deadline, gpu, cases = monotonic() + seconds, gpu_of(device), iter(cases)
    jobs: dict[Variant, Future[Binary]] = {}
    waiting: list[_Waiting] = []
    with _compilers() as pool:
        while monotonic() < deadline:
            ready = next((each for each in waiting if all(job.done() for job in each.jobs.values())), None)
            if len(waiting) < (_WAITING_CASES if ready else 3 * _WAITING_CASES) and (case := next(cases, None)):
                with contextlib.suppress(UnsupportedError):
                    waiting.append(new := _planned(case, device, gpu))
                    for v in filterfalse(compiler.find, chain(*new.variants.values())):
                        new.jobs[v] = jobs[v] = jobs.get(v) or pool.submit(compiler.compile_variant, v)
            elif ready:
                waiting.remove(ready)
                with contextlib.suppress(torch.OutOfMemoryError):
                    yield _time(ready, _compiled(ready), gpu)
                torch.cuda.empty_cache()
            elif waiting:
                wait([job for job in jobs.values() if not job.done()], 1, FIRST_COMPLETED)
            else:
                break


@contextlib.contextmanager
def _compilers() -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    pool = ProcessPoolExecutor(max(1, min(32, os.cpu_count() or 1) - 1), context, os.nice, (10,))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _planned(case: Case, device: torch.device, gpu: Gpu) -> _Waiting:
    """Plans what the rule could choose, and what tuning would try.

    Kernels that are compiled for one layer alone take most of the time. Those that only tuning would try are left
    out, unless the case is one that the fit is checked on.
    """
    task, plans = case.task(device), {}
    check_supported(task.call)
    g = task.geometry
    tried = [c for c in candidates(g, gpu) if isinstance(c, Halo | Hopper | HaloGradient) or is_held_out(case.family)]
    estimates = {config: config.with_passes(g, gpu) for config in (rule.choose(g, gpu), *tried, *rule.menu(g, gpu))}
    limit = _HOPELESS * min(estimates.values())
    for config in (config for config, estimate in estimates.items() if estimate <= limit):
        with contextlib.suppress(UnsupportedError):
            plans[config] = build(g, config, gpu)
    variants = {config: [compiler.variant(launch, gpu) for launch in plan.launches] for config, plan in plans.items()}
    return _Waiting(case, task, plans, variants)


def _compiled(waiting: _Waiting) -> dict[Config, Plan]:
    """The plans whose kernels all compiled. A tile may need more shared memory than there is."""
    for v, job in waiting.jobs.items():
        if job.exception() is None:
            compiler.keep(v, job.result())
    return {c: plan for c, plan in waiting.plans.items() if all(map(compiler.find, waiting.variants[c]))}


def _time(waiting: _Waiting, plans: dict[Config, Plan], gpu: Gpu) -> Timing:
    task = waiting.task
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True), trial(task.call) as t:
        operands = task.operands()
        runners = dict(t.right_ones(((c, task.runner(plan, t, operands)) for c, plan in plans.items()), task.is_bare))
        torch_with_bias = [t.torchs] if task.call.problem.bias else []
        sides = [lambda x, w, bias: t.torchs(x, w, None), *torch_with_bias, *runners.values()]
        seconds = timing.interleaved_medians([t.sampler(run) for run in sides], _ROUNDS, seconds=0.1, least=2)
    bare, *times = (float(f"{each * 1e6:.4g}") for each in seconds)
    with_bias = times.pop(0) if task.call.problem.bias else None
    wrong = tuple(config.summary for config in plans if config not in runners)
    return Timing(gpu, waiting.case, dict(zip(runners, times, strict=True)), bare, with_bias, wrong)
