"""Which CPU kernel runs: a named backend's own, also where torch would pick another, and the choice of `auto`."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile

import convkit
from convbench.timing.inputs import make_inputs
from convkit import dispatch
from convkit.backends import cpu_choice, mkldnn
from convkit.describe import call_of, describe
from convkit.tuning import cache, cpu
from tests.convkit.places import parse_problem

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


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


def under(context):
    def call(x, w):
        with context():
            convkit.conv2d(x, w)

    return call


OTHER_CALLS = {
    "fp64": lambda x, w: convkit.conv2d(x.double(), w.double()),
    "channels-last weight": lambda x, w: convkit.conv2d(x, w.to(memory_format=torch.channels_last)),
    "bias": lambda x, w: convkit.conv2d(x, w, w.new_ones(len(w))),
    "no mkldnn": under(lambda: torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)),
    "deterministic": under(lambda: setting(torch.use_deterministic_algorithms, True, False)),
    "more threads": under(lambda: setting(torch.set_num_threads, torch.get_num_threads() + 1, torch.get_num_threads())),
}


@needs_mkldnn
@pytest.mark.parametrize("other", OTHER_CALLS)
def test_a_call_that_was_left_to_torch_decides_no_other_of_its_shape(other, monkeypatch, tmp_path):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))
    x, w = torch.randn(2, 6, 9, 7), torch.randn(4, 6, 3, 3)
    call = describe(2, x, w, None, 1, 0, 1, 1)[0]
    cache.store(cpu._path(call), call, cpu.Tuned({"torch": 1.0, "thnn": 0.1}))
    dispatch.forget()
    OTHER_CALLS[other](x, w)
    ran = operators("auto", x.shape, w.shape, {})
    dispatch.forget()
    assert "slow_conv2d" in ran and "aten::conv2d" not in ran


ONE_COLUMN = [
    pytest.param("conv3d", (3, 313, 12, 14, 4), (96, 313, 3, 3, 3), 3, 0, id="3d"),
    pytest.param("conv2d", (2, 3, 11, 3), (96, 3, 2, 2), 2, 0, id="2d"),
    pytest.param("conv1d", (2, 3, 1), (32, 3, 2), 4, 1, id="1d-weight-gradient"),
    pytest.param("conv_transpose2d", (2, 96, 5, 1), (96, 3, 2, 2), 2, 0, id="transposed-input-gradient"),
]


def test_a_strided_fp16_input_one_column_wide():
    """On a CPU with AMX, oneDNN ends the process when every tap lies in the padding."""
    x, w, bias = torch.randn(1, 3, 4, 1).half(), torch.randn(24, 3, 2, 1).half(), torch.randn(24).half()
    y = convkit.conv2d(x, w, bias, stride=(1, 2), padding=(0, 1), dilation=(1, 2))
    assert torch.equal(y, bias.view(1, 24, 1, 1).expand(1, 24, 3, 2))


def assert_right_in_bf16(found, expected):
    torch.testing.assert_close(found.float(), expected, rtol=0, atol=0.03 * expected.abs().max().item())


THIN = """
import torch, convkit, torch.nn.functional as F
for name, x, w, stride, padding in [
    ("conv1d", (2, 16, 1), (32, 16, 3), 2, 2),
    ("conv3d", (1, 8, 2, 5, 3), (3, 8, 3, 3, 3), (1, 4, 1), (1, 0, 1)),
    ("conv3d", (2, 16, 6, 1, 4), (3, 16, 3, 3, 3), (1, 2, 1), (0, 1, 2)),
    ("conv_transpose1d", (2, 32, 2), (32, 16, 3), 2, 2),
]:
    x, w, gradients = torch.randn(x), torch.randn(w, requires_grad=True), []
    with torch.no_grad():  # that torch may have this call says nothing of one that needs a gradient
        getattr(convkit, name)(x, w, None, stride, padding)
    for library, dtype in ((convkit, torch.bfloat16), (F, torch.float64)):
        y = getattr(library, name)(x.to(dtype), w.to(dtype), None, stride, padding)
        gradients += torch.autograd.grad(y.square().sum(), w)
    torch.testing.assert_close(*gradients, rtol=0, atol=0.03 * gradients[1].abs().max().item())
print("right")
"""


def test_the_bf16_weight_gradient_of_an_input_that_is_mostly_padding():
    """oneDNN reads memory that nothing wrote, which glibc here fills with huge numbers."""
    environment = os.environ | {"MALLOC_PERTURB_": "1"}
    assert subprocess.check_output([sys.executable, "-c", THIN], env=environment, text=True) == "right\n"


@pytest.fixture
def amx(monkeypatch):
    """Has any CPU pass for one with AMX, and fails the test if a bf16 convolution goes where oneDNN may get it."""
    monkeypatch.setattr(mkldnn, "has_amx", lambda: True)
    dispatch.forget()
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        yield
    dispatch.forget()
    ran = {event.name for event in profiler.events() if "c10::BFloat16" in event.input_dtypes[:1]}
    assert ran and not [name for name in ran if "mkldnn" in name or name.startswith("aten::convolution")]


@pytest.mark.parametrize(("name", "x", "w", "stride", "padding"), ONE_COLUMN)
def test_a_strided_bf16_result_one_column_wide(amx, name, x, w, stride, padding):
    """oneDNN's AMX kernels get these wrong, and so does torch on such a CPU."""
    torch.manual_seed(0)
    x, w = torch.randn(x).movedim(1, -1).contiguous().movedim(-1, 1), torch.randn(w)
    ours, results = getattr(convkit, name), []
    for convolve, dtype in ((ours, torch.bfloat16), (getattr(F, name), torch.float32)):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in (x, w)]
        y = convolve(*leaves, None, stride, padding)
        results.append((y, *torch.autograd.grad(y.square().sum(), leaves)))
    for found, expected in zip(*results, strict=True):
        assert_right_in_bf16(found, expected)

    expected = results[1][0]
    ours(x, w, None, stride, padding)  # that torch may have fp32 says nothing of the same call under autocast
    with torch.autocast("cpu", torch.bfloat16):
        assert_right_in_bf16(ours(x, w, None, stride, padding), expected)
    with pytest.raises(convkit.UnsupportedError):
        ours(x.bfloat16(), w.bfloat16(), None, stride, padding, backend="mkldnn")

    module = getattr(torch.nn, name.title().replace("_", "").replace("D", "d"))
    layer = module(x.shape[1], expected.shape[1], w.shape[2:], stride, padding, bias=False)
    layer.load_state_dict({"weight": w})
    with torch.no_grad():
        assert_right_in_bf16(convkit.convert(layer.bfloat16(), frozen=True, channels_last=True)(x.bfloat16()), expected)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
@pytest.mark.parametrize(
    ("processor", "capability", "short", "long"),
    [("Intel Xeon", "AVX512", "thnn", "thnn"), ("AMD EPYC", "AVX2", "thnn", None), ("AMD EPYC", "AVX512", None, None)],
)
def test_auto_takes_thnn_for_a_pointwise_layer_only_where_mkl_is_quick(monkeypatch, processor, capability, short, long):
    monkeypatch.setattr(cpu, "processor", lambda: processor)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    for channels, expected in ((64, short), (512, long)):
        problem = parse_problem({"x": [1, channels, 28, 28], "w": [256, channels, 1, 1]})
        assert cpu_choice.instead_of_torch(call_of(problem, *make_inputs(problem, "cpu"))) == expected
