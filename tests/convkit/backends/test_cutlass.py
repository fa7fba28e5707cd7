from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import convkit
from convbench.timing.accuracy import verify
from convbench.timing.inputs import make_inputs
from convbench.timing.references import bind
from convkit.backends import cutlass
from convkit.backends.cutlass import compiler, kernels, runner, select, toolchain
from convkit.describe import call_of
from convkit.tuning import cache
from tests.convkit.places import parse_problem

needs_nvcc = pytest.mark.skipif(bool(toolchain.missing()), reason=toolchain.missing() or "")
LAYERS = [
    {"x": [3, 64, 17, 15], "w": [96, 64, 3, 3], "padding": [1, 2], "stride": [2, 1], "bias": True},
    {"x": [2, 3, 20, 50], "w": [5, 3, 2, 40], "dilation": [3, 1], "bias": True},
    {"x": [2, 32, 9, 9], "w": [32, 32, 1, 1], "layout": "channels_last"},
]


def test_without_the_headers_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("CUTLASS_PATH", str(tmp_path))
    assert "pip install 'convkit[cutlass]'" in cutlass.missing(torch.device("cuda"))
    assert "cutlass" not in convkit.available_backends("cuda")


def test_stored_tuning_is_ignored_when_tuning_is_off_unless_benchmark_is_on(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Some GPU")
    slow, fast, *_ = kernels.candidates("float16")
    monkeypatch.setattr(select, "_runners", lambda call: {slow: None, fast: None})
    monkeypatch.setattr(select, "finalists", lambda call, runners: ({slow: 2.0, fast: 1.0}, 3.0))
    problem = parse_problem(LAYERS[2] | {"dtype": "float16"})
    call = call_of(problem, *make_inputs(problem, "cpu"))
    cache.store(select._path(call), call, select.Tuned(slow, 1.0, 3.0))

    assert select.tuned_for(call).kernel == slow
    monkeypatch.setenv("CONVKIT_TUNING", "off")
    assert select.tuned_for(call).kernel == fast
    assert select.tuned_for(replace(call, benchmark=True)).kernel == slow


@needs_nvcc
@pytest.mark.slow
def test_a_kernel_compiles_once_and_knows_what_it_cannot_take():
    kernel = kernels.candidates("float16")[4]
    written = compiler.compile_one(kernel, 90).stat().st_mtime_ns
    library = runner.load(kernel, 90)
    assert compiler.library_path(kernel, 90).stat().st_mtime_ns == written
    assert list(runner.sizes_for(library, parse_problem(LAYERS[0] | {"dtype": "float16"})))[:4] == [3, 17, 15, 64]
    with pytest.raises(convkit.UnsupportedError, match="CUTLASS says"):
        runner.sizes_for(library, parse_problem(LAYERS[1] | {"dtype": "float16"}))


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_candidate_and_the_choice_among_them(dtype):
    for layer in LAYERS:
        problem = parse_problem(layer | {"dtype": dtype})
        inputs = make_inputs(problem, "cuda")
        torchs = bind(F, problem)(*inputs)
        with torch.cuda.stream(side := torch.cuda.Stream()):
            side.wait_stream(torch.cuda.default_stream())
            y = bind(convkit, problem, backend="cutlass")(*inputs)
            verify(problem, inputs, y, torchs)
        assert y.stride() == torchs.stride()
        major, minor = torch.cuda.get_device_capability()
        for kernel in kernels.candidates(dtype):
            if kernel.analytic or max(problem.w[2:]) <= 32:
                run = runner.runner(call_of(problem, *inputs), runner.load(kernel, 10 * major + minor))
                verify(problem, inputs, run(*inputs), torchs)


@pytest.mark.gpu
@needs_nvcc
def test_what_it_has_no_kernel_for():
    x, w = torch.ones(1, 8, 4, 4, device="cuda").half(), torch.ones(8, 8, 1, 1, device="cuda").half()
    with pytest.raises(convkit.UnsupportedError, match="dense 2D forward"):
        convkit.conv_transpose2d(x, w, backend="cutlass")
    with pytest.raises(convkit.UnsupportedError, match="no backward pass"):
        convkit.conv2d(x, w.requires_grad_(), backend="cutlass")
