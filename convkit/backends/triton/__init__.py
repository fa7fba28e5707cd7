"""Our own kernels. This file imports no Triton: the first call that needs it does."""

import contextlib
import importlib.util
import os
from functools import cache
from math import inf, prod
from typing import Any

import torch

from ...calibration import store
from ...problem import Shape
from ...steps import PLAIN, Chain
from ..call import Call, Runner, UnsupportedError
from .config import FusedRunner
from .planning.launch import Plan

_OLDEST_TRITON = (3, 6)


def missing(device: torch.device) -> str | None:
    if os.environ.get("TRITON_INTERPRET") == "1":
        return _triton_missing() if device.type == "cpu" else "under TRITON_INTERPRET=1 it takes only CPU tensors"
    if device.type != "cuda":
        return f"it runs on CUDA devices, not on {device.type}"
    if not torch.cuda.is_available() or torch.version.hip:
        return "torch sees no NVIDIA GPU"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs a GPU of compute capability 8.0 or more"
    return _triton_missing()


def is_tested_on(device: torch.device) -> bool:
    """Whether the kernels have been run and timed on such a device, and so may be used without being asked for."""
    return not missing(device) and (device.type == "cpu" or torch.cuda.get_device_capability(device) == (9, 0))


def prepare(call: Call, only_if_faster: bool = False) -> Runner:
    from .select import select_runner

    return select_runner(call, only_if_faster)


def prepare_fused(call: Call, epilogue: Chain, prologue: Chain = PLAIN, frozen: bool = False) -> FusedRunner:
    """Returns the runner of a forward call with its steps. Raises UnsupportedError.

    If the call is `frozen` and has a `packing`, the runner takes the result of `pack_weight` as its weight.
    """
    from .select import select_fused_runner

    return select_fused_runner(call, epilogue, prologue, frozen)


def prepare_elementwise(shape: Shape, dtype: torch.dtype, device: torch.device, chain: Chain) -> Any:
    """A chain as a pass of its own over a channels-last tensor. Raises UnsupportedError."""
    from .runtime.runner import elementwise_runner
    from .select import elementwise_plan

    return elementwise_runner(shape, dtype, device, chain, elementwise_plan(shape, dtype, device, chain))


def is_small_norm(shape: Shape, dtype: torch.dtype, moments: Any) -> bool:
    """Whether one launch can both measure and normalize a tensor of that shape."""
    from .planning.norms import held_by_block

    return bool(held_by_block((shape[0], prod(shape[2:]), shape[1]), str(dtype).removeprefix("torch."), moments))


def packing(call: Call, epilogue: Chain, prologue: Chain = PLAIN) -> Plan | None:
    """How a frozen weight is packed for `prepare_fused`, or None if the kernel reads it as it is."""
    from .select import fused_plan

    return fused_plan(call, epilogue, prologue, frozen=True).packing


def rereads_result(call: Call, epilogue: Chain) -> bool:
    """Whether the epilogue's statistics need a pass of their own. Raises UnsupportedError."""
    from .planning import passes
    from .select import fused_plan

    return passes.rereads_result(fused_plan(call, epilogue, PLAIN, frozen=False))


def takes(call: Call, epilogue: Chain, prologue: Chain) -> bool:
    """Whether `prepare_fused` would take the call."""
    from .select import fused_plan

    try:
        fused_plan(call, epilogue, prologue, frozen=False)
    except UnsupportedError:
        return False
    return True


def time_saved(call: Call, epilogue: Chain, prologue: Chain) -> float:
    """Estimates the microseconds saved if the kernel itself runs the prologue, pads, or reads earlier frames.

    The result is negative if a separate pass is faster.
    """
    from .select import time_saved

    try:
        return time_saved(call, epilogue, prologue)
    except UnsupportedError:
        return -inf


def fuses_all_steps(call: Call) -> bool:
    """Whether one kernel can run the call with any prologue and statistics, so that they need no separate pass."""
    from .select import fuses_all_steps

    return fuses_all_steps(call)


def pack_weight(call: Call, packing: Plan, w: torch.Tensor) -> torch.Tensor:
    from .runtime.runner import packed_weight

    return packed_weight(call, packing, w)


def is_expected_to_win(call: Call, head_start: float = 0) -> bool:
    """Whether our kernel should beat torch, given a head start in microseconds. Raises UnsupportedError."""
    from .select import is_expected_to_win

    return is_expected_to_win(call, head_start)


def tune(call: Call, epilogue: Chain = PLAIN, prologue: Chain = PLAIN, frozen: bool = False) -> None:
    """Times the candidates for a compiled graph's call, if its mode asks for that. Its runner then takes the best."""
    from .select import tuned_for_graph
    from .task import Task

    with contextlib.suppress(UnsupportedError):
        tuned_for_graph(Task(call, epilogue, prologue, frozen), may_tune=True)


def choice_key() -> str:
    """What the choice of kernels depends on, besides our source: the user's own calibrations."""
    paths = sorted(store.users_folder().glob("gpu-*.json"))
    return repr([(path.name, path.stat().st_mtime_ns) for path in paths])


@cache
def _triton_missing() -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    import triton

    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST_TRITON:
        return f"it needs Triton 3.6 or newer, not {triton.__version__}"
    return None
