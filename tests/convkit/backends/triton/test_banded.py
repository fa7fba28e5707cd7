"""The banded kernels on seeded random layers, against fp64: on the GPU, or simulated."""

import random
from dataclasses import replace

import pytest

pytest.importorskip("triton")

from convbench.timing.inputs import make_inputs
from convkit.backends.triton.families import Banded, BandedGradient
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from convkit.describe import call_of
from convkit.problem import Problem
from tests.convkit.backends.triton.device import DEVICE, GPU, needs_hopper, runner
from tests.convkit.backends.triton.results import check_convolution, check_weight_gradient

ON_GPU = DEVICE == "cuda"
SEEDS = pytest.mark.parametrize("seed", range(24 if ON_GPU else 6))

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def random_problem(r):
    needs_hopper()
    channels, kernel = r.choice([8, 40, 96][: 3 if ON_GPU else 2]), (r.choice([2, 5, 7, 7]), r.choice([1, 4, 7, 9]))
    padding = tuple(r.randrange(side) for side in kernel)
    size = (max(2, k - 2 * p) + r.randint(0, 50 if ON_GPU else 12) for k, p in zip(kernel, padding, strict=True))
    shapes = (r.randint(2, 11), channels, *size), (channels, 1, *kernel)
    dtype = r.choice(["float16", "bfloat16"]) if ON_GPU else "float16"
    return Problem(*shapes, (1, 1), padding, (1, 1), channels, dtype, r.random() < 0.6, "channels_last")


def planned(call, config):
    assert config.takes(geometry(call), GPU)
    return runner(call, build(geometry(call), config, GPU))


@SEEDS
@pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])
def test_convolutions(transposed, seed):
    problem = random_problem(r := random.Random(seed))
    problem = replace(problem.adjoint, bias=problem.bias) if transposed else problem
    inputs = make_inputs(problem, DEVICE)
    check_convolution(problem, inputs, planned(call_of(problem, *inputs), Banded(r.choice([2, 5, 100]))))


@SEEDS
def test_weight_gradients(seed):
    problem = random_problem(r := random.Random(seed))
    inputs = make_inputs(problem, DEVICE)
    call = call_of(problem, *inputs).for_weight_gradient(problem.bias)
    check_weight_gradient(problem, inputs, planned(call, BandedGradient(r.choice([2, 5, 100]), r.choice([1, 3]))))
