"""The layers that torch gets wrong or crashes on are right on every way through convkit."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import convkit
from convkit import dispatch
from convkit.backends import mkldnn, torch_faults
from convkit.describe import per_axis
from convkit.dispatch import operators, portable
from convkit.problem import Problem
from convkit.torch_internals import suggest_memory_format
from tests.convkit.places import random_problem, random_transposed_problem

CPU = torch.device("cpu")


def problem(x, w, stride=1, padding=0, dilation=1, **fields):
    sizes = [n if isinstance(n, tuple) else (n,) * (len(x) - 2) for n in (stride, padding, dilation)]
    return Problem(x, w, *sizes, **{"bias": True, "layout": "channels_last"} | fields)


# These end the process, or return garbage, on any x86 CPU that oneDNN has a kernel for their dtype on.
EVERYWHERE = {
    "only padding, 1d": problem((2, 2, 1), (3, 2, 2), 4, 3, 2),
    "only padding, wide": problem((2, 16, 1), (16, 16, 2), 2, 3, 2),
    "only padding, 2d": problem((3, 48, 2, 1), (24, 16, 2, 5), (1, 4), (5, 11), (3, 2), groups=3),
    "only padding, 3d": problem((3, 32, 7, 7, 2), (32, 32, 3, 1, 1), (1, 2, 4), (0, 2, 2), (1, 1, 3)),
    "only padding, transposed": problem((2, 16, 3), (16, 16, 2), 2, 3, 2, transposed=True),
    "overpadded volume": problem((2, 8, 3, 4, 5), (8, 8, 1, 3, 2), (1, 2, 1), (2, 2, 0)),
    "strided 1x1": problem((2, 3, 64, 64), (8, 3, 1, 1), 2),
    "strided 1x1, transposed": problem((8, 7, 15, 32), (7, 2, 1, 1), (2, 1), transposed=True, output_padding=(1, 0)),
    "one filter": problem((2, 16, 3, 4), (16, 1, 3, 3), 2, transposed=True),
    "thin, 1d": problem((2, 16, 1), (32, 16, 3), 2, 2, dtype="bfloat16"),
    "thin, 3d": problem((1, 8, 2, 5, 3), (3, 8, 3, 3, 3), (1, 4, 1), (1, 0, 1), dtype="bfloat16"),
    "thin, transposed": problem((2, 32, 2), (32, 16, 3), 2, 2, dtype="bfloat16", transposed=True),
}
WITH_AVX512 = {
    "one column": problem((2, 16, 8, 4), (16, 16, 4, 4), 4, dtype="bfloat16"),
    "one column, 3d": problem((3, 31, 12, 14, 4), (96, 31, 3, 3, 3), 3, dtype="bfloat16", layout="contiguous"),
    "one column, transposed": problem((2, 96, 5, 1), (96, 3, 2, 2), 2, dtype="bfloat16", transposed=True),
}
WITH_AMX = {
    "one column, depthwise": problem((2, 8, 5, 3), (8, 1, 3, 3), 2, dtype="bfloat16", groups=8),
    "one column, fp16": problem((1, 3, 4, 1), (24, 3, 2, 1), (1, 2), (0, 1), (1, 2), dtype="float16"),
    "skipped rows": problem((1, 32, 67, 4), (48, 32, 1, 1), (3, 1), (0, 1), dtype="bfloat16"),
}
FAULTY = EVERYWHERE | WITH_AVX512 | WITH_AMX


def options(p):
    if p.transposed:
        return p.stride, p.padding, p.extra, p.groups, p.dilation
    return p.stride, p.padding, p.dilation, p.groups


def function(library, p, **backend):
    convolve = getattr(library, f"conv{'_transpose' * p.transposed}{p.rank}d")
    return lambda x, w, bias: convolve(x, w, bias, *options(p), **backend)


def operator(p):
    arguments = (p.stride, p.padding, p.dilation, p.transposed, p.extra, p.groups, "auto")
    return lambda x, w, bias: torch.ops.convkit.convolution(x, w, bias, *arguments)


def layer(p, w, bias, **settings):
    extra = {"output_padding": p.extra} if p.transposed else {}
    module = getattr(torch.nn, f"Conv{'Transpose' * p.transposed}{p.rank}d")(
        p.x[1], p.y[1], p.w[2:], p.stride, p.padding, dilation=p.dilation, groups=p.groups, **extra
    )
    module.weight.data, module.bias.data = w, bias
    return convkit.convert(module, **settings)


def tensors(p):
    """Input, weight, bias and the result's gradient."""
    torch.manual_seed(0)
    made = [torch.randn(shape).to(getattr(torch, p.dtype)) for shape in (p.x, p.w, p.y[1:2], p.y)]
    if p.layout == "contiguous":
        return made
    return [t.movedim(1, -1).contiguous().movedim(-1, 1) if t.dim() > 1 else t for t in made]


def step(convolve, x, w, bias, dy, create_graph=False):
    leaves = [tensor.detach().requires_grad_() for tensor in (x, w, bias)]
    y = convolve(*leaves)
    return y, *torch.autograd.grad(y, leaves, dy, create_graph=create_graph)


def transformed_step(convolve, x, w, bias, dy):
    y, pull_back = torch.func.vjp(convolve, x, w, bias)
    return y, *pull_back(dy)


def counted_step(*arguments):
    with FlopCounterMode(display=False):
        return step(*arguments)


@torch.enable_grad()
def assert_right(p, found):
    expected = step(function(F, p), *(tensor.double() for tensor in tensors(p)))
    for ours, exact in zip(found, expected, strict=False):
        assert ours.dtype == getattr(torch, p.dtype)
        tolerance = (1e-5 if p.dtype == "float32" else 0.03) * exact.abs().max().item()
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance, msg=lambda text: f"{p}: {text}")


def check_eagerly():
    for p in FAULTY.values():
        x, w, bias, _ = given = tensors(p)
        auto = function(convkit, p)
        with torch.no_grad():  # that torch may have this call says nothing of one that needs a gradient
            assert_right(p, [auto(x, w, bias)])
            for channels_last in (False, True):
                assert_right(p, [layer(p, w, bias, frozen=True, channels_last=channels_last)(x)])
        for run in (step, partial(step, create_graph=True), transformed_step, counted_step):
            assert_right(p, run(auto, *given))
        assert_right(p, step(operator(p), *given))
        assert_right(p, step(function(convkit, p, backend="thnn"), *given))
        if mkldnn.takes(p, backward=True):
            assert_right(p, step(function(convkit, p, backend="mkldnn"), *given))


class Tagged(torch.Tensor):
    """A subclass that only passes functions on, so its data reaches torch's kernels."""


class Special(torch.Tensor):
    """A subclass with operators of its own, which a copy or a cast might not keep."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        return super().__torch_function__(function, types, arguments, keywords)


class Calling(torch.nn.Module):
    def __init__(self, convolve):
        super().__init__()
        self.convolve = convolve

    def forward(self, x, w, bias):
        return self.convolve(x, w, bias)


def check_when_recorded_or_subclassed():
    warnings.simplefilter("error", torch.jit.TracerWarning)
    for p in FAULTY.values():
        given, auto = tensors(p), function(convkit, p)
        example = tuple(given[:3])
        with torch.no_grad():  # a program may be trained, however it was recorded
            traced = torch.jit.trace(auto, example, check_trace=False)  # its check allows no rounding of bf16
            programs = [traced, torch.export.export(Calling(auto), example).module()]
        for program in programs:
            assert "convkit." not in program.code and "float64" not in program.code
            assert_right(p, step(program, *given))
        assert_right(p, step(lambda x, w, bias, auto=auto: auto(x, w.as_subclass(Tagged), bias), *given))

    for name in ("only padding, 2d", "only padding, 3d", "only padding, transposed", "overpadded volume"):
        p = EVERYWHERE[name]
        x, w, bias, _ = tensors(replace(p, layout="contiguous"))
        with torch.no_grad():
            y = function(convkit, p)(*(TwoTensor(t, t.clone()) for t in tensors(p)[:3]))
            assert_right(p, [y.a])
            model, large = layer(p, w, bias, channels_last=True), torch.randn(*p.x[:2], *[12] * p.rank)
            model(large)
            assert_right(p, [torch.jit.trace(model, large)(x)])
            assert_right(p, [torch.export.export(model, (x,), strict=True).module()(x)])


def check_under_inductor():
    for name in ("only padding, 1d", "only padding, 3d", "strided 1x1", "one filter", "thin, transposed"):
        p = FAULTY[name]
        torch.compiler.reset()
        x, w, bias, dy = tensors(replace(p, layout="contiguous"))  # Inductor picks the layout
        assert_right(p, step(torch.compile(function(convkit, p), fullgraph=True), x, w, bias, dy))
        with torch.no_grad(), torch._inductor.config.patch(freezing=True):
            assert_right(p, [torch.compile(layer(p, w, bias, channels_last=True), fullgraph=True)(x)])


@pytest.mark.parametrize(
    "check",
    [
        "check_eagerly",
        "check_when_recorded_or_subclassed",
        pytest.param("check_under_inductor", marks=pytest.mark.slow),
    ],
)
def test_every_faulty_layer_is_right(check):
    """In a process of its own, in which glibc fills memory that nothing wrote with huge numbers."""
    script = f"from tests.convkit.backends.test_torch_faults import {check}; {check}()"
    environment = os.environ | {"MALLOC_PERTURB_": "1", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.fixture
def cpu_with(monkeypatch):
    def pretend(*, avx512, amx):
        monkeypatch.setattr(torch_faults, "has_avx512", lambda: avx512)
        monkeypatch.setattr(torch_faults, "has_amx", lambda: amx)
        dispatch.forget()
        operators._gradients.clear()

    yield pretend
    dispatch.forget()
    operators._gradients.clear()


@pytest.mark.parametrize(
    ("avx512", "amx", "faulty"),
    [(False, False, EVERYWHERE), (True, False, EVERYWHERE | WITH_AVX512), (True, True, FAULTY)],
)
def test_which_cpu_has_which_fault(cpu_with, avx512, amx, faulty):
    cpu_with(avx512=avx512, amx=amx)
    found = {name for name, p in FAULTY.items() if torch_faults.find(p, CPU)}
    assert found - {"one column, fp16"} == faulty.keys() - {"one column, fp16"}  # which also reads only padding
    assert not any(torch_faults.find(p, torch.device("cuda")) for p in FAULTY.values())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_layers_of_ordinary_models_are_left_to_torch(cpu_with, dtype):
    cpu_with(avx512=True, amx=True)
    for p in [
        problem((8, 3, 224, 224), (64, 3, 7, 7), 2, 3),
        problem((8, 1, 28, 28), (16, 1, 3, 3), 2, 1),
        problem((8, 64, 56, 56), (128, 64, 1, 1), 2),
        problem((8, 512, 1, 1), (512, 512, 3, 3), 1, 1),
        problem((8, 672, 14, 14), (672, 1, 5, 5), 2, 2, groups=672),
        problem((8, 256, 16, 16), (256, 256, 3, 3), 1, 36, 36),
        problem((8, 3, 224, 224), (768, 3, 16, 16), 16),
        problem((8, 64, 16, 16), (64, 3, 4, 4), 2, 1, transposed=True),
        problem((1, 64, 8, 32, 32), (64, 64, 3, 3, 3), 1, 2, 2),
    ]:
        assert torch_faults.find(replace(p, dtype=dtype), CPU) is None


@pytest.mark.parametrize("name", [*WITH_AVX512, *WITH_AMX, "one filter"])
@pytest.mark.parametrize("way", [partial(function, convkit), operator], ids=["auto", "operator"])
def test_faults_without_a_remedy_keep_every_pass_from_onednn(cpu_with, name, way):
    cpu_with(avx512=True, amx=True)
    p = FAULTY[name]
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        found = step(way(p), *tensors(p))
    assert_right(p, found)
    ran = {event.name for event in profiler.events()}
    assert "aten::convolution_backward" not in ran
    assert name == "one filter" or "aten::convolution" not in ran


@pytest.mark.parametrize("name", FAULTY)
def test_a_subclass_weight_never_reaches_a_faulty_kernel_and_is_never_copied(cpu_with, name):
    cpu_with(avx512=True, amx=True)
    p, reached = FAULTY[name], []

    def noting(rank, x, w, bias, options):
        last = any(suggest_memory_format(tensor) != torch.contiguous_format for tensor in (x, w))
        stride, padding, dilation = (per_axis(option, rank) for option in options[:3])
        sizes = {"x": tuple(x.shape), "stride": stride, "padding": padding, "dilation": dilation}
        extra = per_axis(options[4], rank) if p.transposed else ()
        reached.append((w, replace(p, **sizes, output_padding=extra, layout="channels_last" if last else "contiguous")))
        return dispatch.by_torch(rank, x, w, bias, options)

    def convolve(x, w, bias):
        given = (p.stride, p.padding, p.dilation, p.groups, *([p.extra] if p.transposed else []))
        y = portable.convolve(noting, w.dtype, p.rank, x, special := w.as_subclass(Special), bias, given)
        [(weight, called)] = reached
        assert weight is special and not torch_faults.find(called, CPU)
        return y

    assert_right(p, step(convolve, *tensors(p)))


def test_a_channels_last_subclass_weight_of_a_strided_1x1_layer():
    for channels in (2, 3, 5, 7):
        x = torch.randn(4, channels, 32, 32).contiguous(memory_format=torch.channels_last)
        w = torch.randn(32, channels, 1, 1).to(memory_format=torch.channels_last).requires_grad_()
        [found] = torch.autograd.grad(convkit.conv2d(x, w.as_subclass(Special), stride=2).square().mean(), w)
        [expected] = torch.autograd.grad(F.conv2d(x.double(), w.double(), stride=2).square().mean(), w)
        torch.testing.assert_close(found.as_subclass(torch.Tensor), expected)


@pytest.mark.parametrize("name", [*WITH_AVX512, *WITH_AMX])
def test_an_exported_layer_that_is_wrong_in_half_precision_runs_in_fp32(cpu_with, name):
    cpu_with(avx512=True, amx=True)
    p = FAULTY[name]
    program = torch.export.export(Calling(function(convkit, p)), tuple(tensors(p)[:3])).run_decompositions()
    [convolution] = program.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    assert convolution.meta["val"].dtype == torch.float32
    assert_right(p, [program.module()(*tensors(p)[:3])])


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_keeps_its_sizes_dynamic_and_a_contiguous_layer_as_it_is(strict):
    model = convkit.convert(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1, 2), torch.nn.Conv2d(8, 8, 3, 2, 1)))
    sizes = [{2: torch.export.Dim("height", min=8), 3: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(model, (torch.randn(2, 3, 16, 16),), dynamic_shapes=sizes, strict=strict)
    called = [node.target for node in program.graph.nodes if isinstance(node.meta.get("val"), torch.Tensor)]
    assert [target for target in called if callable(target)] == [torch.ops.aten.conv2d.default] * 2


def test_a_shape_that_torch_may_have_in_fp32_is_still_guarded_under_autocast(cpu_with):
    cpu_with(avx512=True, amx=False)
    p = replace(WITH_AVX512["one column"], dtype="float32")
    x, w, bias, _ = tensors(p)
    module = layer(p, w, bias)
    with torch.no_grad():
        module(x)
        with torch.autocast("cpu", torch.bfloat16):
            module(x)
    assert convkit.explain(module, quiet=True)[0].backend == "thnn"


@pytest.mark.parametrize("make", [random_problem, random_transposed_problem])
def test_a_compiler_suspects_every_layer_that_has_a_fault(cpu_with, make):
    cpu_with(avx512=True, amx=True)
    faulty = [p for seed in range(1500) if torch_faults.find(p := make(seed, large=False), CPU)]
    assert len(faulty) > 100
    for p in faulty:
        x, w = (torch.empty(shape, dtype=getattr(torch, p.dtype)) for shape in (p.x, p.w))
        arguments = (p.stride, p.padding, p.dilation, p.groups, p.extra)[: 4 + p.transposed]
        assert dispatch.is_suspect(p.rank, x, w, None, arguments), p


def test_a_dynamic_size_goes_to_torch_for_as_long_as_that_is_safe():
    torch.compiler.reset()
    p, graphs = EVERYWHERE["only padding, wide"], []
    _, w, bias, _ = tensors(p)

    def backend(graph, inputs):
        graphs.append("convkit.convolution" in graph.code)
        return graph

    compiled = torch.compile(function(convkit, p), backend=backend, dynamic=True, fullgraph=True)
    for length in (40, 9, 23, 1):
        assert compiled(torch.randn(2, 16, length), w, bias).shape == replace(p, x=(2, 16, length)).y
    assert graphs == [False, True]
