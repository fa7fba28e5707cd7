"""Graphs in which a careless rewrite gives another answer than eager torch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from convkit.compile import layer, operators, placement
from tests.convkit.compile.rewritten import DEVICE, Model, check, randn

EITHER = pytest.mark.parametrize("ours", [True, False], ids=["our kernel", "torch's kernel"])
DYNAMO_KEEPS_IT = pytest.mark.skipif(torch.__version__ < "2.13", reason="Dynamo drops it before any backend sees it")


def line(forward):
    return Model(forward, conv=nn.Conv1d(4, 4, 3, padding=1), norm=nn.BatchNorm1d(4)).train()


def _hook_after_use(m, x):
    y = m.conv(x)
    z = m.conv(y)
    y.register_hook(lambda g: -g)
    return z


def _hook_on_an_alias(m, x):
    y = m.conv(x)
    z = m.conv(y)
    y.contiguous().register_hook(lambda g: -g)
    return z


def _hook_on_a_concatenation(m, x):
    y = torch.cat([m.conv(x), x], 2)
    z = m.conv(y)
    y.register_hook(lambda g: -g)
    return z


def _hook_inside_a_block(m, x):
    y = m.norm(m.conv(x))
    y.register_hook(lambda g: g * 3)
    return m.conv(y.relu())


def _hook_on_a_blocks_result(m, x):
    y = m.norm(m.conv(x)).relu()
    z = m.conv(y)
    y.register_hook(lambda g: g * 3)
    return z


@EITHER
@pytest.mark.parametrize(
    "forward",
    [
        _hook_after_use,
        pytest.param(_hook_on_an_alias, marks=DYNAMO_KEEPS_IT),
        _hook_on_a_concatenation,
        _hook_inside_a_block,
        _hook_on_a_blocks_result,
    ],
)
def test_a_gradient_hook_is_kept(forward, ours):
    assert check(line(forward), randn(2, 4, 5), backward=True, ours=ours, tolerance=1e-4).log


@torch._dynamo.config.patch(trace_autograd_ops=True)
def test_the_gradient_of_an_intermediate():
    def forward(m, x):
        y = m.conv(x)
        return x * torch.autograd.grad(m.conv(y).sum() + y.mean(), y)[0]

    assert "its graph calls grad" in check(line(forward), randn(2, 4, 5), backward=True).log[0]


@EITHER
@pytest.mark.parametrize("grow", [lambda h: F.pad(h, (1, 1, 1, 1)), lambda h: F.interpolate(h, scale_factor=2)])
def test_a_source_that_is_written_before_the_backward_pass(grow, ours):
    def forward(m, x):
        h = (x * 2).contiguous(memory_format=torch.channels_last)
        h += m.conv(grow(h))[..., :4, :4]
        return h

    outcome = check(Model(forward, conv=nn.Conv2d(4, 4, 3)), randn(2, 4, 4, 4), backward=True, ours=ours)
    assert "its input may change before the backward pass" in outcome.log[0]


def test_an_input_is_not_kept_in_the_place_of_its_padded_copy():
    """The caller may refill it, through NumPy even, which no version counter sees."""
    outcome = check(line(lambda m, x: m.conv(F.pad(x, (1, 1)))), randn(2, 4, 5), backward=True)
    assert "not fused: padding (its input may change before the backward pass)" in outcome.log[0]


@EITHER
@pytest.mark.parametrize(
    ("forward", "shape"),
    [
        (lambda m, x: F.conv1d(p := F.pad(x, (2, 2)), p), (4, 4, 3)),
        (lambda m, x: m.conv(F.pad(x, (2, 2))), (2, 4, 0)),
        (lambda m, x: F.conv1d(x, m.conv.weight[..., :1], torch.arange(8.0).to(x)[::2]), (2, 4, 3)),
    ],
    ids=["padded weight", "empty input", "strided bias"],
)
def test_odd_arguments(forward, shape, ours):
    assert len(check(line(forward), randn(*shape), ours=ours).log) == 1


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_batch_whose_size_depends_on_data():
    def forward(m, x):
        chosen = x[x.sum((1, 2)) > 0].transpose(1, 2).contiguous()
        return torch.cat([m.conv(x), chosen]).sum(0)

    assert check(line(forward), randn(4, 4, 4)).log == ["conv: our kernel"]


def test_padding_without_a_gradient_still_stops_it():
    def forward(m, x):
        y = x * 2
        with torch.no_grad():
            padded = F.pad(y, (1, 1))
        return m.conv(padded) * y.sum()

    assert check(line(forward), randn(2, 4, 5), backward=True).fused == [""]


@EITHER
@pytest.mark.parametrize("frozen", [True, False])
def test_a_constant_channel_with_a_large_mean_in_fp16(frozen, ours):
    model = line(lambda m, x: m.norm(m.conv(x))).eval()
    with torch.no_grad():
        model.conv.weight[0], model.conv.bias[0] = 0, 0
        model.conv.weight[0, 0, 1], model.norm.running_mean[0], model.norm.running_var[0] = 255, 255, 0
    x = torch.ones(2, 4, 5, device=DEVICE).half()
    assert check(model.half(), x, frozen=frozen, ours=ours, tolerance=2e-3).fused == ["batch norm"]


@pytest.mark.parametrize("frozen", [True, False])
def test_large_fp16_weights_after_upsampling(frozen):
    model = Model(lambda m, x: m.conv(F.interpolate(x, scale_factor=2)).relu(), conv=nn.Conv2d(2, 2, 3, padding=1))
    nn.init.constant_(model.conv.weight, 3e4)
    x = (randn(1, 2, 3, 3) * 1e-3).half()
    assert check(model.half(), x, frozen=frozen, tolerance=2e-3).fused == ["upsampling, relu"]


@pytest.mark.skipif(DEVICE != "cpu", reason="about the CPU's kernels")
def test_upsampling_is_not_folded_into_the_cpus_half_precision_kernels():
    model = Model(lambda m, x: m.conv(F.interpolate(x, scale_factor=2)), conv=nn.Conv3d(8, 8, 3, padding=1))
    assert check(model.bfloat16(), randn(1, 8, 4, 4, 4).bfloat16(), ours=False, tolerance=8e-3).fused == [""]


@pytest.mark.skipif(DEVICE != "cpu", reason="about the CPU's kernels")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("pads", [False, True])
def test_a_layer_that_torch_crashes_on_is_not_given_to_it(rank, pads):
    def forward(m, x):
        y = F.pad(x * 2, (3, 3) * rank) if pads else x
        return getattr(F, f"conv{rank}d")(y, m.conv.weight, m.conv.bias, 4, 0 if pads else 3, 2)

    model = Model(forward, conv=getattr(nn, f"Conv{rank}d")(2, 3, 2))
    outcome = check(model, randn(2, 2, *[1] * rank), backward=True, ours=False)
    assert outcome.fused == [""] and (pads or "run by `auto`, since oneDNN" in outcome.log[0])


@pytest.mark.skipif(DEVICE != "cpu", reason="about the CPU's kernels")
def test_a_dynamic_size_that_becomes_short_is_guarded_anew():
    model = Model(lambda m, x: m.conv(x), conv=nn.Conv1d(2, 3, 2, stride=5, padding=4, dilation=3))
    outcome = check(model, randn(2, 2, 20), later=[[randn(2, 2, 30)], [randn(2, 2, 2)]], dynamic=True, ours=False)
    assert ["`auto`" in line for line in outcome.log] == [False, True]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(("factor", "shape"), [(2.2, (1, 4, 4)), ((1.3, 2.2), (1, 4, 3, 4))])
def test_upsampling_by_a_fraction_takes_eager_torchs_pixels(factor, shape, mode):
    model = Model(lambda m, x: F.interpolate(x, scale_factor=factor, mode=mode) * 2)
    assert "nearest.default" in check(model, randn(*shape), backward=True).calls


@pytest.mark.parametrize(("owner", "name"), [(placement, "why_torch_runs"), (layer.operators, "fused_convolution")])
def test_a_layer_whose_rewrite_fails_goes_to_inductor_with_one_warning(owner, name, monkeypatch):
    working, calls = getattr(owner, name), []

    def fails_for_the_first(*arguments):
        weight = arguments[1] if owner is operators else arguments[0].w.meta["example_value"]
        calls.append(weight.size(2))
        return 1 / 0 if weight.size(2) == 3 else working(*arguments)

    monkeypatch.setattr(owner, name, fails_for_the_first)
    model = Model(lambda m, x: m.second(m.first(x).relu()), first=nn.Conv1d(4, 4, 3), second=nn.Conv1d(4, 4, 1))
    with pytest.warns(RuntimeWarning, match="convkit leaves .* after ZeroDivisionError") as caught:
        outcome = check(copy.deepcopy(model), randn(2, 4, 5))
    assert len({str(warning.message) for warning in caught if "convkit" in str(warning.message)}) == 1
    assert outcome.count("fused_convolution") == 1 and set(calls) == {1, 3}
