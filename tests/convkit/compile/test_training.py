"""In training, a norm and its activation become steps of the convolutions on both sides, forward and backward."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from convkit.compile.text import parse
from tests.convkit.compile.rewritten import DEVICE, Model, check, randn

NORMS = {
    "batch": lambda: nn.BatchNorm2d(4),
    "bare batch": lambda: nn.BatchNorm2d(4, affine=False, track_running_stats=False),
    "group": lambda: nn.GroupNorm(2, 4),
    "instance": lambda: nn.InstanceNorm2d(4, affine=True),
}


def network(forward, norm=NORMS["batch"], norms="ab", convs="abc"):
    layers = {f"conv_{name}": nn.Conv2d(4, 4, 1, bias=name == "b") for name in convs}
    return Model(forward, **layers, **{f"norm_{name}": norm() for name in norms}).train()


def train(model, **options):
    return check(model, randn(2, 4, 3, 4), backward=True, tolerance=2e-4, **options)


def specs(outcome):
    return [text for name, text in outcome.operators if name == "fused_convolution"]


@pytest.mark.parametrize("norm", NORMS)
def test_no_pass_is_left_between_two_layers(norm):
    outcome = train(network(lambda m, x: m.conv_b(F.silu(m.norm_a(m.conv_a(x)))), NORMS[norm], "a", "ab"))
    assert outcome.fused == [f"{norm.split()[-1]} norm, silu", ""] and not outcome.count("elementwise")
    for step, text in zip(["Moments", "Normalize", "NormSums", "NormGradient"], specs(outcome), strict=True):
        assert step in text


@pytest.mark.parametrize("stored", [False, True])
def test_the_normalized_tensor_is_made_again_by_the_gradient(stored):
    model = network(lambda m, x: m.conv_b(F.silu(m.norm_a(m.conv_a(x)))), norms="a", convs="ab")
    _, second, gradient, _ = map(parse, specs(train(model, off=["recomputation"] * stored)))
    assert (second.access.keeps, gradient.epilogue.rebuilds) == (stored, not stored)


def test_the_end_of_a_block_and_the_sum_of_its_gradients():
    def forward(m, x):
        y = m.norm_a(m.conv_a(x))
        y += x
        y = y.relu_()
        return m.conv_c(F.relu(m.norm_b(m.conv_b(y)) + y))

    outcome = train(network(forward))
    assert outcome.fused == ["batch norm, residual, relu"] * 2 + [""] and not outcome.count("elementwise")
    assert any("[Residual(), ActivationGradient(Relu())], NormSums" in text for text in specs(outcome))


def test_a_shortcut_with_a_norm_of_its_own():
    outcome = train(network(lambda m, x: m.conv_c((m.norm_a(m.conv_a(x)) + m.norm_b(m.conv_b(x))).relu())))
    assert outcome.fused == ["batch norm, residual, relu", "batch norm", ""]
    assert "NormalizedResidual" in specs(outcome)[2]


@pytest.mark.parametrize(
    ("forward", "fused"),
    [
        (lambda m, x: m.conv_b(x + F.leaky_relu(m.norm_a(m.conv_a(x)), 0.1)), "batch norm, leaky_relu, residual"),
        (lambda m, x: m.conv_b(m.norm_a(m.conv_a(x)) + x), "batch norm, residual"),
        (lambda m, x: m.conv_b(F.leaky_relu(m.norm_a(m.conv_a(x)) + x, 0.1)), "batch norm, residual, leaky_relu"),
        (lambda m, x: m.conv_b(F.leaky_relu(m.norm_a(m.conv_a(x)) + x, -0.5)), "statistics of a batch norm"),
        (lambda m, x: m.conv_b(F.silu(m.norm_a(m.conv_a(x)) + x)), "statistics of a batch norm"),
        (lambda m, x: F.avg_pool2d(m.norm_a(m.conv_a(x)).relu(), 2), "statistics of a batch norm"),
        (lambda m, x: F.max_pool2d(m.norm_a(m.conv_a(x)).relu(), 2), "batch norm, relu"),
        (lambda m, x: m.conv_b(m.norm_a(m.conv_a(x) + x).tanh()), "residual, batch norm, tanh"),
    ],
    ids=[
        "residual last",
        "no activation",
        "a slope that the result shows",
        "a negative slope",
        "a slope that needs the sum",
        "no layer follows",
        "max pooling",
        "residual first",
    ],
)
def test_other_orders(forward, fused):
    assert train(network(forward, norms="a", convs="ab")).fused[0] == fused


def test_a_norm_after_torchs_kernel_or_after_no_layer():
    model = network(lambda m, x: m.conv_b(m.norm_b(m.conv_a(m.norm_a(x.sin()).relu())).relu()), convs="ab")
    outcome = train(model, ours=False)
    assert "norm_a: our kernel; fused: relu" in outcome.log and outcome.count("elementwise") == 10


def test_running_statistics_that_are_read_or_shared_keep_their_order():
    def forward(m, x):
        y = m.norm_a(m.conv_a(x))
        seen = m.norm_a.running_mean * 1
        y = m.norm_a(m.conv_b(y.relu()))
        return m.conv_c(y.relu()), seen

    assert train(network(forward, norms="a")).fused == ["statistics of a batch norm", "batch norm, relu", ""]


def test_a_group_norm_under_autocast_is_stored_as_the_next_layer_reads_it(gpus_autocast):
    def forward(m, x):
        with torch.autocast(DEVICE, torch.float16):
            return m.conv_b(F.silu(m.norm_a(m.conv_a(x))))

    model = network(forward, NORMS["group"], "a", "ab")
    assert check(model, randn(2, 4, 3, 4), backward=True, tolerance=1e-2).fused[0] == "group norm, silu"


@pytest.mark.parametrize("in_fp32", ["nothing", "the residual", "the norm"])
def test_upsampling_beside_a_norm_under_autocast(in_fp32, gpus_autocast):
    def forward(m, x):
        with torch.autocast(DEVICE, torch.float16):
            y = F.interpolate(m.conv_a(x[..., ::2]), scale_factor=(1, 2))
            if in_fp32 == "the residual":
                return m.conv_b(m.norm_a(y) + x)
            return m.conv_b(m.norm_a(x if in_fp32 == "the norm" else m.conv_c(x)) + y)

    outcome = check(network(forward, norms="a"), randn(2, 4, 3, 4), backward=True, tolerance=1e-2)
    assert "repeated.default" in outcome.calls
    assert any("batch norm, residual" in line for line in outcome.log) == (in_fp32 == "nothing")


def test_upsampling_has_the_type_of_the_call_that_it_replaces():
    assert torch.ops.convkit.repeated(randn(1, 2, 3, 3).half(), [2, 2], torch.float32).dtype == torch.float32


def test_other_sizes_and_strided_layers():
    def forward(m, x):
        return m.conv_b(m.norm_a(m.strided(x)).relu())

    model = network(forward, norms="a", convs="b")
    model.strided = nn.Conv2d(4, 4, 2, stride=2, device=DEVICE)
    later = [[randn(3, 4, 6, 5)]]
    outcome = check(model, randn(2, 4, 7, 8), later=later, dynamic=True, backward=True, tolerance=2e-4)
    assert set(outcome.fused) == {"batch norm, relu", ""}


@pytest.mark.parametrize("kind", ["kernels", "norms", "activation"])
def test_a_kind_of_rewrite_can_be_switched_off(kind):
    outcome = train(network(lambda m, x: m.conv_b(m.norm_a(m.conv_a(x)).relu()), norms="a", convs="ab"), off=[kind])
    assert not any("Relu" in text for _, text in outcome.operators) and bool(outcome.operators) == (kind != "kernels")


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 2, "ceil_mode": True},
        {"kernel_size": (5, 2), "stride": (1, 3), "padding": (2, 0)},
    ],
    ids=str,
)
def test_max_pooling_has_torchs_winners(options):
    model = Model(lambda m, x: F.max_pool2d(m.conv(x).round(), **options) + F.max_pool2d(x.relu(), **options))
    model.conv = nn.Conv2d(5, 5, 1, device=DEVICE)
    outcome = check(model, randn(2, 5, 7, 9), later=[[randn(3, 5, 8, 6)]], dynamic=True, backward=True)
    assert outcome.count("max_pool_gradient") == outcome.count("max_pool_with_winners") > 0


@pytest.mark.parametrize(("shape", "factor"), [((2, 4, 3), 3), ((2, 4, 3, 2), (1, 2)), ((1, 4, 2, 2, 3), 2)])
def test_the_gradient_of_nearest_upsampling_is_a_sum(shape, factor):
    conv = getattr(nn, f"Conv{len(shape) - 2}d")(4, 4, 1)
    model = Model(lambda m, x: F.interpolate(m.conv(x), scale_factor=factor).sin(), conv=conv)
    assert "repeated.default" in check(model, randn(*shape), backward=True).calls


@pytest.mark.parametrize(
    ("conv", "shape"),
    [
        (lambda: nn.Conv2d(3, 8, 7, 2, 3), (2, 3, 13, 10)),
        (lambda: nn.Conv2d(1, 8, (3, 5), (2, 4), (0, 1), bias=False), (1, 1, 8, 14)),
        (lambda: nn.Conv1d(2, 8, 10, 5), (2, 2, 34)),
        (lambda: nn.Conv3d(2, 8, 3, 2, 1), (1, 2, 4, 5, 6)),
    ],
)
def test_a_stems_weight_gradient_has_stride_1_and_16_channels(conv, shape):
    outcome = check(
        Model(lambda m, x: m.conv(x), conv=conv()).half(), randn(*shape).half(), backward=True, tolerance=3e-3
    )
    [spec] = [text for name, text in outcome.operators if name == "weight_gradient"]
    assert spec.startswith(f"Spec({[1] * (len(shape) - 2)}")
