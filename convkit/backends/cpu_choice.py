"""How `auto` chooses between torch, MKLDNN and THNN for each pass on a CPU.

It first avoids torch's known faults, then follows stored tuning, and otherwise asks the fitted model. torch itself runs
one of the two backends, so the question is always whether the other one is faster.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch

from ..calibration import cpu as calibration
from ..calibration import store
from ..calibration.cpu import FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, Model
from ..problem import CHANNELS_LAST, ITEM_BYTES, Problem
from ..torch_internals import cpu_rounds_fp32
from ..tuning import cache
from ..tuning import cpu as cpu_tuning
from . import aten, mkldnn, torch_faults
from .call import Call

# How many times faster than torch a backend must be expected to be: on hardware that was timed, on similar hardware,
# and on other hardware.
MARGIN, _NEAR_MARGIN, _FAR_MARGIN = 1.1, 1.2, 1.4
# The expected saving that pays for an autograd function in Python. A Zen 5 breaks even at half of it, and the other
# calibrated CPUs take twice as long for a small call.
TRAINING_SECONDS = 80e-6

_MAX_UNFOLDED_BYTES = 2**26  # THNN copies the input once for each tap
_MAX_THNN_GROUPS = 32  # it runs them one by one


class Choice(NamedTuple):
    backends: dict[str, str]  # for each pass that is not left to torch
    why: str


class Advisers(NamedTuple):
    """The models that must all expect a backend to win by `margin`."""

    models: list[Model]
    margin: float
    name: str


def choose(call: Call, passes: Sequence[str] = (FORWARD,)) -> Choice:
    """Returns the backend that `auto` picks for each of these passes, and why."""
    p = call.problem
    if not p.x[0] or call.traced:
        return Choice({}, "the batch is empty" if not p.x[0] else "the call is traced")
    if not _torch_may_use_mkldnn(call):
        return Choice({}, "MKLDNN is off")
    if safe := {which: name for which in passes if (name := backend_avoiding_faults(call, backward=which != FORWARD))}:
        return Choice(safe, torch_faults.faults_of(p, backward=list(safe) != [FORWARD])[0].reason)
    if cpu_rounds_fp32():
        return Choice({}, "torch is set to round fp32, which each backend does differently")
    if list(passes) == [FORWARD] and (tuned := cpu_tuning.load(call)):
        return Choice({} if tuned.winner == "torch" else {FORWARD: tuned.winner}, "stored tuning found that fastest")
    threads = torch.get_num_threads()
    advisers = _advisers(p, threads, shipped_only=cache.is_ignored(call))
    return by_model(advisers, p, threads, torchs_backend(p), passes)


def by_model(advisers: Advisers, p: Problem, threads: int, torchs: str, passes: Sequence[str]) -> Choice:
    """Chooses by the fitted models, for a layer on which torch itself would pick the backend `torchs`."""
    other, is_training = other_backend(torchs), list(passes) != [FORWARD]
    if not (suited := [which for which in passes if suits(other, p, which)]):
        return Choice({}, f"torch picks {torchs}, and {other} does not suit the layer")
    shares, savings = {}, {}
    for which in suited:
        expected = list(filter(None, (model.expect(p, threads, which, other) for model in advisers.models)))
        if expected and len(expected) == len(advisers.models):
            shares[which] = max(share for _, share in expected)
            savings[which] = min(seconds * (1 - share * advisers.margin) for seconds, share in expected)
    if not shares:
        return Choice({}, f"torch picks {torchs}, and no calibration covers this call")

    speeds = [_speed(share) + (f" ({which})" if is_training else "") for which, share in shares.items()]
    why = f"torch picks {torchs}, and {other} is {', '.join(speeds)} as fast by {advisers.name}"
    taken = {which: other for which, saving in savings.items() if saving > 0}
    if sum(savings[which] for which in taken) > (TRAINING_SECONDS if is_training else cpu_tuning.CALL_SECONDS):
        return Choice(taken, why)
    return Choice({}, f"{why}, which gains too little" if min(shares.values()) < 1 else why)


def _speed(share: float) -> str:
    return f"{1 / share:.2f}×" if share < 2 else "under 0.5×"  # the fit does not tell slower ones apart


def _advisers(p: Problem, threads: int, shipped_only: bool) -> Advisers:
    own = store.find("cpu", calibration.hardware(), Model.parse, shipped_only=shipped_only)
    name = f"the calibration for {calibration.hardware()}"
    was_timed = own is not None and calibration.processor() in own.processors
    if p.dtype != "float32" and not was_timed:  # the kind of CPU does not tell which half-precision instructions it has
        return Advisers([], MARGIN, name)
    if own and threads <= own.threads:
        return Advisers([own], MARGIN if was_timed else _NEAR_MARGIN, name)

    others = store.shipped("cpu", Model.parse) if torch.backends.mkl.is_available() else []  # THNN's speed is MKL's
    if not own:
        return Advisers(others, _FAR_MARGIN, "the most cautious calibration of other CPUs")
    others = [model for model in others if model.threads > own.threads]
    margin = _NEAR_MARGIN if any(threads <= model.threads for model in others) else _FAR_MARGIN
    return Advisers([own, *others], margin, "the most cautious calibration for so many threads")


def backend_avoiding_faults(call: Call, *, backward: bool) -> str | None:
    """Returns a backend that gets the layer right if torch would not, and otherwise None.

    Without `backward`, only the forward pass counts.
    """
    if not _torch_may_use_mkldnn(call) or not torch_faults.faults_of(call.problem, backward=backward):
        return None
    return "mkldnn" if mkldnn.takes(call.problem, backward=backward) else "thnn"


def _torch_may_use_mkldnn(call: Call) -> bool:
    return not mkldnn.missing(call.device) and bool(torch.backends.mkldnn.enabled)


def torchs_backend(p: Problem) -> str:
    """The backend that torch itself picks for every pass over the layer, on the present number of threads."""
    x, w = (torch.empty((), dtype=getattr(torch, p.dtype), device="cpu").expand(shape) for shape in (p.x, p.w))
    return "mkldnn" if aten.torchs_choice(p, x, w).name.startswith("Mkldnn") else "thnn"


def other_backend(backend: str) -> str:
    return "thnn" if backend == "mkldnn" else "mkldnn"


def suits(backend: str, p: Problem, which: str) -> bool:
    """Whether the backend may be the faster one for that pass over the layer, and is as exact as the other."""
    if backend == "mkldnn":
        return mkldnn.takes(p, backward=which != FORWARD)
    pixels = prod(p.x if p.transposed else p.y) // p.w[0]
    if pixels * prod(p.w[1:]) * p.groups * ITEM_BYTES[p.dtype] > _MAX_UNFOLDED_BYTES:
        return False
    if which == WEIGHT_GRADIENT:  # one batched GEMM
        return True
    scatters = p.transposed != (which == INPUT_GRADIENT)  # a kernel that scatters rounds after each tap
    return p.groups <= _MAX_THNN_GROUPS and (p.dtype == "float32" or not scatters)


def packing_pays(call: Call) -> bool:
    """Whether to pack this call's weight.

    Packed weights work only on channels-last activations, and converting those may cost more than it saves.
    """
    p = call.problem
    return bool(torch.backends.mkldnn.enabled) and (p.layout == CHANNELS_LAST or prod(p.w) > prod(p.x) + prod(p.y))
