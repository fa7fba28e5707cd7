"""Each rewrite gives torch's answer, and leaves alone the graphs that only look like its own."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from convkit.compile import operators
from convkit.compile.spec import Spec
from convkit.compile.text import write
from convkit.compile.with_torch import channels_last
from tests.convkit.compile.rewritten import DEVICE, Model, check, randn

EITHER = pytest.mark.parametrize("ours", [True, False], ids=["our kernel", "torch's kernel"])


def block(forward, **layers):
    return Model(forward, **{"conv": nn.Conv2d(4, 4, 3, padding=1), "norm": nn.BatchNorm2d(4)} | layers)


def image():
    return randn(2, 4, 5, 6)


def test_a_resnet_block_is_three_kernels():
    def forward(m, x):
        y = m.norm2(m.conv2(F.relu(m.norm(m.conv(x)), inplace=True)))
        y += m.norm3(m.shortcut(x))
        return y.relu_().view(2, -1)

    more = {"conv2": nn.Conv2d(4, 8, 1, bias=False), "shortcut": nn.Conv2d(4, 8, 1)}
    outcome = check(block(forward, **more, norm2=nn.BatchNorm2d(8), norm3=nn.BatchNorm2d(8, affine=False)), image())
    assert outcome.fused == ["batch norm, relu", "batch norm, residual, relu", "batch norm"]
    assert outcome.log[0] == "conv: our kernel; fused: batch norm, relu"
    assert "not fused: residual (another layer has taken it)" in outcome.log[2]
    assert outcome.count("fused_convolution") == 3 and "batch_norm" not in outcome.calls


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        (nn.ReLU6(inplace=True), "hardtanh"),
        (F.relu6, "hardtanh"),
        (nn.LeakyReLU(0.2), "leaky_relu"),
        (nn.SiLU(inplace=True), "silu"),
        (nn.GELU(), "gelu"),
        (nn.GELU("tanh"), "gelu_tanh"),
        (nn.Hardswish(), "hardswish"),
        (torch.sigmoid, "sigmoid"),
        (nn.Tanh(), "tanh"),
    ],
)
def test_an_activation_and_then_a_residual(activation, name):
    model = Model(lambda m, x: (x + F.dropout(activation(m.conv(x)), training=False)) / 1.0, conv=nn.Conv1d(4, 4, 1))
    assert check(model, 8 * randn(1, 4, 9)).fused == [f"{name}, residual"]


def test_a_1d_layer_on_torchs_kernel_is_channels_last():
    model = Model(
        lambda m, x: m.up(F.gelu(m.conv(x) + x)), conv=nn.Conv1d(4, 4, 3, padding=1), up=nn.ConvTranspose1d(4, 2, 4, 2)
    )
    outcome = check(model, randn(2, 4, 9), ours=False)
    assert outcome.log[0] == "conv: torch's kernel, since cuDNN is expected to be faster; fused: residual, gelu"
    assert not outcome.operators


def test_a_batch_norm_after_a_grouped_transposed_layer():
    model = block(lambda m, x: m.norm(m.conv(x)), conv=nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), norm=nn.BatchNorm2d(6))
    assert check(model, image()).fused == ["batch norm"]


@pytest.mark.parametrize("frozen", [True, False])
def test_a_batch_norm_is_folded_into_frozen_weights_and_is_a_step_otherwise(frozen):
    outcome = check(block(lambda m, x: m.norm(m.conv(x))), image(), frozen=frozen)
    assert outcome.fused == ["batch norm"] and ("Normalize" in outcome.operators[-1][1]) is not frozen


def _changes_the_input(m, x):
    y = m.conv(x)
    x.view(-1).mul_(2)
    return y.relu()


def _sets_an_item(m, x):
    y = m.conv(x)
    x[0] = 1
    return y.relu()


def _adds_to_the_other(m, x):
    other = x * 2
    alias = other[0]
    other += m.conv(x)
    return other, alias


def _changes_the_residual(m, x):
    y = m.conv(x * 2) + x
    x.zero_()
    return y.relu()


LOOKALIKES = {
    "a result that is also returned": (lambda m, x: ((y := m.conv(x)), m.norm(y)), ""),
    "a result that is added to itself": (lambda m, x: (y := m.conv(x)) + y, ""),
    "a broadcast": (lambda m, x: m.conv(x) + x[:, :, :1], ""),
    "a scaled addition": (lambda m, x: torch.add(m.conv(x), x, alpha=2), ""),
    "a division by 2": (lambda m, x: (m.conv(x) / 2).relu(), "scale, relu"),
    "a norm after the activation": (lambda m, x: m.norm(m.conv(x).relu()), "relu, batch norm"),
    "a second activation": (lambda m, x: (m.conv(x).tanh() + x).relu(), "tanh, residual, relu"),
    "an input that changes": (_changes_the_input, ""),
    "an item that is set": (_sets_an_item, ""),
    "an addition to the other side": (_adds_to_the_other, ""),
    "a residual that changes": (_changes_the_residual, "residual"),
    "padding with ones": (lambda m, x: m.conv(F.pad(x, (1, 1), value=1.0)), ""),
    "reflection": (lambda m, x: m.conv(F.pad(x, (1, 1, 1, 1), "reflect")), ""),
    "cropping": (lambda m, x: m.conv(F.pad(x, (1, -1))), ""),
    "padded channels": (lambda m, x: m.conv(F.pad(x[:, 1:], (0, 0, 0, 0, 1, 0))), ""),
    "padding that is also returned": (lambda m, x: (m.conv(y := F.pad(x, (1, 1))), y), ""),
    "an input that changes after padding": (lambda m, x: m.conv((F.pad(x, (1, 1)), x.neg_())[0]), ""),
    "bilinear upsampling": (lambda m, x: m.conv(F.interpolate(x, scale_factor=2, mode="bilinear")), ""),
    "upsampling by 3.1": (lambda m, x: m.conv(F.interpolate(x, scale_factor=3.1)), ""),
    "upsampling to an odd size": (lambda m, x: m.conv(F.interpolate(x, size=(10, 13))), ""),
    "upsampling before a stride": (
        lambda m, x: F.conv2d(F.interpolate(x, scale_factor=2), m.conv.weight, stride=2),
        "",
    ),
    "upsampling that rounds": (lambda m, x: m.conv(F.interpolate(x.half(), scale_factor=2).to(x.dtype)), ""),
    "a norm of a changed result": (lambda m, x: ((y := m.conv(x))[0].add_(1), F.group_norm(y, 2))[1], ""),
    "a norm of some channels": (lambda m, x: F.group_norm(m.conv(x)[:, :2], 2), ""),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_alike_is_not_fused(name):
    forward, fused = LOOKALIKES[name]
    assert check(block(forward), image()).fused == [fused]


def test_a_result_that_changes_is_read_as_changed():
    def forward(m, x):
        y = m.conv(x)
        y[:, 0].zero_()
        return m.conv(y) + y

    assert check(block(forward), image()).fused == ["", "residual"]


def test_a_graph_that_reshapes_in_place_is_left_alone():
    outcome = check(block(lambda m, x: m.conv(x).relu().transpose_(2, 3)), image())
    assert outcome.log == ["conv: left to Inductor, since its graph calls transpose_"]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("conv", "pad"),
    [
        (nn.Conv3d(4, 4, 3), (1, 1, 1, 1, 2, 0)),
        (nn.Conv2d(4, 4, 3, stride=2), (0, 1, 0, 1)),
        (nn.Conv2d(4, 4, 1), (0, 2)),
        (nn.Conv2d(4, 4, (2, 4), padding="same", groups=4), (1, 0)),
        (nn.Conv1d(4, 4, 3, dilation=2), (4, 0)),
    ],
    ids=["causal", "at the end", "pointwise", "same", "1d"],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_padding_becomes_the_layers_own(conv, pad, backward):
    model = Model(lambda m, x: m.conv(F.pad(x * 2, pad)), conv=conv)
    outcome = check(model, randn(1, 4, *[4] * len(conv.stride)), backward=backward)
    assert outcome.fused == ["padding"] and "pad" not in outcome.calls


def test_torchs_kernel_takes_only_even_padding():
    model = Model(lambda m, x: m.conv(F.pad(m.conv(F.pad(x, (1, 1))), (2, 0))), conv=nn.Conv1d(4, 4, 3))
    assert check(model, randn(1, 4, 7), ours=False).fused == ["padding", ""]


@EITHER
@pytest.mark.parametrize(
    ("conv", "upsample", "backward"),
    [
        (nn.Conv2d(4, 6, 3, padding=1), {"scale_factor": 2.0}, True),
        (nn.Conv2d(4, 6, (3, 2), groups=2), {"size": (9, 6), "mode": "nearest-exact"}, False),
        (nn.Conv3d(4, 2, 3, padding=1), {"scale_factor": (1, 2, 2)}, False),
        (nn.Conv1d(4, 2, 7, padding=3), {"scale_factor": 4}, False),
    ],
)
def test_upsampling_is_folded(conv, upsample, backward, ours):
    model = Model(lambda m, x: m.conv(F.interpolate((x * 2).contiguous(), **upsample).type_as(x)), conv=conv)
    outcome = check(model, randn(1, 4, *[3] * len(conv.stride)), backward=backward, ours=ours)
    assert outcome.fused == ["upsampling"] and "interpolate" not in outcome.calls


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("norm", "name"),
    [
        (nn.GroupNorm(2, 4), "a group"),
        (nn.InstanceNorm2d(4, affine=True), "an instance"),
        (nn.BatchNorm2d(4), "a batch"),
    ],
)
def test_a_norm_takes_its_statistics_from_the_convolution(norm, name, backward, large_norms):
    model = block(lambda m, x: F.silu(m.norm(y := m.conv(x))) * y, norm=norm).train()
    outcome = check(model, image(), backward=backward, tolerance=1e-4)
    assert outcome.fused == [f"statistics of {name} norm"]
    assert not [call for call in outcome.calls if call.endswith("_norm")]


def test_statistics_stay_accurate_when_the_mean_is_large(large_norms):
    model = block(lambda m, x: m.norm(m.conv(x) + x), norm=nn.GroupNorm(2, 4))
    nn.init.constant_(model.conv.bias, 3000)  # summed squares would leave no digit of the variance
    assert check(model, image(), tolerance=1e-3).fused == ["residual, statistics of a group norm"]


@pytest.mark.parametrize("backward", [False, True])
def test_a_large_group_norm_elsewhere_takes_its_statistics_by_channel(backward):
    model = block(lambda m, x: m.norm(m.conv(x) * 2 + 300), conv=nn.Conv2d(4, 4, 1), norm=nn.GroupNorm(2, 4))
    later = [[randn(3, 4, 5, 7)]]
    outcome = check(
        model, randn(2, 4, 64, 65), later=later, dynamic=True, ours=False, backward=backward, tolerance=3e-4
    )
    assert outcome.log[-1] == "norm: its statistics are taken channel by channel"
    assert "group_norm" not in outcome.calls


@pytest.mark.parametrize(
    "norm",
    [
        lambda y: F.group_norm(y, 4),
        lambda y: F.group_norm(y.double(), 1),
        lambda y: F.group_norm(y.flatten(1), 1),
        lambda y: F.layer_norm(y, y.shape[1:]),
    ],
    ids=["small groups", "fp64", "no pixels", "a layer norm"],
)
def test_other_norms_elsewhere_are_left_to_inductor(norm):
    outcome = check(block(lambda m, x: norm(m.conv(x) * 2)), randn(1, 4, 64, 65), ours=False)
    assert len(outcome.log) == 1 and "norm.default" not in outcome.calls


def test_training_fuses_nothing_whose_input_the_backward_pass_needs():
    outcome = check(block(lambda m, x: m.norm(m.conv(x)).relu()), image(), backward=True)
    assert outcome.log == ["conv: our kernel; not fused: batch norm (the backward pass needs its input)"]


@pytest.mark.parametrize(
    "conv",
    [nn.Conv1d(4, 4, 2, padding="same"), nn.ConvTranspose2d(4, 4, 3, 2, groups=2), nn.Conv3d(4, 2, 1, bias=False)],
)
def test_gradients_that_would_be_slower_are_torchs(conv):
    model = Model(lambda m, x: m.conv(x), conv=conv)
    outcome = check(model, randn(2, 4, *[3] * len(conv.stride)), backward=True, ours="forward")
    assert [name for name, _ in outcome.operators] == ["fused_convolution"]


def test_batch_counters_are_incremented_together_unless_the_graph_reads_them():
    def forward(m, x):
        y = m.shared(m.shared(m.third(m.second(m.norm(m.conv(x))))))
        return y + m.third.num_batches_tracked

    model = block(forward, **{name: nn.BatchNorm2d(4) for name in ("second", "third", "shared")}).train()
    outcome = check(model, image(), backward=True, tolerance=1e-3)
    assert outcome.log[-1] == "2 batch counters are incremented together" and outcome.calls.count("add_") == 3


def test_a_checkpointed_block():
    def forward(m, x):
        return torch.utils.checkpoint.checkpoint(lambda x: m.norm(m.conv(x)), x, use_reentrant=False)

    outcome = check(block(forward, norm=nn.GroupNorm(2, 4)), image(), backward=True, tolerance=1e-4)
    assert outcome.fused == ["statistics of a group norm"]


def test_one_graph_takes_other_sizes(large_norms):
    def forward(m, x):
        y = m.conv(F.interpolate(x, scale_factor=2))
        return m.norm((m.conv(F.pad(y, (1, 0, 1, 0))[..., 1:, 1:]) + y).relu())

    model = block(forward, norm=nn.GroupNorm(2, 4))
    outcome = check(model, randn(2, 4, 3, 5), later=[[randn(3, 4, 6, 2)]], dynamic=True)
    assert set(outcome.fused) == {"upsampling", "residual, relu, statistics of a group norm"}


def test_autocast_and_a_graph_break():
    def forward(m, x):
        with torch.autocast(DEVICE, torch.float16):
            y = m.norm(m.conv(x)).relu()
        torch._dynamo.graph_break()
        y = m.conv(y.to(x.dtype))
        with torch.autocast(DEVICE, torch.float16):
            return y.relu(), m.conv(x) + x

    assert check(block(forward), image(), tolerance=3e-3).fused == ["batch norm, relu", "", ""]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_results_of_one_pixel_keep_torchs_strides(memory_format):
    model = block(lambda m, x: m.conv(x), conv=nn.Conv2d(4, 3, (5, 6)))
    assert check(model, image().contiguous(memory_format=memory_format)).log == ["conv: our kernel"]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.ConvTranspose2d(4, 16, 4, 2, 1),
        lambda: nn.Conv2d(4, 4, (5, 31), padding=(2, 15), groups=4),
        lambda: nn.Conv2d(4, 8, 3, groups=2),
    ],
    ids=["transposed", "depthwise", "grouped"],
)
def test_a_frozen_weight_is_packed_by_an_operator_of_its_own(layer):
    model = block(lambda m, x: m.conv(x).relu(), conv=layer())
    later = [[randn(3, 4, 9, 8)], [randn(1, 4, 40, 33)]]
    assert check(model, image(), later=later, dynamic=True).count("packed_weight")
    assert not check(model, image(), frozen=False).count("packed_weight")


@pytest.mark.parametrize(
    ("layer", "is_view"),
    [
        (nn.ConvTranspose2d(18, 16, (4, 2), 2), True),
        (nn.Conv1d(18, 16, 3), True),
        (nn.ConvTranspose2d(130, 1, 8, 2), False),
        (nn.ConvTranspose2d(36, 32, 3, groups=2), False),
    ],
    ids=str,
)
def test_a_packed_weight_can_serve_as_the_plain_one(layer, is_view):
    """So a folded weight is stored once."""
    w, rank = channels_last(layer.weight.detach().to(DEVICE, torch.float16)), len(layer.stride)
    options = (layer.stride, layer.padding, layer.padding, layer.dilation, layer.output_padding, layer.groups)
    spec = Spec(*options, layer.transposed, packed_for=(2, layer.in_channels, *[9] * rank))
    packed = operators.packed_weight(w, False, write(spec))
    found = operators.weight_within(packed, w, False, spec)
    assert torch.equal(found, w) and (found.data_ptr() == packed.data_ptr()) == is_view


def test_what_our_operator_cannot_take_is_left_to_inductor():
    outcome = check(block(lambda m, x: (m.conv(x[0]), F.conv2d(x.double(), m.conv.weight.double()))), image())
    assert [line.partition(", since ")[2] for line in outcome.log] == [
        "it has no batch dimension, or an unusual layout",
        "it is in torch.float64",
    ]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("rank", "dim"), [(1, 1), (2, -3), (2, 0), (3, 3)])
def test_a_concatenation_between_layers_stays_channels_last(rank, dim, backward):
    def forward(m, x):
        joined = torch.cat([m.first(x), x], dim)
        return m.second(joined), joined.view(-1)

    conv = getattr(nn, f"Conv{rank}d")
    model = Model(forward, first=conv(3, 3, 1), second=conv(6 if dim in (1, -3) else 3, 2, 2))
    outcome = check(model, randn(2, 3, *[3] * rank), backward=backward)
    assert "concatenated.default" in outcome.calls
    assert outcome.log[-1].endswith("its concatenation is channels-last")


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.conv(torch.cat([m.conv(x), x], 2).mul_(2)),
        lambda m, x: m.conv(torch.cat([m.conv(x), x.new_empty(0)], 1)),
        lambda m, x: (y := m.conv(x), y[:, 0].zero_(), m.conv(torch.cat((y, x))))[2],
        lambda m, x: (y := torch.cat((m.conv(x), x)), y[0].zero_(), m.conv(y))[2],
        lambda m, x: torch.cat(m.conv(x).split(1, 1)[::-1], 1),
    ],
)
def test_a_concatenation_may_be_changed_in_place_or_have_an_empty_part(forward):
    assert check(Model(forward, conv=nn.Conv2d(3, 3, 1)), randn(2, 3, 3, 4)).count("fused_convolution")
