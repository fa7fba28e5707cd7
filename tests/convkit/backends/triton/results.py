"""What a kernel's result is held to."""

import torch

from convbench.timing.accuracy import error
from tests.convkit.backends.triton.device import DEVICE

REPEATS = 5 if DEVICE == "cuda" else 0
TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-3}  # an ulp of the largest value; fp32 is TF32


def assert_right(run, exact, dtype):
    """A race shows as a result that moves. Each result gets the memory of the last, so that a gap shows too."""
    first = run()
    assert max(map(error, first, exact)) < TOLERANCE[dtype]
    for _ in range(REPEATS):
        again = run()
        assert all(map(torch.equal, first, again))
        for tensor in again:
            tensor.fill_(torch.nan)
        del again, tensor


def poisoned(x):
    """With an inf in its very last pixel, next to the padding and to the overhang of a tile."""
    x = x.clone()
    x[(-1,) * x.dim()] = torch.inf
    return x


def reached(layer_of, x):
    """Where a linear function of `x` is not finite, found without arithmetic on infinities."""
    return layer_of((~x.isfinite()).double()) > 0.5
