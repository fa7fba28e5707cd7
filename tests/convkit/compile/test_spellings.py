"""Operators that a model writes out are fused like those that it calls."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.convkit.compile.rewritten import DEVICE, Model, check, randn

WRITTEN_OUT = [
    ("silu", lambda x: x * torch.sigmoid(x)),
    ("silu", lambda x: x.sigmoid().mul(x)),
    ("hardswish", lambda x: x * F.hardsigmoid(x)),
    ("hardswish", lambda x: x * F.relu6(x + 3, inplace=True) / 6),
    ("hardswish", lambda x: F.hardtanh(3.0 + x, 0.0, 6.0).div(6.0) * x),
    ("mish", lambda x: x * F.softplus(x).tanh()),
]


def block(activation, norm=lambda m, x: m.norm(x)):
    def forward(m, x):
        return m.second(activation(norm(m, m.first(x))))

    return Model(forward, first=nn.Conv2d(8, 8, 1), norm=nn.GroupNorm(2, 8), second=nn.Conv2d(8, 8, 1))


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("name", "activation"), WRITTEN_OUT)
def test_a_written_out_activation(name, activation, backward):
    outcome = check(block(activation), randn(2, 8, 3, 4), backward=backward, tolerance=2e-4)
    assert ("group norm, " + name if backward else f"group norm and {name} before it") in outcome.fused


def changed_in_between(x):
    gate = x.sigmoid()
    x.mul_(2)
    return x * gate


def without_gradient(x):
    with torch.no_grad():
        gate = x.sigmoid()
    return x * gate


@pytest.mark.parametrize(
    ("activation", "backward"),
    [
        (lambda x: x * (x + 1).sigmoid(), False),
        (lambda x: x / x.sigmoid(), False),
        (lambda x: x * (gate := x.sigmoid()) + gate, False),
        (lambda x: x.mul_(x.sigmoid()) + x, False),
        (lambda x: x * x.sigmoid_(), False),
        (lambda x: x * F.relu6(x + 3) / 5, False),
        (lambda x: x * F.relu6(x.add_(3)) / 6, False),
        (lambda x: x * F.softplus(x, 2).tanh(), False),
        (changed_in_between, False),
        (without_gradient, True),
    ],
)
def test_what_only_looks_like_one(activation, backward):
    outcome = check(block(activation, lambda m, x: 3 * x), randn(2, 8, 3, 4), backward=backward, tolerance=2e-4)
    assert not any(name in "".join(outcome.fused + outcome.calls) for name, _ in WRITTEN_OUT)


def in_fp32(m, x):
    """It does nothing to fp64, so that the reference is exact."""
    return m.norm(x.to(torch.promote_types(x.dtype, torch.float32))).type(x.dtype)


@pytest.mark.parametrize("backward", [False, True])
def test_a_group_norm_between_two_casts(backward):
    model = block(F.silu, in_fp32).half()
    model.norm.float()
    outcome = check(model, randn(2, 8, 3, 4).half(), backward=backward, tolerance=6e-3)
    assert ("group norm, silu" if backward else "group norm and silu before it") in outcome.fused


def test_such_a_norm_under_autocast(gpus_autocast):
    def forward(m, x):
        with torch.autocast(DEVICE, torch.float16):
            return m.second(F.silu(in_fp32(m, m.first(x))))

    model = Model(forward, first=nn.Conv2d(8, 8, 1), norm=nn.GroupNorm(2, 8), second=nn.Conv2d(8, 8, 1))
    assert "group norm, silu" in check(model, randn(2, 8, 3, 4), backward=True, tolerance=6e-3).fused


def test_such_a_norm_that_stays_with_inductor():
    def forward(m, x):
        return m.conv(x), in_fp32(m, x).sum(2)

    model = Model(forward, conv=nn.Conv2d(8, 8, 1).half(), norm=nn.GroupNorm(2, 8))
    assert "group_norm.default" in check(model, randn(2, 8, 3, 4).half(), backward=True, tolerance=6e-3).calls
