"""Transposed convolutions give torch's answer, in torch's layout, or raise as torch does."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import convkit
from convbench.timing.accuracy import verify
from convbench.timing.inputs import make_inputs
from convbench.timing.references import bind
from tests.convkit.places import assert_same_layout, random_transposed_problem
from tests.convkit.test_functional import VIEWS


@pytest.fixture
def as_torch(place):
    return partial(place.assert_as_torch, kind="conv_transpose")


@pytest.mark.parametrize("seed", range(45))
def test_random_problems_against_fp64(place, seed):
    place.thin_out(seed, 4)
    problem = random_transposed_problem(seed, large=place.device == "cuda")
    if place.device == "cpu" and place.backend != "triton":
        problem = replace(problem, dtype="float32")
    inputs = make_inputs(problem, place.device, seed)
    ours = bind(convkit, problem, backend=place.backend)
    if place.backend in ("mkldnn", "cudnn") and any(map(int.__ge__, problem.extra, problem.stride)):
        with pytest.raises(convkit.UnsupportedError, match="below the stride"):
            ours(*inputs)
        return
    y, torchs = ours(*inputs), bind(F, problem)(*inputs)
    verify(problem, inputs, y, torchs, place.ulps(problem))
    assert_same_layout(y, torchs)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("which", range(3))
def test_views(place, as_torch, view, which):
    shapes = [(1, 16, 7, 7), (16, 3, 3, 3), (3,)]
    tensors = [place.randn(*shape) for shape in shapes]
    tensors[which] = VIEWS[view](place.randn, shapes[which])
    as_torch(*tensors, stride=2, padding=1, output_padding=1)


@pytest.mark.parametrize("x", [(0, 4, 6, 5), (4, 6, 5)])
def test_an_empty_batch_or_none(place, as_torch, x):
    as_torch(place.randn(*x), place.randn(4, 6, 3, 3), place.randn(6), stride=2)


@pytest.mark.parametrize(("groups", "c", "k"), [(1, 24, 24), (1, 24, 2), (8, 4, 4), (6, 1, 2)])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (2, 3)])
def test_nan_reaches_only_the_outputs_that_read_it(place, groups, c, k, kernel, stride):
    if place.device == "cuda" and place.backend != "triton":
        pytest.skip("cuDNN itself spreads it")
    x, w = place.randn(3, groups * c, 9), place.randn(groups * c, k, kernel)
    x[1, -1, 0] = x[1, -1, 5] = torch.nan
    options = {"stride": stride, "padding": 1, "groups": groups}
    expected = F.conv_transpose1d(x.cpu().double(), w.cpu().double(), **options).isfinite()
    assert torch.equal(place.conv(x, w, kind="conv_transpose", **options).isfinite().cpu(), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"output_padding": 1},
        {"output_padding": None},
        {"stride": 2, "output_padding": -1},
        {"stride": 0},
        {"padding": "same"},
        {"padding": 9},
        {"groups": 3},
        {"bias": 4},
    ],
    ids=str,
)
def test_bad_arguments_raise_as_torch_does(place, options):
    x, w = place.randn(1, 4, 6, 6), place.randn(4, 8, 3, 3)
    options = options | ({"bias": place.randn(options["bias"])} if "bias" in options else {})
    with pytest.raises((RuntimeError, TypeError)) as torchs:
        F.conv_transpose2d(x, w, **options)
    with pytest.raises(torchs.type) as ours:
        place.conv(x, w, kind="conv_transpose", **options)
    assert ours.type is torchs.type
