"""What `auto` runs on a CPU, under models that say one thing of every layer."""

import contextlib
import math
import random
from dataclasses import asdict

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import convkit
from convkit import dispatch
from convkit.backends import cpu_choice
from convkit.calibration import cpu, store
from convkit.calibration.cpu import FORWARD, INPUT_GRADIENT, PASSES, WEIGHT_GRADIENT
from convkit.calibration.trees import UNIT, Forest
from convkit.describe import describe
from convkit.dispatch import left_to_torch
from convkit.problem import Problem
from convkit.tuning import cache
from convkit.tuning import cpu as tuning

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs MKLDNN")

X, W = (2, 6, 9, 7), (4, 6, 3, 3)  # for which torch picks MKLDNN


@pytest.fixture(autouse=True)
def _no_models(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "SHIPPED", tmp_path / "shipped")
    dispatch.forget()
    yield
    dispatch.forget()


def install(shares, folder=None, hardware=None, processor=None, slowness=1000, threads=4096):
    """A model by which the backend that torch does not pick takes that share of torch's time, for each pass."""

    def constant(value):
        return asdict(Forest(["rank"], 1, round(math.log(value) / UNIT), [], [], []))

    content = {"processors": [processor or cpu.processor()], "threads": threads, "dtypes": ["bfloat16", "float32"]}
    for which, share in zip(PASSES, shares, strict=False):
        for side, value in (("torch", slowness), ("mkldnn", share), ("thnn", share)):
            content[cpu.forest_name(which, side)] = constant(value)
    return store.save(folder or store.SHIPPED, store.name_of("cpu", hardware or cpu.hardware()), content)


def choice(passes=(FORWARD,), x=X, w=W, options=(1, 0, 1, 1), dtype=torch.float32):
    call = describe(2, torch.ones(x, dtype=dtype), torch.ones(w, dtype=dtype), None, *options)[0]
    return cpu_choice.choose(call, passes)


def ran(function):
    with torch.autograd.profiler.profile() as profiler:
        function()
    return {event.name.removeprefix("aten::") for event in profiler.function_events}


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


def test_auto_takes_whichever_backend_torch_does_not_pick():
    assert choice() == ({}, "torch picks mkldnn, and no calibration covers this call")
    install([0.5])
    assert choice() == (
        {FORWARD: "thnn"},
        f"torch picks mkldnn, and thnn is 2.00× as fast by the calibration for {cpu.hardware()}",
    )
    assert choice(x=(1, *X[1:])).backends == {FORWARD: "mkldnn"}
    assert not choice(dtype=torch.float64).backends


@pytest.mark.parametrize(
    ("share", "timed", "same_kind"), [(0.93, False, False), (0.87, True, False), (0.8, True, True)]
)
def test_a_processor_that_was_not_timed_needs_a_clearer_win(share, timed, same_kind):
    install([share])
    assert bool(choice().backends) == timed
    install([share], processor="another")
    assert bool(choice().backends) == same_kind


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
@pytest.mark.parametrize(("shares", "taken"), [((0.5, 0.6), True), ((0.5, 0.8), False), ((2, 0.1), False)])
def test_an_unknown_kind_takes_only_what_wins_clearly_on_every_other(shares, taken):
    for kind, share in zip(("first", "second"), shares, strict=True):
        install([share], hardware=kind, processor=kind)
    assert bool(choice().backends) == taken


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
@pytest.mark.parametrize(("others", "threads", "taken"), [(0.8, 2, True), (2, 2, False), (0.8, 3, False), (2, 1, True)])
def test_more_threads_than_were_timed_need_the_word_of_other_kinds(others, threads, taken):
    install([0.8], threads=1)
    install([others], hardware="another", processor="another", threads=2)
    with setting(torch.set_num_threads, threads, torch.get_num_threads()):
        assert bool(choice().backends) == taken


def test_a_gain_must_pay_for_our_python():
    install([0.3] * 3, slowness=1.5)
    assert choice().backends and not choice(PASSES).backends
    assert choice(PASSES).why.endswith("which gains too little")


@pytest.mark.parametrize(
    ("x", "w", "layout", "is_mapped"),
    [
        ((8, 256, 64, 64), (96, 256, 1, 1), "contiguous", True),
        ((8, 255, 64, 64), (96, 255, 1, 1), "contiguous", False),
        ((8, 256, 64, 64), (96, 256, 1, 1), "channels_last", False),
        ((1, 2048, 4, 4), (512, 2048, 3, 3), "channels_last", True),
    ],
)
def test_the_fit_is_told_when_mkldnn_copies_a_tensor_of_32_mib(x, w, layout, is_mapped):
    features = cpu.features(Problem(x, w, (1, 1), (0, 0), (1, 1), layout=layout), 1)
    assert bool(features["mkldnn's mapped bytes per kiloflop"]) == is_mapped


def test_deterministic_mode_follows_only_the_shipped_model():
    install([2])
    install([0.5], store.users_folder())
    assert choice().backends
    with setting(torch.use_deterministic_algorithms, True, False):
        assert not choice().backends


def test_thnn_does_not_take_a_layer_whose_gemm_would_round_more():
    install([0.5])
    x, w = torch.randn(X), torch.randn(W)
    assert "_slow_conv2d_forward" in ran(lambda: convkit.conv2d(x, w))
    with setting(torch.set_float32_matmul_precision, "medium", "highest"):
        assert "mkldnn_convolution" in ran(lambda: convkit.conv2d(x, w))


def test_a_fault_overrules_the_model():
    install([0.5] * 3)
    backends, why = choice(PASSES, x=(2, 6, 1, 1), w=(4, 6, 1, 1), options=(3, 2, 1, 1))
    assert backends == dict.fromkeys(PASSES, "mkldnn") and "can crash" in why


@pytest.mark.parametrize("x", [X, (1, *X[1:])], ids=["thnn", "mkldnn"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("taken", PASSES)
def test_each_pass_of_a_training_call_has_its_own_backend(taken, layout, x):
    install([0.5 if which == taken else 2 for which in PASSES])
    assert list(choice(PASSES, x).backends) == [taken]
    inputs = [torch.randn(x).contiguous(memory_format=layout), torch.randn(W), torch.randn(W[0])]
    inputs = [tensor.requires_grad_() for tensor in inputs]

    def step(library):
        y = library.conv2d(*inputs)
        return y, *torch.autograd.grad(y, inputs, y.detach())

    found, expected = step(convkit), step(F)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
    assert [tensor.stride() for tensor in found[:2]] == [tensor.stride() for tensor in expected[:2]]
    assert ran(lambda: step(convkit)) != ran(lambda: step(F))


@pytest.mark.parametrize("x", [X, (1, *X[1:])], ids=["thnn", "mkldnn"])
def test_a_gradient_with_a_tangent_goes_to_torch(x):
    install([0.3] * 3)
    inputs = [torch.randn(shape, requires_grad=True) for shape in (x, W, W[0])]

    def tangents(y):
        with forward_ad.dual_level():
            gradients = torch.autograd.grad(y, inputs, forward_ad.make_dual(torch.ones_like(y), y.detach()))
            return [forward_ad.unpack_dual(gradient).tangent for gradient in gradients]

    y = convkit.conv2d(*inputs)
    assert y.grad_fn.name() == "_ConvolutionBackward"
    torch.testing.assert_close(tangents(y), tangents(F.conv2d(*inputs)), rtol=1e-4, atol=1e-3)


def odd_call(generator):
    """A function's name, the shapes of its tensors, a layout for each, and its options."""
    rank, groups, transposed = generator.choice([1, 2, 2, 3]), generator.choice([1, 1, 2]), generator.random() < 0.3
    channels, filters = generator.choices([1, 2, 3, 8, 17], k=2)
    sizes, kernel, stride, padding, dilation = (
        generator.choices(values, k=rank)
        for values in ([1, 2, 5, 11], [1, 1, 2, 3], [1, 1, 2, 3], [0, 1], [1, 1, 1, 2])
    )
    w = (channels * groups, filters) if transposed else (filters * groups, channels)
    layouts = [
        lambda tensor: tensor,
        lambda tensor: tensor.movedim(1, -1).contiguous().movedim(-1, 1),
        lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
    ]
    shapes = (generator.choice([1, 1, 3]), channels * groups, *sizes), (*w, *kernel), (filters * groups,)
    options = (stride, padding, 0, groups, dilation) if transposed else (stride, padding, dilation, groups)
    return f"conv{'_transpose' * transposed}{rank}d", shapes, [*generator.choices(layouts, k=2), layouts[0]], options


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_the_other_backend_is_right_on_odd_layers_in_any_layouts(dtype, tolerance):
    install([0.3] * 3)
    generator, taken = random.Random(0), 0
    torch.manual_seed(0)
    for _ in range(500):
        name, shapes, layouts, options = odd_call(generator)
        inputs = [layout(torch.randn(shape, dtype=dtype)) for shape, layout in zip(shapes, layouts, strict=True)]
        inputs = [tensor.requires_grad_() for tensor in inputs]
        exact = [t.detach().double().clone(memory_format=torch.contiguous_format).requires_grad_() for t in inputs]
        try:
            expected = getattr(F, name)(*exact, *options)
            dy = torch.randn_like(expected, dtype=dtype)
            expected = expected, *torch.autograd.grad(expected, exact, dy.double())
        except RuntimeError:  # the kernel or the padding is too large
            continue
        if dy.numel():
            y = getattr(convkit, name)(*inputs, *options)
            taken += y.grad_fn.name() == "_ConvolutionBackward"
            for ours, truth in zip((y, *torch.autograd.grad(y, inputs, dy)), expected, strict=True):
                assert (ours - truth).abs().max() <= tolerance * (truth.abs().max() + 1), (name, shapes, options)
    assert taken > 200 or dtype is torch.bfloat16  # which MKLDNN runs only on some CPUs


def test_only_the_gradients_that_are_needed_count():
    install([2, 0.5, 2])
    assert choice((FORWARD, INPUT_GRADIENT)).backends and not choice((FORWARD, WEIGHT_GRADIENT)).backends
    x, w = torch.randn(X), torch.randn(W, requires_grad=True)
    assert convkit.conv2d(x, w).grad_fn.name() == "ConvolutionBackward0"
    assert convkit.conv2d(x.requires_grad_(), w).grad_fn.name() != "ConvolutionBackward0"


def test_explain_says_why():
    install([0.5])
    model = convkit.convert(torch.nn.Conv2d(6, 4, 3), frozen=False)
    with torch.no_grad():
        model(torch.randn(X))
    [layer] = explanation = convkit.explain(model, quiet=True)
    assert (layer.backend, layer.choice) == ("thnn", choice().why)
    assert layer.choice in str(explanation)


def under(context):
    def call(x, w):
        with context():
            convkit.conv2d(x, w)

    return call


OTHER_CALLS = {
    "fp64": lambda x, w: convkit.conv2d(x.double(), w.double()),
    "channels-last weight": lambda x, w: convkit.conv2d(x, w.to(memory_format=torch.channels_last)),
    "bias": lambda x, w: convkit.conv2d(x, w, w.new_ones(len(w))),
    "stride": lambda x, w: convkit.conv2d(x, w, None, 2),
    "batch": lambda x, w: convkit.conv2d(x.repeat(2, 1, 1, 1), w),
    "training": under(torch.enable_grad),
    "autocast": under(lambda: torch.autocast("cpu")),
    "no mkldnn": under(lambda: torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)),
    "rounding": under(lambda: setting(torch.set_float32_matmul_precision, "medium", "highest")),
    "deterministic": under(lambda: setting(torch.use_deterministic_algorithms, True, False)),
    "more threads": under(lambda: setting(torch.set_num_threads, torch.get_num_threads() + 1, torch.get_num_threads())),
}


@pytest.mark.parametrize("other", OTHER_CALLS)
@torch.no_grad()
def test_a_call_that_was_left_to_torch_decides_no_other_of_its_shape(other):
    x, w = torch.randn(X), torch.randn(W, requires_grad=True)
    call = describe(2, x, w, None, 1, 0, 1, 1)[0]
    cache.store(tuning._path(call), call, tuning.Tuned({"torch": 1.0, "thnn": 0.1}))
    for _ in range(2):
        OTHER_CALLS[other](x, w)
    operators = ran(lambda: convkit.conv2d(x, w))
    assert "_slow_conv2d_forward" in operators and "conv2d" not in operators


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_call_that_was_left_to_torch_is_recognised_with_any_weight(mode):
    x, w, stride = torch.randn(X), torch.nn.Parameter(torch.randn(W)), [1, 1]
    convkit.conv2d(x, w.detach(), None, stride)
    with mode():
        convkit.conv2d(x, w, None, stride)
        assert left_to_torch.why(x, w, None, (stride, 0, 1, 1))
        assert left_to_torch.why(x, torch.nn.Parameter(w), None, (stride, 0, 1, 1))
        stride[0] = 2
        assert not left_to_torch.why(x, w, None, (stride, 0, 1, 1))
