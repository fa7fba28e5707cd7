"""Compiling kernels before their first call."""

import pickle

import pytest
import torch
import torch.nn.functional as F

import convkit
from convkit import dispatch
from convkit.backends.triton import config
from convkit.backends.triton.runtime import compiler
from convkit.backends.triton.select import untuned_plan
from convkit.compile.spec import Spec


def test_a_warm_up_changes_nothing_on_the_cpu():
    x, w = torch.randn(1, 3, 8, 8), torch.randn(4, 3, 3, 3)
    with convkit.warm_up():
        torch.testing.assert_close(convkit.conv2d(x, w), F.conv2d(x, w))


def test_a_variant_survives_pickling():
    call = Spec((1, 1), (1, 1), (1, 1), (1, 1), (0, 0), 1, False).call(
        (32, 64, 56, 56), (64, 64, 3, 3), True, torch.float16, torch.device("cpu")
    )
    (launch,) = untuned_plan(call, config.H100).launches
    copy = pickle.loads(pickle.dumps(compiler.variant(launch, config.H100)))
    assert copy == compiler.variant(launch, config.H100) and copy.kernel is launch.kernel


@pytest.mark.gpu
def test_nothing_is_compiled_after_a_warm_up(monkeypatch):
    def step(convolve):
        y = convolve(x, w, bias, padding=1)
        return y, *torch.autograd.grad(y.float().square().mean() * 1000, (x, w, bias))

    shapes = (4, 3, 61, 61), (24, 3, 3, 3), (24,)
    x, w, bias = (torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True) for shape in shapes)
    dispatch.forget()
    monkeypatch.setattr(compiler, "binaries", {})
    with convkit.warm_up():
        during = step(convkit.conv2d)
    assert compiler.binaries
    monkeypatch.setattr(compiler, "compile_with_triton", None)
    for found in (during, step(convkit.conv2d)):
        for ours, torchs in zip(found, step(F.conv2d), strict=True):
            assert ours.stride() == torchs.stride() and (ours - torchs).abs().max() < 1e-2 * torchs.abs().max()
