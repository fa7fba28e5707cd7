"""Every config that the rule or tuning can pick gives the right answer: on the GPU, or interpreted."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from convkit.backends.triton.candidates import HOPPER_TILES, candidates
from convkit.backends.triton.config import A100
from convkit.backends.triton.geometry import geometry
from convkit.backends.triton.plan import build
from convkit.backends.triton.runner import gpu_of, gpu_runner, interpreted_runner
from convkit.backends.triton.tiles import hopper_tile
from convkit.describe import describe
from convkit.measure.accuracy import verify
from convkit.measure.inputs import make_inputs
from convkit.measure.references import bind
from convkit.measure.workloads import parse_problem

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUTS = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
LAYERS = {
    "dense": {"x": [2, 40, 7, 6], "w": [24, 40, 3, 3], "padding": 1, "stride": [1, 2]},
    "pointwise": {"x": [2, 48, 4, 6], "w": [40, 48, 1, 1]},
    "few channels": {"x": [1, 3, 4, 6, 8], "w": [20, 3, 2, 3, 3], "padding": 1},
    "patches": {"x": [2, 3, 20, 30], "w": [24, 3, 10, 10], "stride": 10},
    "small groups": {"x": [1, 32, 30], "w": [16, 4, 3], "groups": 8, "padding": 2, "dilation": 2},
    "depthwise": {"x": [2, 2, 4, 16], "w": [4, 1, 2, 5], "groups": 2, "padding": 2},
    "long depthwise": {"x": [2, 2, 150], "w": [2, 1, 29], "groups": 2, "padding": 9, "stride": 2, "dilation": 3},
}


def check(layer, layout, configs, dtype="float16"):
    problem = parse_problem(layer | {"dtype": dtype, "bias": True, "layout": layout})
    inputs = make_inputs(problem, DEVICE)
    call, _ = describe(problem.rank, *inputs, problem.stride, problem.padding, problem.dilation, problem.groups)
    gpu, runner = (gpu_of(call.device), gpu_runner) if DEVICE == "cuda" else (A100, interpreted_runner)
    torchs = bind(F, problem)(*inputs)
    poisoned = inputs.x.clone()
    poisoned[(-1, -1, *(size // 2 for size in problem.x[2:]))] = torch.inf
    finite = bind(F, problem)(poisoned.double().cpu(), inputs.w.double().cpu(), None).isfinite()
    g = geometry(call)
    for config in configs(g, gpu):
        run = runner(call, build(g, config, gpu))
        y = run(*inputs)
        verify(problem, inputs, y, torchs)
        y.fill_(torch.nan)
        assert torch.equal(run(poisoned, *inputs[1:]).isfinite().cpu(), finite), config


@pytest.mark.filterwarnings("ignore:invalid value")
@LAYOUTS
@pytest.mark.parametrize("name", LAYERS)
def test_every_candidate(name, layout):
    check(LAYERS[name], layout, candidates)


@pytest.mark.gpu
@LAYOUTS
@pytest.mark.parametrize("tile", HOPPER_TILES, ids=str)
@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        ({"x": [9, 72, 45, 64], "w": [328, 72, 3, 3], "padding": 1, "stride": [1, 2]}, "float16"),
        ({"x": [3, 64, 5, 11, 9], "w": [74, 32, 3, 2, 3], "padding": 7, "dilation": 3, "groups": 2}, "float32"),
    ],
)
def test_every_hopper_tile_whole_and_split(layer, dtype, tile, layout):
    if not gpu_of(torch.device("cuda", 0)).is_hopper:
        pytest.skip("needs a Hopper GPU")

    def configs(g, gpu):
        return [replace(hopper_tile(g, gpu, *tile), splits=splits) for splits in ([1] if tile[2] else [1, 3])]

    check(layer, layout, configs, dtype)
