"""What a kernel's result is held to."""

import torch
import torch.nn.functional as F

from convbench.timing.accuracy import error, in_float64
from convbench.timing.inputs import make_gradient
from convbench.timing.references import bind, with_backward
from convkit.backends.call import in_layout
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


def check_convolution(problem, inputs, run):
    """It is right, and an inf reaches only the outputs that read it."""
    conv = bind(F, problem)
    assert_right(lambda: [run(*inputs)], [conv(*in_float64(inputs))], problem.dtype)
    x, ones = poisoned(inputs.x), torch.ones_like(inputs.w, dtype=torch.float64)
    y, infinite = run(x, *inputs[1:]), reached(lambda x: conv(x, ones, None), x)
    assert torch.equal(~y.isfinite(), infinite)
    assert error(y[~infinite], conv(*in_float64(inputs))[~infinite]) < TOLERANCE[problem.dtype]


def check_weight_gradient(problem, inputs, run):
    """It is right with its bias's, and an inf reaches only the taps that read it."""
    dy = in_layout(make_gradient(problem, DEVICE), problem.layout)
    exact = with_backward(bind(F, problem), dy)(*in_float64(inputs))[2:]

    def gradients(x=inputs.x):
        db = torch.full_like(inputs.bias, torch.nan) if problem.bias else None
        dw = run(x, dy, db)
        return [dw, db] if problem.bias else [dw]

    assert_right(gradients, exact, problem.dtype)
    x, ones = poisoned(inputs.x), with_backward(bind(F, problem), torch.ones_like(dy))
    dw, infinite = gradients(x)[0], reached(lambda x: ones(x, *in_float64(inputs)[1:])[2], x)
    assert torch.equal(~dw.isfinite(), infinite)
    assert error(dw[~infinite], exact[0][~infinite]) < TOLERANCE[problem.dtype]
