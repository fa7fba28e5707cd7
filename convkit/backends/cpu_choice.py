"""MKLDNN or THNN: by stored measurement where there is one, and otherwise by rule."""

import os
from dataclasses import replace
from math import prod

import torch

from ..calibration.cpu import FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT
from ..problem import CHANNELS_LAST, CONTIGUOUS, ITEM_BYTES, Problem
from ..tuning import cache
from ..tuning import cpu as cpu_tuning
from . import aten, mkldnn, torch_faults
from .call import Call

_MIN_FLOPS = 1e7  # a smaller call is mostly overhead, of which torch's own path has least
_MAX_UNFOLDED_BYTES = 2**26  # THNN copies the input once for each tap
_MAX_THNN_GROUPS = 32  # it runs them one by one


def instead_of_torch(call: Call) -> str | None:
    """The backend that `auto` runs, or None where torch's own choice is not known to be beaten."""
    if not _torch_may_use_mkldnn(call):
        return None
    if safe := round_faults(call, backward=call.weight_gradient):
        return safe
    if tuned := cpu_tuning.load(call):
        return None if tuned.winner == "torch" else tuned.winner
    return _by_rule(call.problem)


def round_faults(call: Call, *, backward: bool) -> str | None:
    """The backend that gets the layer right, if torch would not: forward or, with `backward`, in any pass."""
    if not _torch_may_use_mkldnn(call) or not torch_faults.faults_of(call.problem, backward=backward):
        return None
    return "mkldnn" if mkldnn.takes(call.problem, backward=backward) else "thnn"


def _torch_may_use_mkldnn(call: Call) -> bool:
    return not mkldnn.missing(call.device) and bool(torch.backends.mkldnn.enabled)


def may_take_shape(call: Call) -> bool:
    """Whether `auto` could take a call of these shapes and options in any dtype, layout or state of torch."""
    p = replace(call.problem, dtype="float32", layout=CONTIGUOUS)
    tuning_folder = cache.path_of(call, "setup").parents[1]
    tuned = not cache.is_ignored(replace(call, deterministic=False)) and os.path.isdir(tuning_folder)
    return tuned or _by_rule(p) is not None


def _by_rule(p: Problem) -> str | None:
    """Picks THNN for a layer on which it is known to beat torch's choice.

    On one contiguous sample a 1×1 layer is a single GEMM, while oneDNN reorders input, weight and result. On Intel's
    CPUs that always pays. Elsewhere MKL's GEMM is slower, and wins only where the reduction is short. There it does
    not use AVX-512 either, so it loses on a CPU that has that.
    """
    plain = (p.x[0], p.groups, p.dtype, p.transposed, p.layout) == (1, 1, "float32", False, CONTIGUOUS)
    if not plain or max(p.w[2:] + p.dilation) > 1 or max(p.padding) or p.rank == 3 or p.flops < _MIN_FLOPS:
        return None
    short = p.x[1] <= min(256, p.y[1] // 2) and max(p.stride) == 1
    wins = "Intel" in cpu_tuning.processor() or (short and torch.backends.cpu.get_cpu_capability() != "AVX512")
    return "thnn" if torch.backends.mkl.is_available() and wins else None


def torchs_backend(p: Problem) -> str:
    """The backend that torch itself picks for every pass over the layer, on the present number of threads."""
    x, w = (torch.empty((), dtype=getattr(torch, p.dtype), device="cpu").expand(shape) for shape in (p.x, p.w))
    return "mkldnn" if aten.torchs_choice(p, x, w).name.startswith("Mkldnn") else "thnn"


def alternative(p: Problem, which: str, torchs: str) -> str | None:
    """The backend other than `torchs`, if it may run that pass over the layer faster, and as exactly."""
    if torchs == "thnn":
        return "mkldnn" if mkldnn.takes(p, backward=which != FORWARD) else None
    return "thnn" if _thnn_suits(p, which) else None


def _thnn_suits(p: Problem, which: str) -> bool:
    pixels = prod(p.x if p.transposed else p.y) // p.w[0]
    unfolded_bytes = pixels * prod(p.w[1:]) * p.groups * ITEM_BYTES[p.dtype]
    if unfolded_bytes > _MAX_UNFOLDED_BYTES:
        return False
    if which == WEIGHT_GRADIENT:  # one batched GEMM
        return True
    scatters = p.transposed != (which == INPUT_GRADIENT)  # and then rounds after each tap
    return p.groups <= _MAX_THNN_GROUPS and (p.dtype == "float32" or not scatters)


def packing_pays(call: Call) -> bool:
    """Whether to pack this call's weight.

    Packed weights work only on channels-last activations, and converting those may cost more than it saves.
    """
    p = call.problem
    return bool(torch.backends.mkldnn.enabled) and (p.layout == CHANNELS_LAST or prod(p.w) > prod(p.x) + prod(p.y))
