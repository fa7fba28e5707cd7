"""The CPU's frozen 1×1 layers on oneDNN's linear operator."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import config
from torch._inductor.utils import run_and_get_code

from convkit.backends import triton
from convkit.compile import backend
from tests.convkit.compile.rewritten import DEVICE, Model, check, randn

pytestmark = pytest.mark.skipif(
    DEVICE != "cpu" or not torch.backends.mkldnn.is_available(), reason="needs MKLDNN alone"
)
ACTIVATIONS = [F.relu, F.relu6, F.silu, F.hardswish, F.gelu, torch.sigmoid, torch.tanh]
ACTIVATIONS += [lambda y: F.gelu(y, approximate="tanh"), lambda y: F.leaky_relu(y, 0.3), lambda y: F.hardtanh(y, -1, 2)]


@pytest.fixture(autouse=True)
def _frozen():
    with config.patch(freezing=True):
        yield


def linear_layers(model, *inputs, **options):
    return check(model, *inputs, ours=False, **options).calls.count("packed_linear.default")


def inverted_residual():
    def forward(m, x):
        return x + m.last(F.relu6(m.depthwise(F.relu6(m.norm(m.first(x))))))

    convs = {"first": nn.Conv2d(5, 20, 1, bias=False), "depthwise": nn.Conv2d(20, 20, 3, padding=1, groups=20)}
    return Model(forward, **convs, norm=nn.BatchNorm2d(20), last=nn.Conv2d(20, 5, 1))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_block_keeps_its_answer_and_layout(layout):
    assert linear_layers(inverted_residual(), randn(2, 5, 6, 7).to(memory_format=layout)) == 2


@pytest.mark.parametrize("number", range(len(ACTIVATIONS)))
def test_each_activation_in_some_rank(number):
    rank = number % 3 + 1
    model = Model(lambda m, x: ACTIVATIONS[number](m.conv(x)), conv=getattr(nn, f"Conv{rank}d")(3, 7, 1, bias=rank > 1))
    assert linear_layers(model, 5 * randn(2, 3, *[4] * rank)) == 1


@pytest.mark.parametrize(
    ("forward", "conv"),
    [
        (lambda m, x: m.conv(x), nn.Conv2d(4, 4, 1, stride=2)),
        (lambda m, x: m.conv(x), nn.Conv2d(4, 4, 1, padding=1)),
        (lambda m, x: m.conv(x), nn.Conv2d(4, 4, 1, groups=2)),
        (lambda m, x: m.conv(x), nn.ConvTranspose2d(4, 4, 1)),
        (lambda m, x: m.conv(F.pad(x, (1, 1))), nn.Conv2d(4, 4, 1)),
        (lambda m, x: (m.conv(x) + x).relu(), nn.Conv2d(4, 4, 1)),
        (lambda m, x: F.conv2d(x, m.conv.weight * x.mean()), nn.Conv2d(4, 4, 1)),
    ],
)
def test_a_layer_that_looks_alike_stays_a_convolution(forward, conv):
    assert not linear_layers(Model(forward, conv=conv), randn(2, 4, 5, 5))


def test_it_needs_frozen_weights_small_layers_of_known_size_and_full_precision(request):
    model, x = inverted_residual(), randn(2, 5, 6, 7)
    assert not linear_layers(model, x, frozen=False)
    assert not linear_layers(model, x, dynamic=True)
    assert not linear_layers(model, randn(2, 5, 400, 400))
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
    torch.backends.mkldnn.matmul.fp32_precision = "tf32"
    assert not linear_layers(model, x)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [False, True])
@torch.no_grad()
def test_inductor_packs_a_weight_once_unless_the_model_changes_it(monkeypatch, changes):
    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: False)
    model, x = inverted_residual(), randn(2, 5, 6, 7)
    if changes:
        block = model.function
        model.function = lambda m, x: (m.norm.running_var.add_(1), m.last.weight.mul_(2), block(m, x))[2]
    torch.compiler.reset()
    eager, compiled = copy.deepcopy(model), torch.compile(model, backend=backend)
    y, (code,) = run_and_get_code(compiled, x)
    torch.testing.assert_close([y, compiled(x)], [eager(x), eager(x)])
    assert "packed_linear" in code and ("packed_matrix.directly" in code) == changes
