"""What only a GPU can show about the Triton backend."""

import random
import threading
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import convkit
from convbench import workloads
from convbench.timing.accuracy import error, verify, verify_step
from convbench.timing.inputs import make_gradient, make_inputs
from convbench.timing.memory import peak_gpu_bytes
from convbench.timing.references import bind, with_backward
from convkit.backends.call import in_layout
from convkit.problem import Problem
from tests.convkit.places import random_problem, random_transposed_problem

pytestmark = pytest.mark.gpu

CASES = [
    pytest.param(replace(case.problem, layout=layout), id=f"{case.name}-{layout}")
    for case in workloads.load("gpu_models") + workloads.load("gpu_large")
    for layout in ("contiguous", "channels_last")
]


def layer(size, channels=64, dtype="float16", **changes):
    problem = Problem((2, channels, size, size), (72, channels, 3, 3), (1, 1), (1, 1), (1, 1), 1, dtype, True)
    problem = replace(problem, **changes)
    return problem, make_inputs(problem, "cuda"), bind(convkit, problem, backend="triton")


def assert_right(problem, inputs, y):
    verify(problem, inputs, y, bind(F, problem)(*inputs))


@pytest.mark.parametrize("problem", CASES)
def test_benchmark_cases_are_right_repeatable_and_small(problem):
    inputs, ours = make_inputs(problem, "cuda"), bind(convkit, problem, backend="triton")
    y = ours(*inputs)
    assert_right(problem, inputs, y)
    assert y.stride() == bind(F, problem)(*inputs).stride()
    assert all(torch.equal(y, ours(*inputs)) for _ in range(10))
    assert peak_gpu_bytes(ours, inputs) - y.nbytes <= problem.bytes + 64e6


@pytest.mark.parametrize("channels", [3, 64])
def test_float32_follows_torchs_tf32_setting(channels, request):
    problem, inputs, ours = layer(20, channels, "float32")
    exact = bind(F, problem)(*(tensor.double() for tensor in inputs))
    conv = torch.backends.cudnn.conv
    request.addfinalizer(lambda before=conv.fp32_precision: setattr(conv, "fp32_precision", before))
    conv.fp32_precision = "ieee"
    assert_right(problem, inputs, ours(*inputs))
    assert error(ours(*inputs), exact) < 1e-5
    conv.fp32_precision = "tf32"
    assert 1e-5 < error(ours(*inputs), exact) < 6e-4  # cutting the bits off, not rounding, gives 8e-4


def test_a_side_stream():
    problem, inputs, ours = layer(21)
    late = torch.zeros_like(inputs.x)
    ours(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        y = ours(late.copy_(inputs.x), inputs.w, inputs.bias)
    torch.cuda.synchronize()
    assert_right(problem, inputs, y)


def test_threads_that_share_a_layer():
    problem, _, ours = layer(22)
    inputs = [make_inputs(problem, "cuda", seed) for seed in range(4)]
    results = [[] for _ in inputs]
    threads = [
        threading.Thread(target=lambda i=i: results[i].extend(ours(*inputs[i]) for _ in range(200))) for i in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for tensors, ys in zip(inputs, results, strict=True):
        assert_right(problem, tensors, ys[0])
        assert [torch.equal(y, ys[0]) for y in ys] == [True] * 200


@pytest.mark.parametrize("tuning", [False, True])
def test_a_graph_capture_as_the_first_call(tuning, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", tuning)
    problem, inputs, ours = layer(23, 88)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ours(*inputs)
    inputs.x.normal_()
    graph.replay()
    assert_right(problem, inputs, y)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_each_call_of_a_chain_waits_for_the_one_before(layout):
    """The kernels overlap their launches, so one that read too early would see stale memory."""
    _, (x, w, bias), ours = layer(40, 72, layout=layout)

    def chain(wait):
        y = x
        for _ in range(12):
            y = ours(y, w, bias)
            wait()
        return y

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = chain(lambda: None)
    for _ in range(20):
        graph.replay()
        assert torch.equal(y, expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("channels", "filters", "groups"), [(514, 1, 1), (3, 520, 1), (520, 520, 520)])
def test_more_than_two_billion_elements(channels, filters, groups, layout):
    if torch.cuda.mem_get_info()[0] < 16e9:
        pytest.skip("needs 16 GB of GPU memory")
    shapes = (1, channels, 2048, 2048), (filters, channels // groups, 3, 3)
    problem = Problem(*shapes, (1, 1), (1, 1), (1, 1), groups, "float16", True, layout)
    x, w, bias = make_inputs(problem, "cuda")
    y = bind(convkit, problem, backend="triton")(x, w, bias)
    for rows, kept in [(slice(0, 4), slice(0, 3)), (slice(-4, None), slice(-3, None))]:
        exact = bind(F, problem)(x[:, :, rows].double(), w.double(), bias.double())
        assert error(y[:, :, kept], exact[:, :, kept]) < 2e-3
    del x, y
    torch.cuda.empty_cache()


def test_gradients_of_more_than_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB of GPU memory")
    problem = Problem((1, 514, 2048, 2048), (1, 514, 3, 3), (1, 1), (1, 1), (1, 1), 1, "float16")
    (x, w, _), dy = make_inputs(problem, "cuda"), make_gradient(problem, "cuda")
    _, dx, dw = with_backward(bind(convkit, problem, backend="triton"), dy)(x, w, None)
    _, exact_dx, exact_dw = with_backward(bind(F, problem), dy)(x[:, -1:].double(), w[:, -1:].double(), None)
    assert max(error(dx[:, -1:], exact_dx), error(dw[:, -1:], exact_dw)) < 4e-3
    del x, dx
    torch.cuda.empty_cache()


@pytest.mark.parametrize("make", [random_problem, random_transposed_problem])
@pytest.mark.parametrize("seed", range(200, 230))
def test_small_problems_whose_input_and_weight_differ_in_layout(make, seed):
    problem = make(seed, large=False)
    inputs, dy = make_inputs(problem, "cuda"), make_gradient(problem, "cuda")
    inputs = inputs._replace(w=in_layout(inputs.w, "contiguous" if problem.layout != "contiguous" else "channels_last"))
    ours, torchs = (
        with_backward(side, dy)(*inputs) for side in (bind(convkit, problem, backend="triton"), bind(F, problem))
    )
    verify_step(problem, inputs, dy, ours, torchs)


@pytest.mark.parametrize("seed", range(40))
def test_channels_last_depthwise_layers(seed):
    r = random.Random(seed)
    channels, axes = 4 * r.choice([1, 3, 8, 27]), range(r.choice([2, 2, 3]))
    kernel = (*(r.randint(1, 5) for _ in axes[1:]), r.choice([3, 4, 5, 7, 13]))
    dilation = (*(r.randint(1, 2) for _ in axes[1:]), 1)
    size = (d * (k - 1) + r.randint(1, 30) for k, d in zip(kernel, dilation, strict=True))
    stride, padding = (tuple(r.randint(low, high) for _ in axes) for low, high in ((1, 2), (0, 3)))
    shapes, dtype = ((r.randint(1, 5), channels, *size), (channels, 1, *kernel)), ("float16", "bfloat16", "float32")
    problem = Problem(*shapes, stride, padding, dilation, channels, dtype[seed % 3], seed % 2 == 0, "channels_last")
    inputs = make_inputs(problem, "cuda")
    assert_right(problem, inputs, bind(convkit, problem, backend="triton")(*inputs))


def test_mixed_devices_raise_as_torch_does():
    _, (x, w, _), ours = layer(8)
    with pytest.raises(RuntimeError, match="should be the same") as raised:
        ours(x, w.cpu(), None)
    assert raised.type is RuntimeError
