"""Chooses who runs a `Call`: the named backend, or the one that `auto` expects to be fastest."""

import warnings
from functools import cache

from .backends import BACKENDS, aten, triton
from .backends.call import Call, Runner, UnsupportedError
from .backends.triton import ahead


def check_name(backend: str) -> None:
    if backend != "auto" and backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}: choose from auto, {', '.join(BACKENDS)}")


def refusal(backend: str, reason: object) -> UnsupportedError:
    return UnsupportedError(f"the {backend} backend cannot run this call: {reason}")


def runner(backend: str, call: Call) -> Runner | None:
    """Returns the call's runner, or None if `auto` leaves the call to torch.

    A named backend that cannot run the call raises `UnsupportedError`. Only GPU calls come here with "auto": on a CPU,
    `cpu_choice` has already named a backend for each pass.
    """
    return _fastest(call) if backend == "auto" else _named(backend, call)


def _fastest(call: Call) -> Runner | None:
    if not call.problem.x[0] or call.traced:
        return None
    try:
        if triton.missing(call.device):
            return None
        return _after_warm_up(call) if ahead.request(call) else triton.prepare(call, only_if_faster=True)
    except UnsupportedError:
        return None
    except Exception as error:  # such as a Triton release that cannot compile a kernel: torch can still run the call
        warnings.warn(f"convkit leaves {call.problem} to torch, after {error!r}", RuntimeWarning, stacklevel=2)
        return None


def _after_warm_up(call: Call) -> Runner:
    """Returns a runner that uses torch while `warm_up` is compiling kernels, and the fastest choice after that."""
    torchs = aten.runner(aten.torchs_weight_gradient if call.weight_gradient else aten.torchs_convolution, call)
    ours = cache(lambda: _fastest(call) or torchs)
    return lambda x, w, bias: (torchs if ahead.is_compiling_ahead() else ours())(x, w, bias)


def _named(backend: str, call: Call) -> Runner:
    if reason := BACKENDS[backend].missing(call.device):
        raise refusal(backend, reason)
    if not call.problem.x[0]:  # an empty batch leaves nothing to compute
        return lambda x, w, bias: x.new_empty(call.problem.y)
    try:
        return BACKENDS[backend].prepare(call)
    except UnsupportedError as error:
        raise refusal(backend, error) from None
