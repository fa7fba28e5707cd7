"""Where plans run: on the GPU if there is one, and otherwise interpreted and simulated as a small H100."""

from dataclasses import replace

import pytest
import torch

from convbench.timing.inputs import make_inputs
from convkit.backends.triton.config import H100
from convkit.backends.triton.runtime.runner import gpu_of, gpu_runner, interpreted_runner
from convkit.describe import call_of
from tests.convkit.backends.triton.slot_simulator import execute
from tests.convkit.places import parse_problem

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GPU = gpu_of(torch.device("cuda", 0)) if DEVICE == "cuda" else replace(H100, multiprocessors=4)


def needs_hopper():
    if not GPU.is_hopper:
        pytest.skip("needs a Hopper GPU")


def prepare(layer, layout, dtype="float16"):
    problem = parse_problem({"dtype": dtype, "bias": True, "layout": layout} | layer)
    inputs = make_inputs(problem, DEVICE)
    return problem, inputs, call_of(problem, *inputs)


def runner(call, plan):
    return gpu_runner(call, plan) if DEVICE == "cuda" else interpreted_runner(call, plan, execute)
