"""The rolling kernels on seeded random depthwise and grouped layers, against fp64: on the GPU, or interpreted."""

import random
from dataclasses import replace

import pytest

pytest.importorskip("triton")

from convbench.timing.inputs import make_inputs
from convkit.backends.call import in_layout
from convkit.backends.triton.families import Grouped, GroupedGradient, Rolling, RollingGradient
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from convkit.describe import call_of
from convkit.problem import Problem
from tests.convkit.backends.triton.device import DEVICE, GPU, runner
from tests.convkit.backends.triton.results import TOLERANCE, check_convolution, check_weight_gradient

ON_GPU = DEVICE == "cuda"
LAYOUTS = ("channels_last", "contiguous")
# Groups, and the channels and filters in each.
DEPTHWISE = [(6, 1, 1), (72, 1, 1), (5, 1, 1), (3, 1, 2)] if ON_GPU else [(6, 1, 1), (3, 1, 2), (5, 1, 1)]
GROUPED = [(8, 4, 4), (3, 24, 24), (6, 2, 4), (5, 16, 32), (32, 8, 8)][: 5 if ON_GPU else 3]
QUICK, ALL = 6, 64 if ON_GPU else 24
SEEDS = pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK and not ON_GPU)) for seed in range(ALL)]
)

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def random_problem(r, seed):
    rank, kinds = r.choice([1, 2, 2, 2, 3]), GROUPED if seed % 3 == 2 else DEPTHWISE
    groups, channels, filters = r.choice(kinds)
    sides = (1, 2, 3, 3, 5, 7) if ON_GPU and rank < 3 and channels == 1 else (1, 2, 3)
    kernel = (*(r.choice(sides) for _ in range(rank - 1)), r.choice(sides[1:]))
    stride, dilation = (tuple(r.choice(choices) for _ in kernel) for choices in ((1, 1, 2, 3), (1, 1, 1, 2)))
    spans = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    padding = tuple(r.randint(0, span) for span in spans)
    extent = (300, 40, 9)[rank - 1] if ON_GPU else (20, 5, 2)[rank - 1]
    *size, width = (max(1, span + 1 - 2 * p) + r.randint(0, extent) for span, p in zip(spans, padding, strict=True))
    width += -width % r.choice([1, 2, 8])  # which a contiguous layer loads as vectors
    x, w = (r.randint(2, 5 if ON_GPU else 2), groups * channels, *size, width), (groups * filters, channels, *kernel)
    dtype = r.choice(list(TOLERANCE)) if ON_GPU else "float16"  # the interpreter is wrong in bfloat16
    return Problem(x, w, stride, padding, dilation, groups, dtype, r.random() < 0.6, LAYOUTS[seed % 2])


def draw(seed, families, transposed=False):
    """A problem with its arguments, and a runner of it on any tile, in pieces of any height."""
    r = random.Random(seed)
    while True:
        problem = random_problem(r, seed)
        problem = replace(problem.adjoint, bias=problem.bias) if transposed else problem
        inputs = make_inputs(problem, DEVICE)
        if problem.layout == "channels_last":  # a channels-last weight would make any result so
            inputs = inputs._replace(w=in_layout(inputs.w, r.choice(LAYOUTS)))
        call = call_of(problem, *inputs)
        call = call.for_weight_gradient(problem.bias) if families[0].weight_gradient else call
        if menu := [tile for family in families for tile in family.menu(geometry(call))]:
            config = replace(r.choice(menu), height=r.choice([2, 3, 100]))
            if config.weight_gradient:
                config = replace(config, splits=r.choice([1, 2, 7] if ON_GPU else [1, 2]))
                if problem.w[-2] > 2 and problem.rank > 1 and r.random() < 0.5:
                    config = replace(config, planes=1, lines=min(config.lines, r.randint(1, 2)))
            return call.problem, inputs, runner(call, build(geometry(call), config, GPU))


@SEEDS
@pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])
def test_convolutions(transposed, seed):
    check_convolution(*draw(seed, (Rolling, Grouped), transposed))


@SEEDS
def test_weight_gradients(seed):
    check_weight_gradient(*draw(seed, (RollingGradient, GroupedGradient)))
