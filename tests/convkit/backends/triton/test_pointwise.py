"""The kernel for 1×1 layers with a prologue or statistics: on the GPU, or simulated."""

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from convbench.timing.references import bind
from convkit.backends.triton.config import H100
from convkit.backends.triton.families import Pointwise
from convkit.backends.triton.heuristics import rule
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.runtime.runner import fused_runner
from convkit.steps import PLAIN, Chain
from convkit.steps.activations import ActivationGradient, Relu, Sigmoid, Silu
from convkit.steps.normalization import Moments, Normalize, NormalizedResidual, NormGradient, NormSums
from convkit.steps.residual import Residual
from tests.convkit.backends.triton.chains import assert_chain, make_operands
from tests.convkit.backends.triton.device import GPU, execute, needs_hopper, prepare

MOMENTS, BLOCK_END = Chain(statistics=Moments(has_weight=True)), Chain((Normalize(), Residual(), Relu()))
STEPS = {
    "statistics": (PLAIN, MOMENTS, False),
    "the end of a block": (BLOCK_END, MOMENTS, False),
    "a shortcut with a norm": (Chain((Normalize(), NormalizedResidual(), Relu())), MOMENTS, False),
    "a prologue that turns zeros into halves": (Chain((Normalize(), Sigmoid())), Chain((Normalize(), Silu())), False),
    "a gradient within a block": (
        Chain((NormGradient(),)),
        Chain(statistics=NormSums(activation=Silu(), rebuilds=True)),
        True,
    ),
    "a gradient at the start of a block": (
        Chain((NormGradient(False, Relu()),)),
        Chain((Residual(), ActivationGradient(Relu())), NormSums()),
        True,
    ),
}


def layer(pixels, channels, filters, transposed=False, **more):
    w = [channels, filters, 1] if transposed else [filters, channels, 1]
    return {"x": [pixels[0], channels, pixels[1]], "w": w, "transposed": transposed} | more


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(
    ("pixels", "channels", "filters", "bias"),
    [
        ((1, 5), 8, 8, True),
        ((2, 167), 72, 136, False),
        ((3, 217), 200, 24, False),
        pytest.param((32, 3131), 256, 64, False, marks=pytest.mark.gpu),
        pytest.param((64, 785), 136, 1024, True, marks=pytest.mark.gpu),
    ],
)
def test_every_config(name, pixels, channels, filters, bias):
    needs_hopper()
    prologue, epilogue, transposed = STEPS[name]
    problem, (x, w, bias), call = prepare(layer(pixels, channels, filters, transposed, bias=bias), "channels_last")
    g, before = geometry(call, epilogue, prologue), make_operands(prologue, x)
    after = make_operands(epilogue, x.new_empty(problem.y))
    configs = Pointwise.candidates(g, GPU)
    assert configs
    for config in configs:
        run = fused_runner(call, epilogue, prologue, build(g, config, GPU), execute)
        results = run(x, w, bias, before + after)
        if x.is_cuda:  # a race would show as a difference
            assert all(all(map(torch.equal, results, run(x, w, bias, before + after))) for _ in range(5))
        kept = results.pop() if prologue.steps else x
        assert_chain(prologue, x, before, [kept], 1e-3)
        plain = bind(F, problem)(kept.double(), w.double(), None if bias is None else bias.double())
        assert_chain(epilogue, plain, after, results, 2e-3)


def test_a_nan_reaches_only_its_own_pixel():
    needs_hopper()
    _, (x, w, bias), call = prepare(layer((2, 100), 24, 16), "channels_last")
    prologue = Chain((Residual(),))
    x[1, 3, 7] = torch.nan
    plan = build(geometry(call, PLAIN, prologue), Pointwise(runs_prologue=True), GPU)
    y, _ = fused_runner(call, PLAIN, prologue, plan, execute)(x, w, bias, [torch.ones_like(x)])
    assert y.isnan().any(1).nonzero().tolist() == [[1, 7]]


def test_the_rule_takes_it_only_where_it_saves_a_pass():
    _, _, call = prepare(layer((8, 50_000), 256, 64), "channels_last")
    assert not isinstance(rule.choose(geometry(call), H100), Pointwise)
    assert not isinstance(rule.choose(geometry(call, Chain(statistics=Moments(per_sample=True))), H100), Pointwise)
    assert rule.choose(geometry(call, MOMENTS, BLOCK_END), H100) == Pointwise(runs_prologue=True)
