"""Which CPU kernel runs: a named backend's own, also where torch would pick another, and the choice of `auto`."""

import contextlib

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import convkit
from convbench.timing.inputs import make_inputs
from convkit import dispatch
from convkit.backends import cpu_choice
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
