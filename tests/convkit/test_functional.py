"""Every backend gives torch's answer, in torch's layout, or raises as torch does."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import convkit
from convbench.timing.accuracy import ULPS, verify
from convbench.timing.inputs import make_inputs
from convbench.timing.references import bind, reference
from convkit.describe import describe
from tests.convkit.places import assert_same_layout, random_problem

CL = torch.channels_last


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_against_fp64(place, seed):
    place.thin_out(seed, 2)
    problem = random_problem(seed, large=place.device == "cuda")
    inputs = make_inputs(problem, place.device, seed)
    try:
        y = bind(convkit, problem, backend=place.backend)(*inputs)
    except convkit.UnsupportedError as error:
        assert place.backend == "mkldnn" and problem.dtype != "float32"
        assert any(why in str(error) for why in ("this CPU lacks", "wrong on this CPU", "wrong on a CPU with AMX"))
        problem = replace(problem, dtype="float32")
        inputs = make_inputs(problem, place.device, seed)
        y = bind(convkit, problem, backend=place.backend)(*inputs)
    verify(
        problem,
        inputs,
        y,
        reference(problem, place.backend)(*inputs),
        place.ulps(problem) if place.backend == "auto" else ULPS,
    )
    assert_same_layout(y, bind(F, problem)(*inputs))


@pytest.mark.parametrize("x_last", [False, True])
@pytest.mark.parametrize("w_last", [False, True])
@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((1, 1, 20, 20), (64, 1, 3, 3)),
        ((2, 4, 8, 8), (16, 4, 3, 3)),
        ((2, 16, 1, 1), (8, 16, 1, 1)),
        ((2, 16, 6, 6), (8, 16, 1, 1)),
        ((2, 16, 3, 3), (8, 16, 3, 3)),
        ((2, 16, 7, 5), (1, 16, 3, 3)),
        ((2, 32, 7, 5), (16, 32, 3, 3)),
    ],
)
def test_layouts_that_are_mixed_or_ambiguous(place, x, w, x_last, w_last):
    x, w = place.randn(*x), place.randn(*w)
    place.assert_as_torch(x.to(memory_format=CL) if x_last else x, w.to(memory_format=CL) if w_last else w)


VIEWS = {
    "sliced": lambda new, shape: new(*shape[:-1], 2 * shape[-1])[..., ::2],
    "transposed": lambda new, shape: new(*reversed(shape)).permute(*reversed(range(len(shape)))),
    "expanded": lambda new, shape: new(1, *shape[1:]).expand(shape),
    "unaligned": lambda new, shape: new(torch.Size(shape).numel() + 1)[1:].view(shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("shapes", [[(2, 1, 11, 9), (8, 1, 5, 2), (8,)], [(2, 32, 8, 8), (16, 32, 1, 1), (16,)]])
def test_views(place, view, which, shapes):
    tensors = [place.randn(*shape) for shape in shapes]
    place.assert_as_torch(*tensors)  # what was prepared for dense tensors must not be misused
    tensors[which] = VIEWS[view](place.randn, shapes[which])
    place.assert_as_torch(*tensors)
    place.assert_as_torch(*tensors, stride=(2, 1), padding=(0, 1))


@pytest.mark.parametrize("x", [(0, 3, 10, 5), (3, 10, 5)])
def test_an_empty_batch_or_none(place, x):
    place.assert_as_torch(place.randn(*x), place.randn(16, 3, 3, 3), place.randn(16))


@pytest.mark.parametrize("padding", ["same", "valid", [1], [2, 1]])
@pytest.mark.parametrize(("kernel", "dilation"), [((3, 5), (2, 3)), ((2, 4), 1), ((4, 3), (3, 1))])
def test_ways_to_give_padding(place, padding, kernel, dilation):
    x, w = place.randn(1, 3, 14, 15), place.randn(8, 3, *kernel)
    place.assert_as_torch(x, w, padding=padding, dilation=dilation)
    place.assert_as_torch(x[0], w, padding=padding, dilation=dilation)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize(("groups", "c", "k"), [(1, 1, 1), (1, 24, 8), (2, 24, 8), (2, 32, 16), (8, 4, 4), (6, 1, 2)])
def test_nan_reaches_only_the_outputs_that_read_it(place, value, groups, c, k):
    x, w = place.randn(3, groups * c, 14), place.randn(groups * k, c, 3)
    x[1, (groups - 1) * c, 0] = x[1, (groups - 1) * c, 7] = value
    expected = F.conv1d(x.cpu().double(), w.cpu().double(), padding=1, groups=groups).isfinite()
    if place.device == "cuda" and place.backend != "triton" and groups > 1:
        expected = expected & F.conv1d(x, w, padding=1, groups=groups).isfinite().cpu()  # cuDNN merges groups
        assert place.conv(x, w, padding=1, groups=groups).isfinite().cpu()[expected].all()
    else:
        assert torch.equal(place.conv(x, w, padding=1, groups=groups).isfinite().cpu(), expected)


def test_autocast(place):
    x, w, bias = (place.randn(*shape).float() for shape in [(1, 16, 6, 6), (8, 16, 3, 3), (8,)])
    if place.backend == "mkldnn" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this CPU has no bf16")
    with torch.autocast(place.device, torch.bfloat16):
        place.assert_as_torch(x, w, bias)
        assert place.conv(x, w, bias).dtype == torch.bfloat16


BAD = {
    "mixed dtypes": lambda x, w: ((x, w.double()), {}),
    "bias dtype": lambda x, w: ((x, w, w.new_ones(8).double()), {}),
    "bias size": lambda x, w: ((x, w, w.new_ones(7)), {}),
    "channels": lambda x, w: ((x[:, :3], w), {}),
    "large kernel": lambda x, w: ((x[:, :, :2], w), {}),
    "zero stride": lambda x, w: ((x, w), {"stride": 0}),
    "negative padding": lambda x, w: ((x, w), {"padding": -1}),
    "three strides": lambda x, w: ((x, w), {"stride": (1, 1, 1)}),
    "float stride": lambda x, w: ((x, w), {"stride": 1.5}),
    "strided same": lambda x, w: ((x, w), {"stride": 2, "padding": "same"}),
    "unknown padding": lambda x, w: ((x, w), {"padding": "full"}),
    "groups": lambda x, w: ((x, w), {"groups": 3}),
    "rank": lambda x, w: ((x[0, 0], w), {}),
    "no tensor": lambda x, w: ((x.tolist(), w), {}),
}


@pytest.mark.parametrize("bad", BAD)
def test_bad_arguments_raise_as_torch_does(place, bad):
    args, options = BAD[bad](place.randn(1, 4, 6, 6), place.randn(8, 4, 3, 3))
    with pytest.raises((RuntimeError, TypeError, ValueError)) as torchs:
        F.conv2d(*args, **options)
    with pytest.raises(torchs.type) as ours:
        place.conv(*args, **options)
    assert ours.type is torchs.type
    assert ours.type is TypeError or str(ours.value) == str(torchs.value)  # a TypeError lists the arguments


@pytest.mark.parametrize(("bad", "good"), [(1.0, 1), ((1, 1.0), (1, 1)), ([2.0, 1], [2, 1])])
def test_a_float_is_told_from_the_integer_that_it_equals(place, bad, good):
    x, w = place.randn(1, 4, 6, 6), place.randn(8, 4, 3, 3)
    for _ in range(2):
        with pytest.raises(TypeError, match="padding"):
            place.conv(x, w, padding=bad)
        place.assert_as_torch(x, w, padding=good)


def test_tf32_is_off_wherever_torch_turns_it_off(monkeypatch):
    def rounds():
        with FakeTensorMode():
            x, w = torch.empty(1, 8, 4, 4, device="cuda"), torch.empty(8, 8, 1, 1, device="cuda")
            return describe(2, x, w, None, 1, 0, 1, 1)[0].tf32

    assert rounds()
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    assert not rounds()
    matmul = torch.backends.cuda.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert rounds()
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert not rounds()
    finally:
        matmul.fp32_precision = usual


@pytest.mark.gpu
def test_without_cudnn_auto_is_as_exact_as_torch(monkeypatch):
    x, w = torch.randn(2, 64, 16, 16, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
    convkit.conv2d(x, w)
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    torch.testing.assert_close(convkit.conv2d(x, w).double(), F.conv2d(x.double(), w.double()), rtol=0, atol=1e-3)


def test_no_result_is_cut_off_from_forward_ad(place):
    x, w = place.randn(1, 4, 6, 6), place.randn(8, 4, 3, 3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        if place.backend == "auto":
            assert forward_ad.unpack_dual(place.conv(dual, w)).tangent is not None
        else:
            with pytest.raises(convkit.UnsupportedError, match="forward-mode"):
                place.conv(dual, w)


def test_changed_weights_change_the_result(place):
    x, w = place.randn(1, 16, 6, 6), place.randn(8, 16, 3, 3)
    place.assert_as_torch(x, w)
    w.data.neg_()
    place.assert_as_torch(x, w)


@pytest.mark.parametrize("batch", [0, 1])
def test_a_backend_for_another_device_says_so(batch):
    with pytest.raises(convkit.UnsupportedError, match=r"cudnn .* not on cpu"):
        convkit.conv1d(torch.ones(batch, 1, 4), torch.ones(1, 1, 2), backend="cudnn")


def test_an_unknown_backend_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'mkl'.*mkldnn"):
        convkit.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 2), backend="mkl")


def test_auto_takes_what_only_torch_can():
    x, w = torch.randn(1, 2, 5, dtype=torch.complex64), torch.randn(3, 2, 2, dtype=torch.complex64)
    assert torch.equal(convkit.conv1d(x, w), F.conv1d(x, w))
    assert convkit.conv1d(x.real.to("meta"), w.real.to("meta")).shape == (1, 3, 4)
    with pytest.raises(convkit.UnsupportedError, match="complex64"):
        convkit.conv1d(x, w, backend="thnn")


def test_importing_loads_no_tools_and_touches_no_gpu():
    script = (
        "import sys, torch; before = set(sys.modules); import convkit;"
        "print(torch.cuda.is_initialized(), *(set(sys.modules) - before))"
    )
    initialized, *loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert initialized == "False"
    assert not [name for name in loaded if name.startswith(("triton", "asv", "convkit.track", "convtrack"))]
