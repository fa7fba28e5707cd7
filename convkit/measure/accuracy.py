"""Is a result right? The bar is twice torch's own error against fp64, or a few ulps."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..problem import Problem
from .inputs import Inputs
from .references import bind

ULPS = 4
_TF32_ULP = 2.0**-10


class WrongResultError(Exception):
    """A result is further from the exact one than rounding explains."""


def error(y: Tensor, exact: Tensor) -> float:
    """The largest difference, as a share of the largest exact value. NaN if `y` holds one."""
    return ((y.to(exact.dtype) - exact).abs().max() / exact.abs().max().clamp_min(1e-30)).item()


def ulp(y: Tensor) -> float:
    tf32 = y.is_cuda and y.dtype == torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return _TF32_ULP if tf32 else torch.finfo(y.dtype).eps


def verify(problem: Problem, inputs: Inputs, y: Tensor, torchs: Tensor) -> None:
    """Raise WrongResultError unless `y` is about as close to the fp64 result as `torchs` is."""
    if (y.shape, y.dtype) != (torchs.shape, torchs.dtype):
        raise WrongResultError(f"the result is {y.dtype} {tuple(y.shape)}, not {torchs.dtype} {problem.y}")
    if torch.equal(y, torchs):  # the usual case on the CPU, where fp64 would cost more than the timing
        return
    x, w, bias = inputs
    exact = bind(F, problem)(x.double(), w.double(), None if bias is None else bias.double())
    ours, allowed = error(y, exact), max(2 * error(torchs, exact), ULPS * ulp(y))
    if not ours <= allowed:
        raise WrongResultError(f"the error against fp64 is {ours:.3g}, and at most {allowed:.3g} is allowed")
