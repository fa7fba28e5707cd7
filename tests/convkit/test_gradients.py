"""Every backend's own backward pass."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import convkit
from convbench.timing.accuracy import verify_step
from convbench.timing.inputs import make_gradient, make_inputs
from convbench.timing.references import bind, with_backward
from convkit.backends import torch_faults
from tests.convkit.places import parse_problem, random_problem, random_transposed_problem
from tests.convkit.test_functional import VIEWS

UNREAD = {"x": [1, 9, 32, 32], "w": [3, 9, 5, 5], "stride": 3, "padding": 1, "bias": True}
SMALL = {
    "plain": {"x": [2, 4, 5, 4], "w": [6, 2, 2, 3], "stride": [2, 1], "padding": 1, "groups": 2},
    "transposed": {"x": [2, 4, 3], "w": [4, 3, 3], "stride": 2, "output_padding": 1, "transposed": True},
}


def check(place, problem, inputs=None, dy=None):
    inputs = inputs or make_inputs(problem, place.device)
    dy = make_gradient(problem, place.device) if dy is None else dy
    ours = with_backward(bind(convkit, problem, backend=place.backend), dy)(*inputs)
    unsafe = torch_faults.find(problem, torch.device(place.device))
    with torch.backends.mkldnn.flags(enabled=not unsafe, allow_tf32=None):
        torchs = with_backward(bind(F, problem), dy)(*inputs)
    verify_step(problem, inputs, dy, ours, torchs, place.ulps(problem))


@pytest.mark.parametrize("make", [random_problem, random_transposed_problem])
@pytest.mark.parametrize("seed", range(100, 124))
def test_random_problems_against_fp64(place, make, seed):
    place.thin_out(seed, 4)
    problem = make(seed, large=place.device == "cuda")
    if place.device == "cpu" and place.backend != "triton":
        problem = replace(problem, dtype="float32")
    try:
        check(place, problem)
    except convkit.UnsupportedError as error:
        assert place.backend in ("mkldnn", "cudnn") and "below the stride" in str(error)


def test_input_that_the_stride_leaves_unread(place):
    check(place, parse_problem(UNREAD))


@pytest.mark.parametrize("view", VIEWS)
def test_a_gradient_and_arguments_that_are_views(place, view):
    problem = parse_problem(SMALL["plain"] | {"bias": True, "dtype": str(place.dtype)[6:]})
    x, w, bias, dy = (VIEWS[view](place.randn, shape) for shape in (problem.x, problem.w, (6,), problem.y))
    check(place, problem, make_inputs(problem, place.device)._make((x, w, bias)), dy)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("x", [(2, 4, 6, 6), (4, 6, 6), (0, 4, 6, 6)])
def test_only_what_is_asked_for(place, which, x):
    tensors = [place.randn(*x), place.randn(8, 4, 2, 3), place.randn(8)]
    tensors[which].requires_grad_()
    ours, torchs = (
        torch.autograd.grad(conv(*tensors, padding="same").mul_(2).sum(), tensors[which])
        for conv in (place.conv, F.conv2d)
    )
    torch.testing.assert_close(ours, torchs, rtol=1e-2, atol=5e-2)


def test_autocast_gives_gradients_in_the_arguments_dtype(place):
    if place.backend == "mkldnn" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this CPU has no bf16")
    x, w = (place.randn(*shape).float().requires_grad_() for shape in [(1, 16, 6, 6), (8, 16, 3, 3)])
    with torch.autocast(place.device, torch.bfloat16):
        ours, torchs = (torch.autograd.grad(conv(x, w).sum(), (x, w)) for conv in (place.conv, F.conv2d))
    torch.testing.assert_close(ours, torchs, rtol=2e-2, atol=0.2)


def test_saved_tensors_that_come_back_in_another_layout(place):
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.contiguous(), lambda tensor: tensor):
        check(place, parse_problem(SMALL["plain"] | {"layout": "channels_last"}))


def test_a_changed_input_is_noticed(place):
    x, w = place.randn(1, 4, 6), place.randn(8, 4, 3).requires_grad_()
    y = place.conv(x, w)
    x.neg_()
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore:Input #")
@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_gradcheck(place, name):
    exact = place.backend in ("auto", "thnn", "cudnn")
    problem = parse_problem(SMALL[name] | {"bias": True, "dtype": "float64" if exact else "float32"})
    inputs = [tensor.requires_grad_() for tensor in make_inputs(problem, place.device)]
    # A convolution is linear in each argument, so a long step is as good as a short one.
    options = {"nondet_tol": 1e-9} if exact else {"eps": 0.5, "atol": 2e-2, "rtol": 2e-2, "fast_mode": True}
    assert torch.autograd.gradcheck(bind(convkit, problem, backend=place.backend), inputs, **options)


@pytest.mark.parametrize("name", SMALL)
def test_second_derivatives(place, name):
    problem = parse_problem(SMALL[name] | {"bias": True})
    inputs = [tensor.requires_grad_() for tensor in make_inputs(problem, place.device)]

    def penalty_gradient(convolution):
        [slope] = torch.autograd.grad(convolution(*inputs).square().sum(), inputs[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), inputs)

    ours = partial(penalty_gradient, bind(convkit, problem, backend=place.backend))
    if place.backend == "auto":
        torch.testing.assert_close(ours(), penalty_gradient(bind(F, problem)), rtol=2e-2, atol=1)
    else:
        with pytest.raises(convkit.UnsupportedError, match="second derivatives"):
            ours()


def test_a_gradient_never_loses_its_tangent(place):
    x, w, dy = place.randn(2, 16, 6, 6).requires_grad_(), place.randn(16, 16, 3, 3), place.randn(2, 16, 4, 4)

    def tangent(convolution):
        y = convolution(x, w)
        with forward_ad.dual_level():
            [gradient] = torch.autograd.grad(y, x, forward_ad.make_dual(dy, dy))
            return forward_ad.unpack_dual(gradient).tangent

    if place.backend == "auto":
        torch.testing.assert_close(tangent(place.conv), tangent(F.conv2d), rtol=1e-2, atol=5e-2)
    else:
        with pytest.raises(convkit.UnsupportedError, match="second derivatives"):
            tangent(place.conv)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("backend", ["mkldnn", "thnn"])
def test_a_named_backend_runs_its_own_backward_pass(backend, name, capfd):
    problem = parse_problem(SMALL[name] | {"bias": True})
    step = with_backward(bind(convkit, problem, backend=backend), make_gradient(problem, "cpu"))
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        step(*make_inputs(problem, "cpu"))
    primitives = [line for line in capfd.readouterr().out.splitlines() if ",exec," in line and "convolution" in line]
    assert len(primitives) == (3 if backend == "mkldnn" else 0)
