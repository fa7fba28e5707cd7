"""Which CPU kernel runs: a named backend's own, also where torch would pick another."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import convkit

needs_mkldnn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs MKLDNN")

SHAPES = [
    pytest.param((1, 2, 5, 5), (2, 2, 1, 1), {}, id="torch-picks-thnn"),
    pytest.param((16, 8, 32, 32), (8, 8, 3, 3), {}, id="torch-picks-mkldnn-or-nnpack"),
    pytest.param((2, 8, 30), (8, 2, 3), {"groups": 4}, id="grouped-1d"),
    pytest.param((2, 4, 6, 6, 6), (4, 4, 2, 2, 2), {"dilation": 2}, id="dilated-3d"),
]


def operators(backend, x, w, options):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        getattr(convkit, f"conv{len(x) - 2}d")(torch.randn(x), torch.randn(w), backend=backend, **options)
    return " ".join(event.name for event in profiler.events())


@needs_mkldnn
@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(("x", "w", "options"), SHAPES)
def test_mkldnn_is_forced(x, w, options, enabled, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
    ran = operators("mkldnn", x, w, options)
    assert "mkldnn_convolution" in ran
    assert "slow_conv" not in ran
    assert torch.backends.mkldnn.enabled == enabled


@pytest.mark.parametrize(("x", "w", "options"), SHAPES)
def test_thnn_is_forced(x, w, options):
    ran = operators("thnn", x, w, options)
    assert "slow_conv" in ran
    assert "mkldnn" not in ran
    assert "nnpack_spatial" not in ran


def test_a_torch_without_mkldnn_keeps_the_rest(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    x, w = torch.randn(1, 3, 17), torch.randn(5, 3, 2)
    assert "mkldnn" not in convkit.available_backends("cpu")
    with pytest.raises(convkit.UnsupportedError, match="built without MKLDNN"):
        convkit.conv1d(x, w, backend="mkldnn")
    torch.testing.assert_close(convkit.conv1d(x, w, backend="thnn"), torch.conv1d(x, w))


LAYOUTS = {
    "contiguous": lambda tensor: tensor,
    "channels-last": lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
    "with gaps": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
}


@pytest.mark.parametrize("w_layout", LAYOUTS)
@pytest.mark.parametrize("x_layout", LAYOUTS)
def test_thnns_gradients_take_input_and_weight_in_any_layouts(x_layout, w_layout):
    x, w = LAYOUTS[x_layout](torch.randn(2, 3, 8, 11)), LAYOUTS[w_layout](torch.randn(2, 3, 3, 2))
    inputs = x.requires_grad_(), w.requires_grad_()
    results = convkit.conv2d(*inputs, stride=2, backend="thnn"), torch.conv2d(*inputs, stride=2)
    found, expected = (torch.autograd.grad(y.square().sum(), inputs) for y in results)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
