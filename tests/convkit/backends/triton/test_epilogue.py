"""Residuals, activations and statistics, in every forward family: on the GPU, or interpreted and simulated."""

from dataclasses import asdict, replace

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from convbench.timing.accuracy import error
from convbench.timing.inputs import make_gradient
from convbench.timing.references import bind
from convkit.backends import triton
from convkit.backends.triton.config import ACTIVATIONS, PLAIN, Epilogue
from convkit.backends.triton.families import Depthwise, Gemm, Grouped, Halo, Hopper, Overlap, Rolling, Strips, Toeplitz
from convkit.backends.triton.planning import builder
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.planning.statistics import rereads_result
from convkit.backends.triton.runtime.runner import fused_runner
from convkit.problem import UnevenProblem
from tests.convkit.backends.triton.device import DEVICE, GPU, execute, needs_hopper, prepare

TORCHS = {"gelu_tanh": lambda y: F.gelu(y, approximate="tanh"), None: lambda y: y}
DENSE = {"x": [2, 24, 19, 16], "w": [24, 24, 3, 3], "padding": 1}
DEPTHWISE = {"x": [2, 4, 5, 16], "w": [4, 1, 3, 5], "groups": 4, "padding": 1}
GROUPED = {"x": [2, 16, 4, 6], "w": [16, 4, 3, 3], "groups": 4, "padding": 1}
TRANSPOSED = {"x": [2, 16, 9, 16], "w": [16, 8, 3, 3], "stride": 2, "transposed": True}
BOTH = ["contiguous", "channels_last"]
FAMILIES = {
    "gemm": (DENSE, BOTH, lambda g: Gemm.tile(g, GPU, 128, 32)),
    "split gemm": (
        DENSE | {"x": [2, 24, 5, 6]},
        BOTH[1:],
        lambda g: replace(Gemm.tile(g, GPU, 64, 32), splits=2),
    ),
    "pointwise": ({"x": [3, 16, 5, 8], "w": [12, 16, 1, 1]}, BOTH[1:], lambda g: Gemm.tile(g, GPU, 64, 16)),
    "depthwise": (DEPTHWISE, BOTH[:1], lambda g: Depthwise.tile(g, 128, 4)),
    "strips": (DEPTHWISE, BOTH[1:], lambda g: Strips.tile(g, 32, 16, 7)),
    "toeplitz": (DEPTHWISE, BOTH[:1], lambda g: Toeplitz.tile(g, 64, 16)),
    "rolling": (DEPTHWISE, BOTH, lambda g: Rolling.best(g, GPU)),
    "grouped": (GROUPED, BOTH[1:], lambda g: Grouped.best(g, GPU)),
    "overlap": (TRANSPOSED | {"x": [2, 16, 3, 4]}, BOTH[1:], lambda g: Overlap.tile(g, GPU, 64, 64)),
    "halo": (DENSE, BOTH, lambda g: Halo(256, 32, 32)),
    "wide halo": (DENSE | {"w": [104, 24, 3, 3]}, BOTH[1:], lambda g: Halo(128, 96, 32)),
    "swapped halo": (DENSE, BOTH, lambda g: Halo(224, 64, 32, swap=True)),
    "hopper": (DENSE, BOTH, lambda g: Hopper.tile(g, GPU, 64, 32)),
    "wide hopper": (DENSE | {"w": [200, 24, 3, 3]}, BOTH[1:], lambda g: Hopper.tile(g, GPU, 128, 192)),
    "split hopper": (DENSE, BOTH[1:], lambda g: replace(Hopper.tile(g, GPU, 64, 32), splits=2)),
    "transposed hopper": (TRANSPOSED | {"x": [1, 16, 9, 16]}, BOTH, lambda g: Hopper.tile(g, GPU, 64, 16)),
}


def expected(problem, inputs, residual, epilogue):
    y = bind(F, problem)(*(tensor.double() for tensor in inputs))
    activation = TORCHS.get(epilogue.activation) or getattr(F, epilogue.activation)
    y = activation(y + residual if epilogue.residual == "before" else y, *epilogue.parameters)
    return y + residual if epilogue.residual == "after" else y


def assert_statistics(statistics, y):
    variance, mean = torch.var_mean(y.double().flatten(2), 2, correction=0)
    torch.testing.assert_close(statistics.double(), torch.stack([mean, variance]), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        pytest.param(name, layout, marks=[pytest.mark.gpu] * ("hopper" in name))
        for name, (_, layouts, _) in FAMILIES.items()
        for layout in layouts
    ],
)
def test_every_family(name, layout, monkeypatch):
    monkeypatch.setattr(builder, "_MIN_REDUCTION_FOR_MOMENTS", 0)  # each kernel that can takes them itself
    layer, _, config = FAMILIES[name]
    if "halo" in name or "hopper" in name:
        needs_hopper()
    problem, inputs, call = prepare(layer, layout)
    epilogue = Epilogue("silu", residual="before" if layout == "contiguous" else "after", statistics=True)
    g, residual = geometry(call, epilogue), make_gradient(problem, DEVICE) * 4
    y, statistics = fused_runner(call, epilogue, build(g, config(g), GPU), execute)(*inputs, residual)
    assert error(y, expected(problem, inputs, residual, epilogue)) < 2e-3
    assert_statistics(statistics, y)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.gpu] * ("hopper" in name))
        for name in ("gemm", "depthwise", "strips", "toeplitz", "rolling", "grouped", "halo", "swapped halo", "hopper")
    ],
)
def test_uneven_padding(name):
    layer, layouts, config = FAMILIES[name]
    if "halo" in name or "hopper" in name:
        needs_hopper()
    problem, (x, w, bias), call = prepare(layer | {"x": [1, layer["x"][1], 5, 16], "padding": [0, 2]}, layouts[-1])
    call = replace(call, problem=UnevenProblem(**asdict(call.problem), padding_end=(3, 0)))
    y, _ = fused_runner(call, PLAIN, build(g := geometry(call), config(g), GPU), execute)(x, w, bias, None)
    padded = F.pad(x.double(), (2, 0, 0, 3))
    assert error(y, F.conv2d(padded, w.double(), bias.double(), groups=problem.groups)) < 2e-3


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_torchs(activation):
    layer = {"x": [1, 2, 64], "w": [2, 1, 1], "groups": 2}
    problem, (x, w, bias), call = prepare(layer, "contiguous", "float32")
    magnitudes = torch.cat([torch.logspace(-6, 0, 31), torch.linspace(1.1, 9, 31), torch.tensor([200, torch.nan])])
    inputs = (x.copy_(torch.stack([magnitudes, -magnitudes])), w.fill_(1), bias.zero_())
    epilogue = Epilogue(activation, (-0.25, 2.0)[: ACTIVATIONS[activation]])
    y, statistics = triton.prepare_fused(call, epilogue)(*inputs, None)
    assert statistics is None
    exact = expected(problem, inputs, None, epilogue)
    torch.testing.assert_close(
        y.double(), exact, rtol=5e-6, atol=1e-6 if "gelu" in activation else 1e-7, equal_nan=True
    )


def test_statistics_stay_accurate_when_the_mean_is_large():
    _, (x, w, bias), call = prepare({"x": [1, 2, 40_000], "w": [2, 1, 1], "groups": 2}, "channels_last", "float32")
    g = geometry(call, Epilogue(statistics=True))
    run = fused_runner(call, g.epilogue, build(g, Depthwise.tile(g, 4096, 2), GPU))
    y, statistics = run(x, w.fill_(1), bias.fill_(3000), None)  # summed squares would lose all of the variance
    assert_statistics(statistics, y)


@pytest.mark.parametrize("layout", BOTH)
@pytest.mark.parametrize(
    ("shape", "kernels"), [([3, 70, 1], 2), ([2, 70, 49], 2), ([2, 24, 1500], 3), ([1, 3, 9001], 3)]
)
def test_statistics_from_a_pass_of_their_own(shape, kernels, layout):
    _, (x, w, bias), call = prepare({"x": shape, "w": [shape[1], 1, 1], "groups": shape[1]}, layout, "float32")
    g = geometry(call, Epilogue(statistics=True))
    plan = build(g, Depthwise.tile(g, 1024, 8), GPU)
    x[..., 0] += 500  # as at a padded edge
    y, statistics = fused_runner(call, g.epilogue, plan)(x, w, bias, None)
    assert len(plan.launches) == kernels
    assert_statistics(statistics, y)


@pytest.mark.parametrize(("kernel", "rereads"), [(1, True), (3, False)])
def test_only_a_long_reduction_takes_statistics_in_its_epilogue(kernel, rereads):
    needs_hopper()
    _, _, call = prepare({"x": [1, 64, 18, 18], "w": [64, 64, kernel, kernel]}, "channels_last")
    g = geometry(call, Epilogue(statistics=True))
    assert rereads_result(build(g, Halo.tile(g, 128, 64, True), GPU)) is rereads


@pytest.mark.parametrize("arguments", [("swish",), ("relu", (1.0,)), ("leaky_relu",), (None, (), True)])
def test_an_epilogue_that_means_nothing_is_refused(arguments):
    with pytest.raises(ValueError, match="activation"):
        Epilogue(*arguments)


def test_a_residual_must_be_like_the_result():
    _, inputs, call = prepare(DEPTHWISE, "contiguous")
    run = triton.prepare_fused(call, Epilogue(residual="before"))
    for residual in (None, inputs.x):
        with pytest.raises(ValueError, match="residual"):
            run(*inputs, residual)
