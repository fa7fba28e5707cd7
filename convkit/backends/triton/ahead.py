"""Compile kernels in parallel before their first call."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ...problem import Shape
from ...steps import Chain
from ..call import Call, UnsupportedError
from .planning.launch import Plan

Submit = Callable[..., Future[Any]]  # as an executor's

_open: dict[object, tuple[Submit, dict[Any, Future[Any]]]] = {}  # of any thread: autograd has threads of its own


@contextlib.contextmanager
def warm_up() -> Iterator[None]:
    """Compiles the kernels of all the calls inside it in parallel, and waits for them at its end.

    Until then torch runs what `auto` would give to our kernels.
    """
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, compiling(pool.submit):
        yield


@contextlib.contextmanager
def compiling(submit: Submit) -> Iterator[None]:
    """Compiles the kernels that are requested inside the block, and waits for them on exit.

    A kernel that fails to compile is tried again when it is needed.
    """
    jobs: dict[Any, Future[Any]] = {}
    _open[key := object()] = submit, jobs
    try:
        yield
    finally:
        del _open[key]
    if jobs:
        from .runtime.compiler import keep

        for variant, job in list(jobs.items()):
            if job.exception() is None:
                keep(variant, job.result())


def is_compiling_ahead() -> bool:
    return bool(_open)


def request(call: Call, only_if_faster: bool = True) -> bool:
    """Starts compiling the call's kernels, and returns whether it has any.

    With `only_if_faster`, a call that `auto` would leave to torch has none.
    """
    if not _open or call.device.type != "cuda":
        return False
    from .select import gpu_plan

    try:
        _start(gpu_plan(call, only_if_faster), call.device)
    except UnsupportedError:
        return False
    return True


def request_fused(call: Call, epilogue: Chain, prologue: Chain, frozen: bool) -> None:
    """Starts compiling the kernels that `prepare_fused` will need."""
    if _open and call.device.type == "cuda":
        from .select import fused_plan

        with contextlib.suppress(UnsupportedError):
            _start(fused_plan(call, epilogue, prologue, frozen), call.device)


def request_elementwise(shape: Shape, dtype: torch.dtype, device: torch.device, chain: Chain) -> None:
    """Starts compiling the kernels that `prepare_elementwise` will need."""
    if _open and device.type == "cuda":
        from .select import elementwise_plan

        with contextlib.suppress(UnsupportedError):
            _start(elementwise_plan(shape, dtype, device, chain), device)


def _start(plan: Plan, device: torch.device) -> None:
    from .runtime.compiler import compile_variant, find, variant
    from .runtime.runner import gpu_of

    launches = (*(plan.packing.launches if plan.packing else ()), *plan.launches)
    variants = {variant(launch, gpu_of(device)) for launch in launches}
    for submit, jobs in list(_open.values())[-1:]:
        jobs |= {v: submit(compile_variant, v) for v in variants if v not in jobs and not find(v)}
