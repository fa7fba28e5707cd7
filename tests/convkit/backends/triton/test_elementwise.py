"""Chains as passes of their own, and each step's kernel code against torch."""

from dataclasses import fields

import pytest
import torch

pytest.importorskip("triton")

from convkit.backends import triton
from convkit.backends.call import in_layout
from convkit.backends.triton.planning import passes
from convkit.steps import Chain
from convkit.steps.activations import Activation, ActivationGradient, LeakyRelu, Relu, Silu
from convkit.steps.normalization import MeasureAndNormalize, Moments, Normalize, NormGradient, NormSums
from convkit.steps.pixel_norm import PixelNorm
from convkit.steps.residual import Residual
from convkit.steps.snake import Snake
from tests.convkit.backends.triton.chains import assert_chain, make_operands
from tests.convkit.backends.triton.device import DEVICE, GPU

ACTIVATIONS = [kind(*(-0.25, 2.0)[: len(fields(kind))]) for kind in Activation.__subclasses__()]
ACTIVATIONS.append(LeakyRelu(0.25))
CHAINS = {
    "moments": lambda per_sample: Chain(statistics=Moments(per_sample, has_weight=True, has_bias=per_sample)),
    "norm": lambda per_sample: Chain((Normalize(per_sample), Residual(), Relu())),
    "sums": lambda per_sample: Chain(statistics=NormSums(per_sample, 1, Silu(), rebuilds=per_sample)),
    "stored sums": lambda per_sample: Chain((Residual(), ActivationGradient(Relu())), NormSums(per_sample)),
    "gradient": lambda per_sample: Chain((NormGradient(per_sample, Silu()),)),
}


def run(chain, x, operands=()):
    return triton.prepare_elementwise(tuple(x.shape), x.dtype, x.device, chain)(x, operands)


def randn(shape, dtype):
    torch.manual_seed(0)
    return in_layout(torch.randn(shape, device=DEVICE).to(dtype), "channels_last")


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 70, 2), torch.float32),
        ((2, 128, 7, 7), torch.float16),
        ((2, 24, 701), torch.float16),
        ((1, 3, 9001), torch.float32),
        pytest.param((16, 144, 57, 55), torch.bfloat16, marks=pytest.mark.gpu),
        pytest.param((5, 512, 3, 20, 31), torch.float16, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_a_chain_is_its_reference(name, shape, dtype, per_sample):
    chain, x = CHAINS[name](per_sample), randn(shape, dtype)
    operands = make_operands(chain, x)
    assert_chain(chain, x, operands, run(chain, x, operands), max(torch.finfo(dtype).eps, 1e-6))


@pytest.mark.parametrize("group", [2, 6, 24])
@pytest.mark.parametrize("kind", [Moments, NormSums])
def test_the_channels_of_a_group_are_finished_together(kind, group):
    chain, x = (
        Chain(statistics=kind(True, group)),
        randn((2, 24, 37), torch.float32) + torch.arange(24.0, device=DEVICE)[:, None],
    )
    operands = make_operands(chain, x)
    assert_chain(chain, x, operands, run(chain, x, operands), 1e-6)


@pytest.mark.parametrize("shape", [(1, 2, 40_000), (2, 64, 300)])
def test_statistics_stay_accurate_when_the_mean_is_large(shape):
    chain, x = Chain(statistics=Moments(per_sample=True)), randn(shape, torch.float32) + 3000
    x[:, 0] = 255  # summed squares would lose all of the others' variance, and leave this one some
    [statistics] = run(chain, x)
    assert_chain(chain, x, [], [statistics], 1e-6)
    assert statistics[4, :, 0].max() < 1e-8


def test_many_entries_of_moments_are_condensed_first(monkeypatch):
    monkeypatch.setattr(passes, "_MAX_ENTRIES", 4)
    monkeypatch.setattr(passes, "_SPAN", 5)
    chain, x = Chain(statistics=Moments(True, 2, shifted=True)), randn((2, 6, 900), torch.float32) + 30
    plan = passes.plan_elementwise(tuple(x.shape), "float32", chain, GPU)
    assert [launch.kernel.fn.__name__ for launch in plan.launches] == ["elementwise", "condense", "merge"]
    operands = make_operands(chain, x)
    assert_chain(chain, x, operands, run(chain, x, operands), 1e-6)


@pytest.mark.parametrize(
    ("shape", "group", "dtype", "launches"),
    [
        ((3, 48, 5, 7), 24, torch.float16, 1),
        ((2, 13, 70), 1, torch.float32, 1),
        ((2, 20, 3, 3), 10, torch.float32, 1),
        ((1, 16, 1030), 8, torch.float16, 3),
        pytest.param((4, 256, 32, 32), 8, torch.bfloat16, 1, marks=pytest.mark.gpu),
        pytest.param((8, 1024, 8, 8), 32, torch.float16, 1, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_a_small_norm_is_one_launch(shape, group, dtype, launches):
    moments = Moments(True, group, has_weight=True, has_bias=group > 1, shifted=group > 1, has_narrow_parameters=True)
    chain, x = Chain((MeasureAndNormalize(moments), Normalize(True), Residual(), Silu())), randn(shape, dtype) + 5
    assert len(passes.plan_elementwise(shape, "float16", chain, GPU).launches) == launches
    operands = make_operands(chain, x)
    assert_chain(chain, x, operands, run(chain, x, operands), max(torch.finfo(dtype).eps, 3e-6))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 96, 9, 5), torch.float16),
        ((3, 75, 7), torch.float32),
        pytest.param((1, 384, 2, 60, 104), torch.bfloat16, marks=pytest.mark.gpu),
        pytest.param((2, 3000, 77), torch.float16, marks=pytest.mark.gpu),
    ],
    ids=str,
)
@pytest.mark.parametrize("norm", [PixelNorm(eps=1e-12, to_unit_length=True), PixelNorm(centred=True, eps=0.1)], ids=str)
def test_a_norm_over_channels_is_its_reference(norm, shape, dtype):
    chain, x = Chain((norm, Normalize(), Silu(), Residual())), randn(shape, dtype) + 3
    x[0, :, 1] = 0
    operands = make_operands(chain, x)
    assert_chain(chain, x, operands, run(chain, x, operands), max(torch.finfo(dtype).eps, 3e-6))


@pytest.mark.parametrize("at_once", [False, True])
def test_a_shift_may_be_a_slice(at_once):
    moments, x = Moments(True, 2, shifted=True, vector_pitch=19), randn((3, 6, 20), torch.float32)
    chain = Chain((MeasureAndNormalize(moments),)) if at_once else Chain(statistics=moments)
    operands = [torch.randn(1, 3, 19, device=DEVICE)[..., 5:11]]
    assert_chain(chain, x, operands, run(chain, x, operands), 1e-6)


def test_snake_is_accurate_over_many_periods():
    x, table = 4 * edge_values(), torch.tensor([[[0.01, 3.0]], [[100.0, 0.3]]], device=DEVICE)
    [y] = run(chain := Chain((Snake(),)), x, [table])
    exact = chain.reference(x.double(), [table.double()])[0]
    torch.testing.assert_close(y.double(), exact, rtol=1e-6, atol=0, equal_nan=True)


def edge_values():
    magnitudes = torch.cat([torch.logspace(-6, 0, 31), torch.linspace(1.1, 9, 31), torch.tensor([0, 200, torch.nan])])
    return torch.stack([magnitudes, -magnitudes]).unsqueeze(0).to(DEVICE)


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_an_activation_is_torchs(activation):
    [y] = run(Chain((activation,)), x := edge_values())
    tolerance = 1e-6 if "gelu" in activation.name else 1e-7
    torch.testing.assert_close(y.double(), activation.reference(x.double()), rtol=5e-6, atol=tolerance, equal_nan=True)


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_an_activations_gradient_is_autograds(activation):
    x = edge_values()[..., :-1]
    dy, wide = torch.randn_like(x), x.double().requires_grad_()
    [exact] = torch.autograd.grad(activation.reference(wide), wide, dy.double())
    [found] = run(Chain((ActivationGradient(activation),)), dy, [x])
    torch.testing.assert_close(found.double(), exact, rtol=1e-5, atol=5e-6)
    torch.testing.assert_close(activation.gradient(dy.double(), x.double()), exact)
    if activation.slope_shows_in_result:
        torch.testing.assert_close(activation.gradient(dy.double(), activation.reference(x.double())), exact)
