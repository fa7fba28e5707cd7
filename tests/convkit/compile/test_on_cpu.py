"""The backend as a CPU's user has it: under the real Inductor, and without our kernels."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import config
from torch._inductor.utils import run_and_get_code
from torch.testing._internal.two_tensor import TwoTensor

import convkit
from convkit.compile import backend

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _without_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    torch.compiler.reset()


class Calling(nn.Module):
    def __init__(self, forward, *layers):
        super().__init__()
        self.function, self.layers = forward, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def frozen(model, x):
    with config.patch(freezing=True), torch.no_grad():
        return torch.compile(model.eval(), backend=backend)(x)


AFTER_A_LAYER = {
    "relu": lambda y, x: F.relu(y),
    "relu6": lambda y, x: F.relu6(y),
    "hardtanh": lambda y, x: F.hardtanh(y),
    "clamp": lambda y, x: y.clamp(-0.5, 2),
    "hardsigmoid": lambda y, x: F.hardsigmoid(y),
    "leaky relu with no slope": lambda y, x: F.leaky_relu(y, 0.0),
    "leaky relu": lambda y, x: F.leaky_relu(y),
    "hardswish": lambda y, x: F.hardswish(y),
    "silu": lambda y, x: F.silu(y),
    "gelu": lambda y, x: F.gelu(y),
    "sigmoid": lambda y, x: y.sigmoid(),
    "tanh": lambda y, x: y.tanh(),
    "add, relu": lambda y, x: F.relu(y + x),
    "add in place, relu": lambda y, x: x.cos().add_(y).relu_(),
    "subtract, relu": lambda y, x: F.relu(y - x),
}


@pytest.mark.parametrize(
    ("layer", "rank", "dynamic"),
    [
        (lambda: nn.Conv1d(8, 8, 1), 1, False),
        (lambda: nn.Conv2d(8, 8, 3, padding=1), 2, False),
        (lambda: nn.Conv3d(8, 8, 1), 3, False),
        (lambda: nn.ConvTranspose2d(8, 8, 1), 2, False),
        (lambda: nn.Linear(8, 8), 0, True),  # which oneDNN gets only if its batch is dynamic
    ],
    ids=["1d", "2d", "3d", "transposed", "linear"],
)
def test_a_nan_passes_a_frozen_layer_and_its_activation(layer, rank, dynamic):
    names = list(AFTER_A_LAYER) if isinstance(layer(), nn.Conv2d) else ["relu6", "add, relu"]

    def forward(x, *layers):
        return {name: AFTER_A_LAYER[name](f(x), x) for name, f in zip(names, layers, strict=True)}

    model, x = Calling(forward, *(layer() for _ in names)), torch.randn(2, 8, *[4] * rank)
    x[(0, 2, *[3] * rank)] = torch.nan
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    torch.testing.assert_close(frozen(model, x), model(x), equal_nan=True)


def test_onednn_still_runs_the_activations_that_keep_a_nan():
    def forward(x, first, second, third):
        return F.relu(third(F.silu(second(F.hardswish(first(x))))) + x)

    model, x = Calling(forward, *(nn.Conv2d(8, 8, 1) for _ in range(3))), torch.randn(1, 8, 4, 4)
    _, [code] = run_and_get_code(frozen, model, x)
    assert ("'hardswish'" in code, "'swish'" in code, "'add'" in code, "'relu'" in code) == (True, True, True, False)


@pytest.mark.parametrize("rank", [1, 2])
def test_a_frozen_bias_that_is_strided(rank):
    conv = getattr(nn, f"Conv{rank}d")(8, 8, 1)
    conv.bias = nn.Parameter(torch.randn(16)[::2])
    model, x = Calling(lambda x, conv: conv(F.pad(x, (1, 1))), conv), torch.randn(1, 8, *[4] * rank)
    torch.testing.assert_close(frozen(model, x), model(x))


@pytest.mark.parametrize(("rank", "freezing"), [(1, False), (1, True), (2, True)])
def test_a_constant_channel_with_a_large_mean_in_fp16(rank, freezing):
    conv, norm = getattr(nn, f"Conv{rank}d")(1, 1, 1, bias=False), getattr(nn, f"BatchNorm{rank}d")(1)
    for tensor, number in ((conv.weight, 255), (norm.running_mean, 255), (norm.running_var, 0)):
        nn.init.constant_(tensor, number)
    model = nn.Sequential(conv, norm).half().eval()
    with config.patch(freezing=freezing), torch.no_grad():
        assert torch.compile(model, backend=backend)(torch.ones(1, 1, *[8] * rank).half()).abs().max() < 0.01


def test_an_input_that_is_refilled_before_the_backward_pass():
    model = Calling(lambda x, conv: conv(F.pad(x, (1, 1, 1, 1))), nn.Conv2d(4, 4, 3))
    eager, x = copy.deepcopy(model), torch.randn(2, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    results = [torch.compile(model, backend=backend)(x), eager(x)]
    x.numpy()[...] = 7
    sum(y.square().sum() for y in results).backward()
    torch.testing.assert_close(model.layers[0].weight.grad, eager.layers[0].weight.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("conv", "shape", "pad", "dtype"),
    [
        (lambda: nn.Conv1d(2, 3, 2, 4, 3, 2), (2, 2, 1), (), torch.float32),
        (lambda: nn.Conv2d(2, 3, 2, 4, 0, 2), (2, 2, 1, 1), (3, 3, 3, 3), torch.float32),
        (lambda: nn.Conv1d(4, 4, 3, 2, 1), (2, 4, 2), (), torch.bfloat16),
        (lambda: nn.Conv3d(4, 4, 3), (2, 4, 1, 4, 4), (1, 1, 1, 1, 1, 1), torch.bfloat16),
    ],
    ids=["crashes", "crashes once padding is fused", "thin in bf16", "thin in bf16 once padding is fused"],
)
def test_no_layer_that_torch_gets_wrong_is_given_to_it(conv, shape, pad, dtype):
    model = Calling(lambda x, conv: conv(F.pad(x * 2, pad)), conv()).to(dtype)
    exact, x = copy.deepcopy(model).double(), torch.randn(shape).to(dtype)
    torch.compile(model, backend=backend)(x).float().square().sum().backward()
    exact(x.double()).square().sum().backward()
    found, wanted = model.layers[0].weight.grad, exact.layers[0].weight.grad
    assert (found - wanted).norm() <= 4 * torch.finfo(dtype).eps * wanted.norm()
    [layer] = convkit.explain(model, quiet=True)
    assert (layer.backend, layer.fused) == ("inductor" if pad else "auto", ())


@pytest.mark.parametrize("shape", [(1, 2, 4), (1, 2, 3, 4)])
def test_upsampling_by_a_fraction(shape):
    conv = getattr(nn, f"Conv{len(shape) - 2}d")(2, 2, 3, padding=1)
    model, x = Calling(lambda x, conv: conv(F.interpolate(x, scale_factor=2.2)), conv), torch.randn(shape)
    torch.testing.assert_close(frozen(model, x), model(x))


@pytest.mark.parametrize(("library", "compiler"), [(F, backend), (convkit, "inductor")], ids=["ours", "inductor"])
def test_a_subclass_in_a_layer_that_torch_crashes_on(library, compiler):
    def convolve(library, x, w):
        return library.conv2d(x, w, None, (1, 4), (5, 11), (3, 2), 3)

    x, w = torch.randn(3, 48, 2, 1).contiguous(memory_format=torch.channels_last), torch.randn(24, 16, 2, 5)
    compiled, expected = torch.compile(convolve, backend=compiler, fullgraph=True), convolve(F, x.double(), w.double())
    for y in (compiled(library, x, TwoTensor(w, w + 0)), compiled(library, TwoTensor(x, x + 0), w)):
        assert (y.a - expected).abs().max() < 1e-4
