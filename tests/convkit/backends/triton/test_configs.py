"""Every config that the rule or tuning can pick gives the right answer: on the GPU, or interpreted."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from convbench.timing.accuracy import compare, in_float64, verify
from convbench.timing.inputs import make_gradient, make_inputs
from convbench.timing.references import bind, with_backward
from convkit.backends.call import in_layout
from convkit.backends.triton.config import A100
from convkit.backends.triton.families import hopper
from convkit.backends.triton.heuristics import rule
from convkit.backends.triton.heuristics.candidates import candidates
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.runtime.runner import gpu_of, gpu_runner, interpreted_runner
from convkit.describe import call_of
from tests.convkit.places import parse_problem

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUTS = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
LAYERS = {
    "dense": {"x": [2, 40, 7, 6], "w": [24, 40, 3, 3], "padding": 1, "stride": [1, 2]},
    "pointwise": {"x": [2, 48, 4, 6], "w": [40, 48, 1, 1]},
    "few channels": {"x": [1, 3, 4, 6, 8], "w": [20, 3, 2, 3, 3], "padding": 1},
    "patches": {"x": [2, 3, 20, 30], "w": [24, 3, 10, 10], "stride": 10},
    "small groups": {"x": [1, 32, 30], "w": [16, 4, 3], "groups": 8, "padding": 2, "dilation": 2},
    "unrolled groups": {"x": [1, 6, 9, 10], "w": [8, 3, 8, 8], "groups": 2},
    "depthwise": {"x": [2, 2, 4, 16], "w": [4, 1, 2, 5], "groups": 2, "padding": 2},
    "wide depthwise": {"x": [2, 12, 3, 17], "w": [12, 1, 3, 4], "groups": 12, "padding": 1, "stride": [1, 2]},
    "long depthwise": {"x": [2, 2, 150], "w": [2, 1, 29], "groups": 2, "padding": 9, "stride": 2, "dilation": 3},
}
TRANSPOSED = {
    "dense": {"x": [2, 40, 4, 3], "w": [40, 24, 3, 2], "padding": [1, 0], "stride": [2, 3], "output_padding": 1},
    "dilated": {"x": [1, 32, 8, 8], "w": [32, 40, 3, 3], "padding": 4, "dilation": 4},
    "stride and dilation": {"x": [2, 24, 9], "w": [24, 20, 5], "padding": 3, "stride": 4, "dilation": 6},
    "pointwise": {"x": [2, 48, 4, 6], "w": [48, 40, 1, 1]},
    "few filters": {"x": [2, 24, 2, 3, 4], "w": [24, 3, 2, 3, 3], "padding": 1, "stride": [2, 1, 2]},
    "long stride": {"x": [2, 18, 12], "w": [18, 2, 20], "stride": 8, "padding": 3},
    "few channels": {"x": [1, 3, 5, 6], "w": [3, 20, 3, 3], "stride": [1, 2]},
    "small groups": {"x": [1, 32, 20], "w": [32, 2, 3], "groups": 8, "padding": 1, "stride": 2},
    "depthwise": {"x": [2, 4, 4, 7], "w": [4, 2, 2, 5], "groups": 4, "padding": 1, "stride": [3, 2]},
    "reversed": {"x": [2, 4, 4, 16], "w": [4, 1, 3, 5], "groups": 4, "padding": [1, 3]},
    "overhanging": {
        "x": [2, 4, 3, 8],
        "w": [4, 1, 2, 5],
        "groups": 4,
        "dilation": [2, 1],
        "output_padding": [1, 0],
    },
}


def worth_running(configs):
    """All on a GPU. The interpreter is slow, and tiles of other sizes show it nothing new."""
    if DEVICE == "cuda":
        return dict.fromkeys(configs)

    def kind(c):
        counts = ("merge", "splits", "stages", "unrolled_rows")
        return c.name, getattr(c, "pack", None), *(getattr(c, name, 1) > 1 for name in counts)

    return {kind(c): c for c in reversed(configs)}.values()


def every_choice(g, gpu):
    return [*candidates(g, gpu), *rule.menu(g, gpu)]


def check(layer, layout, configs, dtype="float16"):
    problem = parse_problem(layer | {"dtype": dtype, "bias": True, "layout": layout})
    inputs = make_inputs(problem, DEVICE)
    call = call_of(problem, *inputs)
    gpu, runner = (gpu_of(call.device), gpu_runner) if DEVICE == "cuda" else (A100, interpreted_runner)
    torchs = bind(F, problem)(*inputs)
    poisoned = inputs.x.clone()
    poisoned[(-1, -1, *(size // 2 for size in problem.x[2:]))] = torch.inf
    finite = bind(F, problem)(poisoned.double().cpu(), inputs.w.double().cpu(), None).isfinite()
    g = geometry(call)
    for config in worth_running(configs(g, gpu)):
        run = runner(call, build(g, config, gpu))
        y = run(*inputs)
        verify(problem, inputs, y, torchs)
        y.fill_(torch.nan)
        assert torch.equal(run(poisoned, *inputs[1:]).isfinite().cpu(), finite), config


@pytest.mark.filterwarnings("ignore:invalid value")
@LAYOUTS
@pytest.mark.parametrize("name", LAYERS)
def test_every_candidate(name, layout):
    check(LAYERS[name], layout, every_choice)


@pytest.mark.filterwarnings("ignore:invalid value")
@LAYOUTS
@pytest.mark.parametrize("name", TRANSPOSED)
@pytest.mark.slow
def test_every_transposed_candidate(name, layout):
    check(TRANSPOSED[name] | {"transposed": True}, layout, every_choice)


@LAYOUTS
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.slow
def test_every_candidate_for_the_weight_gradient(name, layout):
    problem = parse_problem(LAYERS[name] | {"dtype": "float16", "bias": True, "layout": layout})
    inputs, dy = make_inputs(problem, DEVICE), make_gradient(problem, DEVICE)
    call = call_of(problem, *inputs).for_weight_gradient(bias=True)
    gpu, runner = (gpu_of(call.device), gpu_runner) if DEVICE == "cuda" else (A100, interpreted_runner)
    step = with_backward(bind(F, problem), dy)
    torchs, exact = step(*inputs), step(*in_float64(inputs))
    g = geometry(call)
    configs = every_choice(g, gpu)
    for config in worth_running([*configs, replace(configs[0], splits=3), replace(configs[0], splits=1)]):
        db = torch.full_like(inputs.bias, torch.nan)
        dw = runner(call, build(g, config, gpu))(inputs.x, in_layout(dy, call.problem.layout), db)
        compare(f"{config} weight", dw, torchs[2], exact[2])
        compare(f"{config} bias", db, torchs[3], exact[3])


@pytest.mark.gpu
@LAYOUTS
@pytest.mark.parametrize("tile", hopper.TILES, ids=str)
@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        ({"x": [9, 72, 45, 64], "w": [328, 72, 3, 3], "padding": 1, "stride": [1, 2]}, "float16"),
        ({"x": [3, 64, 5, 11, 9], "w": [74, 32, 3, 2, 3], "padding": 7, "dilation": 3, "groups": 2}, "float32"),
        ({"x": [9, 72, 25, 32], "w": [72, 328, 3, 3], "padding": 1, "stride": [2, 1], "transposed": True}, "float16"),
        ({"x": [3, 72, 3, 30, 16], "w": [80, 72, 3, 3, 1], "padding": [3, 1, 0], "stride": [2, 1, 1]}, "float16"),
        ({"x": [3, 72, 2, 30, 16], "w": [72, 80, 5, 1, 3], "stride": [2, 1, 1], "transposed": True}, "float16"),
    ],
)
def test_every_hopper_tile_whole_and_split(layer, dtype, tile, layout):
    if not gpu_of(torch.device("cuda", 0)).is_hopper:
        pytest.skip("needs a Hopper GPU")

    def configs(g, gpu):
        return [replace(hopper.Hopper.tile(g, gpu, *tile), splits=splits) for splits in ([1] if tile[2] else [1, 3])]

    check(layer, layout, configs, dtype)
