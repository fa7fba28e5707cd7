"""The untuned choice, planned for real GPUs without one."""

import random

import pytest
import torch

pytest.importorskip("triton")

from convkit.backends.call import Call
from convkit.backends.triton.config import A100, H100
from convkit.backends.triton.runtime.compiler import variant
from convkit.backends.triton.select import untuned_plan
from tests.places import parse_problem

GPUS = pytest.mark.parametrize("gpu", [H100, A100], ids=["h100", "a100"])


def plan(gpu, layout, **layer):
    problem = parse_problem(layer | {"dtype": "float16", "bias": True, "layout": layout})
    return problem, untuned_plan(Call(problem, torch.device("cpu"), layout, layout), gpu)


@GPUS
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "groups"),
    [
        (512, 1280, 3, 1),
        (80, 384, 3, 1),
        (64, 64, 7, 1),
        (256, 512, 1, 1),
        (1, 512, 10, 1),
        (64, 64, 31, 64),
        (128, 128, 3, 32),
    ],
)
def test_200_sizes_of_a_layer_compile_at_most_8_kernels(gpu, layout, channels, filters, kernel, groups):
    r = random.Random(0)
    kernels = set()
    for _ in range(200):
        x = [r.choice([1, 2, 7, 32]), channels, kernel + int(2 ** r.uniform(1, 15))]
        _, planned = plan(gpu, layout, x=x, w=[filters, channels // groups, kernel], groups=groups)
        kernels.update(variant(launch, gpu) for launch in planned.launches)
    assert 1 <= len(kernels) <= 8


@GPUS
@pytest.mark.parametrize(
    "layer",
    [
        {"x": [64, 1, 1024, 1024], "w": [8, 1, 32, 32], "stride": 32},  # padding the channels would quadruple x
        {"x": [16, 9, 2048, 2048], "w": [1, 9, 3, 3], "stride": 4},
        {"x": [1, 4096, 4, 4], "w": [4096, 4096, 3, 3]},
    ],
)
def test_scratch_memory_is_bounded(gpu, layer):
    problem, planned = plan(gpu, "contiguous", **layer)
    assert planned.launches
    assert planned.scratch_bytes <= problem.bytes + 64e6


@pytest.mark.parametrize(("batch", "wide"), [(2, False), (512, True)])
def test_a_batch_that_is_merged_into_one_sample_gets_wide_offsets(batch, wide):
    _, planned = plan(A100, "channels_last", x=[batch, 32, 512, 512], w=[32, 32, 1, 1])
    [launch] = planned.launches
    assert (launch.args["batch"], launch.args["L"].wide) == (1, wide)
