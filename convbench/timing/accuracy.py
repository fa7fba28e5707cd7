"""Is a result right? The bar is twice torch's own error against fp64, or a few ulps."""

from collections.abc import Sequence
from math import isqrt, prod

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import WrongResultError
from ..workloads.problem import Problem
from .inputs import Inputs
from .references import bind, with_backward

ULPS = 4
STEP_NAMES = ("result", "input gradient", "weight gradient", "bias gradient")
_TF32_ULP = 2.0**-10


def error(y: Tensor, exact: Tensor) -> float:
    """The largest difference, as a share of the largest exact value. NaN if `y` holds one."""
    return ((y.to(exact.dtype) - exact).abs().max() / exact.abs().max().clamp_min(1e-30)).item()


def ulp(y: Tensor) -> float:
    return _TF32_ULP if y.is_cuda and y.dtype == torch.float32 and _uses_tf32() else torch.finfo(y.dtype).eps


def other_kernel_ulps(p: Problem, backward: bool) -> int:
    """The bar in fp32 where MKLDNN may run in place of THNN, or THNN in place of MKLDNN.

    Both are torch's own, but one may add term by term, and then its error grows with the root of their number.
    """
    taps, pixels = prod(p.w[2:]), max(prod(p.x[2:]), prod(p.y[2:]))
    if backward:
        return max(64, isqrt(max(taps * max(p.w[:2]), p.x[0] * pixels)))
    return max(64, isqrt(taps * p.x[1] // p.groups))


def _uses_tf32() -> bool:
    conv = getattr(torch.backends.cudnn, "conv", None)  # `check --python` also meets versions before 2.9
    return bool(conv.fp32_precision == "tf32" if conv else torch.backends.cudnn.allow_tf32)


def agree(y: Tensor, torchs: Tensor) -> bool:
    """Whether two results are close, by a looser test than `verify` that needs no fp64 result.

    It allows for two fp32 sums in different orders, which differ by many ulps.
    """
    return error(y, torchs) <= max(2 * ULPS * ulp(y), 1e-4)


def require_close(y: Tensor, expected: Tensor) -> None:
    if not agree(y, expected):
        raise WrongResultError(f"the result is off by {error(y, expected):.3g} of the largest value")


def verify(problem: Problem, inputs: Inputs, y: Tensor, torchs: Tensor, ulps: int = ULPS) -> None:
    """Raise WrongResultError unless `y` is about as close to the fp64 result as `torchs` is."""
    if not _equal("result", y, torchs):  # on the CPU they are usually equal, and fp64 would take longer than the timing
        compare("result", y, torchs, bind(F, problem)(*in_float64(inputs)), ulps)


def verify_step(
    problem: Problem,
    inputs: Inputs,
    gradient: Tensor,
    ours: Sequence[Tensor],
    torchs: Sequence[Tensor],
    ulps: int = ULPS,
) -> None:
    """`verify` for what `with_backward` returns."""
    names = STEP_NAMES[: len(torchs)]
    if not all(list(map(_equal, names, ours, torchs))):
        exact = with_backward(bind(F, problem), gradient)(*in_float64(inputs))
        for four in zip(names, ours, torchs, exact, strict=True):
            compare(*four, ulps)


def compare(name: str, y: Tensor, torchs: Tensor, exact: Tensor, ulps: int = ULPS) -> None:
    ours, allowed = error(y, exact), max(2 * error(torchs, exact), ulps * ulp(y))
    if not ours <= allowed:
        raise WrongResultError(f"the {name}'s error against fp64 is {ours:.3g}, and at most {allowed:.3g} is allowed")


def in_float64(inputs: Inputs) -> Inputs:
    x, w, bias = inputs
    return Inputs(x.double(), w.double(), None if bias is None else bias.double())


def require_alike(name: str, y: Tensor, torchs: Tensor) -> None:
    if not isinstance(y, Tensor):
        raise WrongResultError(f"the {name} is a {type(y).__name__}, not a tensor")
    if (y.shape, y.dtype) != (torchs.shape, torchs.dtype):
        raise WrongResultError(f"the {name} is {y.dtype} {tuple(y.shape)}, not {torchs.dtype} {tuple(torchs.shape)}")


def _equal(name: str, y: Tensor, torchs: Tensor) -> bool:
    require_alike(name, y, torchs)
    return torch.equal(y, torchs)
