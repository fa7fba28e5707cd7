"""MKLDNN or THNN: by stored measurement where there is one, and otherwise by rule."""

import os
from dataclasses import replace
from math import prod

import torch

from ..problem import CHANNELS_LAST, CONTIGUOUS, Problem
from ..tuning import cache
from ..tuning import cpu as cpu_tuning
from . import mkldnn, torch_faults
from .call import Call

_MIN_FLOPS = 1e7  # a smaller call is mostly overhead, of which torch's own path has least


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


def packing_pays(call: Call) -> bool:
    """Whether to pack this call's weight.

    Packed weights work only on channels-last activations, and converting those may cost more than it saves.
    """
    p = call.problem
    return bool(torch.backends.mkldnn.enabled) and (p.layout == CHANNELS_LAST or prod(p.w) > prod(p.x) + prod(p.y))
