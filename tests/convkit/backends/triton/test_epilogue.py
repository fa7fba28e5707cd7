"""Steps and statistics, in every forward family: on the GPU, or interpreted and simulated."""

from dataclasses import asdict, replace

import pytest
import torch.nn.functional as F

pytest.importorskip("triton")

from convbench.timing.accuracy import error
from convbench.timing.references import bind
from convkit.backends import triton
from convkit.backends.triton.families import (
    Banded,
    Depthwise,
    Gemm,
    Grouped,
    Halo,
    Hopper,
    Overlap,
    Rolling,
    Strips,
    Toeplitz,
)
from convkit.backends.triton.planning import builder
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.passes import rereads_result
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.runtime.runner import fused_runner
from convkit.problem import UnevenProblem
from convkit.steps import PLAIN, Chain
from convkit.steps.activations import Silu
from convkit.steps.normalization import Moments, Normalize
from convkit.steps.residual import Residual
from tests.convkit.backends.triton.chains import assert_chain, make_operands
from tests.convkit.backends.triton.device import GPU, execute, needs_hopper, prepare

DENSE = {"x": [2, 24, 19, 16], "w": [24, 24, 3, 3], "padding": 1}
DEPTHWISE = {"x": [2, 4, 5, 16], "w": [4, 1, 3, 5], "groups": 4, "padding": 1}
GROUPED = {"x": [2, 16, 4, 6], "w": [16, 4, 3, 3], "groups": 4, "padding": 1}
BANDED = {"x": [2, 8, 6, 11], "w": [8, 1, 3, 5], "groups": 8, "padding": 1}
TRANSPOSED = {"x": [2, 16, 9, 16], "w": [16, 8, 3, 3], "stride": 2, "transposed": True}
BOTH = ["contiguous", "channels_last"]
SWEEPING = ("rolling", "grouped", "banded")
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
    "banded": (BANDED, BOTH[1:], lambda g: Banded(height=3)),
    "overlap": (TRANSPOSED | {"x": [2, 16, 3, 4]}, BOTH[1:], lambda g: Overlap.tile(g, GPU, 64, 64)),
    "halo": (DENSE, BOTH, lambda g: Halo(256, 32, 32)),
    "wide halo": (DENSE | {"w": [104, 24, 3, 3]}, BOTH[1:], lambda g: Halo(128, 96, 32)),
    "swapped halo": (DENSE, BOTH, lambda g: Halo(224, 64, 32, swap=True)),
    "transposed halo": (TRANSPOSED | {"w": [16, 8, 4, 4], "padding": 1}, BOTH[1:], lambda g: Halo(64, 32, 16)),
    "hopper": (DENSE, BOTH, lambda g: Hopper.tile(g, GPU, 64, 32)),
    "wide hopper": (DENSE | {"w": [200, 24, 3, 3]}, BOTH[1:], lambda g: Hopper.tile(g, GPU, 128, 192)),
    "split hopper": (DENSE, BOTH[1:], lambda g: replace(Hopper.tile(g, GPU, 64, 32), splits=2)),
    "transposed hopper": (TRANSPOSED | {"x": [1, 16, 9, 16]}, BOTH, lambda g: Hopper.tile(g, GPU, 64, 16)),
}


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
    if layout == "contiguous":
        epilogue = Chain((Normalize(), Residual(), Silu()))
    else:
        epilogue = Chain((Normalize(), Silu(), Residual()), Moments(per_sample=len(name) % 2 == 0))
    g, plain = geometry(call, epilogue), bind(F, problem)(*(tensor.double() for tensor in inputs))
    operands = make_operands(epilogue, plain.half())
    results = fused_runner(call, epilogue, PLAIN, build(g, config(g), GPU), execute)(*inputs, operands)
    assert_chain(epilogue, plain, operands, results, 2e-3)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.gpu] * ("hopper" in name))
        for name in ("gemm", "depthwise", "strips", "toeplitz", *SWEEPING, "halo", "swapped halo", "hopper")
    ],
)
def test_uneven_padding(name):
    layer, layouts, config = FAMILIES[name]
    if "halo" in name or "hopper" in name:
        needs_hopper()
    problem, (x, w, bias), call = prepare(layer | {"x": [1, layer["x"][1], 5, 16], "padding": [0, 2]}, layouts[-1])
    call = replace(call, problem=UnevenProblem(**asdict(call.problem), padding_end=(3, 0)))
    [y] = fused_runner(call, PLAIN, PLAIN, build(g := geometry(call), config(g), GPU), execute)(x, w, bias, [])
    padded = F.pad(x.double(), (2, 0, 0, 3))
    assert error(y, F.conv2d(padded, w.double(), bias.double(), groups=problem.groups)) < 2e-3


@pytest.mark.parametrize(("kernel", "rereads"), [(1, True), (3, False)])
def test_only_a_long_reduction_takes_statistics_tile_by_tile(kernel, rereads):
    needs_hopper()
    _, _, call = prepare({"x": [1, 64, 18, 18], "w": [64, 64, kernel, kernel]}, "channels_last")
    g = geometry(call, Chain(statistics=Moments(per_sample=True)))
    assert rereads_result(build(g, Halo.tile(g, 128, 64, True), GPU)) is rereads


@pytest.mark.parametrize("per_sample", [False, True])
def test_a_prologue_is_a_pass_before_any_other_kernel(per_sample):
    problem, (x, w, bias), call = prepare(DENSE | {"x": [2, 24, 5, 6]}, "channels_last")
    prologue = Chain((Normalize(per_sample), Silu()))
    operands = make_operands(prologue, x)
    y, kept = triton.prepare_fused(call, PLAIN, prologue)(x, w, bias, operands)
    assert_chain(prologue, x, operands, [kept], 1e-3)
    assert error(y, bind(F, problem)(kept.double(), w.double(), bias.double())) < 2e-3
