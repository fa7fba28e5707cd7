"""What comes before a convolution in inference: norms, scales, activations, concatenations and padding."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from convkit.backends import triton
from convkit.backends.triton import ahead
from convkit.compile.text import parse
from tests.convkit.compile.rewritten import Model, check, randn


def conv(channels=8, filters=8, kernel=3, **options):
    return nn.Conv2d(channels, filters, kernel, **{"padding": kernel // 2} | options)


def image(batch=2, channels=8):
    return randn(batch, channels, 4, 5)


def specs(outcome):
    return [parse(text) for name, text in outcome.operators if name.startswith("fused_convolution")]


def names(chain):
    return [type(step).__name__ for step in chain]


@pytest.fixture
def worthwhile(monkeypatch):
    """Every prologue, border and history is expected to pay, as on a large call."""
    monkeypatch.setattr(triton, "time_saved", lambda call, epilogue, prologue: 1 + len(prologue.steps))


class Vectors(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.a, self.b = (nn.Parameter(torch.rand(shape) + 0.5) for _ in range(2))


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True)])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_norm_and_an_activation_are_a_prologue(norm, frozen, worthwhile, large_norms):
    model = Model(lambda m, x: x + m.conv(F.silu(m.norm(x), inplace=True)), conv=conv(), norm=norm)
    outcome = check(model, image(), frozen=frozen)
    [spec] = specs(outcome)
    assert names(spec.prologue) == ["Normalize", "Silu"] and not spec.access.keeps
    assert outcome.fused[0].endswith("norm and silu before it, residual")


def diffusion_block(m, x, time, scale):
    h = m.norm(m.first(x) + time[:, :, None, None]) * (1 + scale) - time[:, :, None, None]
    return (x + m.second(F.dropout(F.silu(h), training=False))) / 1.0


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_diffusion_block_is_two_calls(dynamic, large_norms):
    model = Model(diffusion_block, first=conv(), norm=nn.GroupNorm(2, 8), second=conv())
    later = [(randn(3, 8, 5, 3), randn(3, 8), randn(3, 8, 1, 1))] * dynamic
    outcome = check(model, image(), 5 * randn(2, 8), randn(2, 8, 1, 1), dynamic=dynamic, later=later)
    first, second = specs(outcome)
    assert len(outcome.operators) == 2 and first.epilogue.statistics.shifted
    assert names(second.prologue) == ["Normalize", "Silu"]


def test_a_small_norm_measures_its_own_input():
    def forward(m, x, vectors):
        return diffusion_block(m, x, vectors[:, :8], vectors[:, 8:, None, None])

    model = Model(forward, first=conv(), norm=nn.GroupNorm(2, 8), second=conv())
    first, second = specs(check(model, image(), 5 * randn(2, 16)))
    assert not first.epilogue.statistics and names(second.prologue) == ["MeasureAndNormalize", "Normalize", "Silu"]


def test_a_small_norm_that_is_read_twice_takes_its_residual():
    def forward(m, x):
        y = (m.norm(m.first(x)) + x).relu()
        return m.second(y), y

    outcome = check(Model(forward, first=conv(), norm=nn.InstanceNorm2d(8), second=conv()), image())
    assert outcome.fused[0] == "instance norm, residual, relu" and not specs(outcome)[0].epilogue.statistics


@pytest.mark.parametrize("is_viewed", [False, True])
def test_a_norm_that_only_linear_layers_read_stays_channels_last(is_viewed):
    def forward(m, x):
        y = m.norm(m.conv(x).flatten(2))
        rows = y.transpose(1, 2)
        return m.query(rows), y.view(-1) if is_viewed else m.key(rows)

    model = Model(forward, conv=conv(), norm=nn.GroupNorm(2, 8), query=nn.Linear(8, 3), key=nn.Linear(8, 3))
    assert check(model, image()).count("elementwise") == (not is_viewed)


def written_out_layer_norm(v, x):
    centred = x - x.mean(1, keepdim=True)
    return v.a[:, None, None] * (centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 0.1)) + v.b[:, None, None]


def written_out_rms_norm(v, x):
    rows = x.movedim(1, -1)
    return (rows * torch.rsqrt((rows * rows).mean(-1, keepdim=True) + 0.1) * v.a + v.b).movedim(-1, 1)


PIXEL_NORMS = [
    lambda v, x: F.normalize(x.to(x.dtype), dim=1).to(x.dtype) * 8**0.5 * v.a[:, None, None] + 0.0,
    lambda v, x: F.layer_norm(x.permute(0, 2, 3, 1), (8,), v.a, v.b, 0.1).permute(0, 3, 1, 2),
    lambda v, x: F.rms_norm(x.movedim(1, -1), (8,), v.a, 0.1).movedim(-1, 1),
    lambda v, x: (x - x.mean(1, True)) * (x.var(1, unbiased=False, keepdim=True) + 0.1).rsqrt(),
    written_out_layer_norm,
    written_out_rms_norm,
]


def pixel_norm_block(norm):
    def forward(m, x):
        return m.second(F.silu(norm(m.v, m.first(x) + x)))

    model = Model(forward, first=conv(), second=conv(), v=Vectors(8))
    return check(model, randn(2, 8, 8, 8).contiguous(memory_format=torch.channels_last))


@pytest.mark.parametrize("norm", PIXEL_NORMS)
def test_a_norm_over_channels_is_in_the_epilogue_before_it(norm, worthwhile):
    first, second = specs(pixel_norm_block(norm))
    assert names(first.epilogue)[:2] == ["Residual", "PixelNorm"] and names(first.epilogue)[-1] == "Silu"
    assert not second.prologue.steps


def test_a_1d_layer_norm_keeps_the_layout_that_its_transposes_give_it(worthwhile):
    def forward(m, x):
        return F.gelu(m.norm(m.conv(x).transpose(-2, -1)).transpose(-2, -1))

    outcome = check(Model(forward, conv=nn.Conv1d(8, 8, 3), norm=nn.LayerNorm(8)), randn(2, 8, 7))
    assert outcome.fused == ["layer norm, gelu"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_such_a_norm_is_a_pass_where_no_epilogue_can_take_it(dynamic):
    def forward(m, x):
        y = m.first(F.silu(PIXEL_NORMS[0](m.v, x))) + x
        return m.second(PIXEL_NORMS[1](m.v, y)), y

    x, other = (each.contiguous(memory_format=torch.channels_last) for each in (image(), randn(3, 8, 3, 6)))
    model = Model(forward, first=conv(), second=conv(), v=Vectors(8))
    outcome = check(model, x, dynamic=dynamic, later=[(other,)] * dynamic)
    passes = [names(parse(text)) for name, text in outcome.operators if name == "elementwise"]
    assert passes == [["PixelNorm", "Affine", "Normalize", "Silu"], ["PixelNorm", "Normalize"]]


@pytest.mark.parametrize(
    "norm",
    [
        lambda v, x: F.layer_norm(x, (8,), v.a),
        lambda v, x: F.normalize(x, p=1),
        lambda v, x: x / (x.var(1, unbiased=False, keepdim=True) + 0.1).sqrt(),
        lambda v, x: (x - x.mean(1, True)) / x.var(1, keepdim=True).sqrt(),
        lambda v, x: x * x.square().mean(1, keepdim=True).rsqrt().transpose(2, 3),
        lambda v, x: x * (factor := x.square().mean(1, keepdim=True).rsqrt()) + factor,
        lambda v, x: F.normalize(x) + x,
    ],
)
def test_what_only_looks_like_such_a_norm(norm, worthwhile):
    assert not specs(pixel_norm_block(norm))[0].epilogue.spans_channels


def test_squeeze_and_excite_scales_in_the_next_layer():
    def forward(m, x):
        y = m.first(x)
        return m.second(y * y.mean((2, 3), keepdim=True).sigmoid())

    outcome = check(Model(forward, first=conv(), second=conv(kernel=1)), image())
    assert specs(outcome)[1].prologue.by_sample


SNAKES = [
    lambda v, x: x + (v.a + 1e-9).reciprocal() * torch.sin(v.a * x).pow(2),
    lambda v, x: x + (1.0 / (v.b.exp() + 1e-9)) * torch.pow(torch.sin(x * v.a.exp()), 2),
    lambda v, x: (x * v.a).sin() ** 2 / v.b + x,
]


@pytest.mark.parametrize("snake", SNAKES)
def test_snake_before_and_after(snake, worthwhile):
    def forward(m, x):
        y = m.first(snake(m.one, x.reshape(len(x), 8, -1)).reshape(x.shape))
        return x + m.second(snake(m.other, y))

    layers = {"first": nn.Conv1d(8, 8, 3, padding=3, dilation=3), "second": nn.Conv1d(8, 8, 1)}
    first, second = specs(
        check(Model(forward, **layers, one=Vectors(1, 8, 1), other=Vectors(8, 1)), 9 * randn(2, 8, 11))
    )
    assert (names(first.prologue), names(first.epilogue), names(second.prologue)) == (["Snake"], ["Snake"], [])


@pytest.mark.parametrize("slopes", [1, 8])
def test_prelu_after_a_layer_and_after_a_norm(slopes, worthwhile, large_norms):
    def forward(m, x):
        return m.third(F.prelu(m.norm(m.second(F.prelu(m.first(x), m.v.a) + x)), m.v.b))

    layers = {"first": conv(), "second": conv(kernel=1), "third": conv(), "norm": nn.InstanceNorm2d(8)}
    first, _, third = specs(check(Model(forward, **layers, v=Vectors(slopes)), image()))
    assert (names(first.epilogue), names(third.prologue)) == (["Prelu", "Residual"], ["Normalize", "Prelu"])


def test_scales_and_two_residuals_end_an_epilogue():
    def forward(m, x, other):
        return ((m.conv(x) * m.v.a + m.v.b) * 0.2 + x) / 4 + other

    [spec] = specs(check(Model(forward, conv=conv(), v=Vectors(8, 1, 1)), image(), image()))
    assert names(spec.epilogue) == ["Normalize", "Affine", "Residual", "Affine", "Residual"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.conv(x.relu_()),
        lambda m, x: m.conv(x.view(x.shape).mul_(2)),
        lambda m, x: (m.conv((y := x.sin()).view(x.shape).relu_()), y),
        lambda m, x: (m.conv(y := m.norm(x).relu()), y),
        lambda m, x: (y := x * (s := x.mean((2, 3), keepdim=True)), s.zero_(), m.conv(y))[2],
        lambda m, x: (y := x.relu(), x.zero_(), m.conv(y))[2],
        lambda m, x: m.conv(x * x[:, :1]),
        lambda m, x: m.conv(2 / (x.abs() + 1)) + m.conv(1 - x),
        lambda m, x: m.conv(x).add(x[:1, :, :1, :1], alpha=2),
        lambda m, x: m.conv(x.div(0.3, rounding_mode="floor")),
        lambda m, x: m.conv((x / (0 * x[:, :, :1, :1].abs())).clamp(-1, 1).tanh()),
    ],
)
def test_what_only_looks_like_a_run(forward, worthwhile):
    check(Model(forward, conv=conv(), norm=nn.BatchNorm2d(8)), image())


def dense_block(m, x):
    parts = [m.stem(x)]
    for layer in (m.first, m.second):
        parts.append(F.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
    return m.last(torch.cat(parts, 1)) * 0.2 + parts[0]


def growing_block(m, x):
    y = m.stem(x)
    for layer in (m.first, m.second):
        y = torch.cat([y, layer(y)], 1)
    return m.last(y)


def dense_layers():
    return {"stem": conv(), "first": conv(), "second": conv(16), "last": conv(24)}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("forward", [dense_block, growing_block])
def test_a_dense_block_has_one_buffer_and_no_copy(forward, dynamic):
    x, other = (each.contiguous(memory_format=torch.channels_last) for each in (image(), randn(3, 8, 3, 6)))
    outcome = check(Model(forward, **dense_layers()), x, dynamic=dynamic, later=[(other,)] * dynamic)
    assert [spec.access.pitches[:2] for spec in specs(outcome)] == [(0, 24), (24, 24), (24, 24), (0, 0)]
    assert not outcome.copies


def test_a_skip_is_written_into_its_concatenation_with_its_statistics(large_norms):
    def forward(m, x):
        skip = m.first(x)
        return m.last(torch.cat([m.middle(F.silu(m.norm(skip))).exp(), skip], 1))

    outcome = check(Model(forward, first=conv(), norm=nn.GroupNorm(2, 8), middle=conv(), last=conv(16)), image())
    first, middle, _ = specs(outcome)
    assert first.access.y_pitch == middle.access.x_pitch == 16 and first.epilogue.statistics and outcome.copies == 1


@pytest.mark.parametrize("form", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("split", "pitch"),
    [
        (lambda y: y.chunk(3, 1)[1:], 24),
        (lambda y: y.split([16, 8], -3)[::-1], 24),
        (lambda y: (y[:, -16:-8], y[:, :8]), 24),
        (lambda y: (y[:, 3:11], y), 0),
        (lambda y: (y[:, ::3], y), 0),
        (lambda y: (y[1:, :8], y[:1]), 0),
    ],
)
def test_a_chunk_of_channels_is_read_where_it_is(split, pitch, form):
    def forward(m, x):
        part, other = split(m.first(x))
        return torch.cat([other, part, m.second(part) + part], 1)

    _, second = specs(check(Model(forward, first=conv(8, 24), second=conv()), image().contiguous(memory_format=form)))
    assert second.access.x_pitch == second.access.operand_pitch == pitch


@pytest.mark.parametrize(("width", "copies"), [(8, 0), (24, 1)])
def test_a_skip_is_copied_where_its_buffer_would_raise_the_peak_of_memory(width, copies):
    def forward(m, x):
        skip = m.first(x)
        return m.last(torch.cat([m.narrow(m.middle(m.wide(skip))), skip], 1))

    layers = {"first": conv(), "wide": conv(8, width, 1), "narrow": conv(width, 8, 1), "last": conv(16)}
    x = image().contiguous(memory_format=torch.channels_last)
    outcome = check(Model(forward, **layers, middle=conv(width, width, 1)), x)
    first, _, _, narrow, _ = specs(outcome)
    assert outcome.copies == copies and narrow.access.y_pitch and bool(first.access.y_pitch) != copies


@pytest.mark.parametrize(
    "ending",
    [
        lambda m, a, b, x: (torch.cat([a, b], 1), a, b.flatten(1)),
        lambda m, a, b, x: (torch.cat([a, b], 1), torch.cat([a, b], 1), torch.cat([b, a, a, x], 1)),
        lambda m, a, b, x: (torch.cat([a, b], 1).flatten(2), torch.cat([a, b, x], 1).relu_()),
        lambda m, a, b, x: (y := torch.cat([a, b], 1), a.zero_(), torch.cat([y.mul_(2), a], 1)),
        lambda m, a, b, x: (torch.cat([a, b], 1), m.depthwise(a), F.max_pool2d(b, 2), m.first(x) + a + b),
        lambda m, a, b, x: (torch.cat([a, b], 1), F.conv2d(x, a), torch.cat([a, b], 2), torch.cat([a, x[:, :3]], 1)),
    ],
)
def test_a_part_or_a_concatenation_that_is_also_used_otherwise(ending):
    def forward(m, x):
        return ending(m, m.first(x), m.second(x).relu(), x)

    model = Model(forward, first=conv(), second=conv(kernel=1), depthwise=conv(groups=8))
    check(model, image())
    check(model, image().contiguous(memory_format=torch.channels_last), frozen=False)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_that_repeats_the_input(mode, worthwhile):
    model = Model(lambda m, x: m.conv(m.norm(x).relu()), conv=conv(padding_mode=mode), norm=nn.InstanceNorm2d(8))
    [spec] = specs(check(model, image()))
    assert spec.access.border.name == mode.upper() and spec.prologue.steps

    mixed = check(Model(lambda m, x: m.conv(F.pad(x, (1, 2, 0, 1), mode)), conv=conv()), image())
    assert "the convolution adds zeros to it" in mixed.log[0]


@pytest.mark.parametrize("planes", [1, 2])
def test_earlier_frames_are_read_where_they_are(planes, worthwhile):
    def forward(m, x, cache):
        x = F.silu(x)
        return m.conv(F.pad(torch.cat([cache, x], 2), (1, 1, 1, 1, 2 - planes, 0))), x[:, :, -2:].clone()

    outcome = check(Model(forward, conv=nn.Conv3d(8, 8, 3)), randn(2, 8, 3, 3, 4), randn(2, 8, planes, 3, 4))
    assert outcome.fused == ["padding, earlier frames"] and specs(outcome)[0].access.history == planes


@pytest.mark.parametrize(
    ("keep", "is_fused"),
    [
        (lambda joined, x: joined[:, :, -2:].clone(), True),
        (lambda joined, x: joined[:, :, -3:].clone(), False),
        (lambda joined, x: joined[:, :, -2:], False),
        (lambda joined, x: (x.zero_(), joined[:, :, -2:].clone())[1], False),
    ],
    ids=["new frames", "an earlier frame too", "a view", "frames that have changed"],
)
def test_the_frames_for_the_next_call_may_be_copied_from_the_concatenation(keep, is_fused, worthwhile):
    def forward(m, x, cache):
        x = x.sin()
        joined = torch.concatenate([cache, cache, x], 2)
        return m.conv(joined), keep(joined, x)

    x = randn(2, 8, 2, 2, 3).contiguous(memory_format=torch.channels_last_3d)
    outcome = check(Model(forward, conv=nn.Conv3d(8, 8, (3, 1, 1))), x, randn(2, 8, 1, 2, 3))
    assert specs(outcome)[0].access.history == 2 * is_fused


@pytest.mark.parametrize("first", [slice(1), [0]], ids=["a view", "a copy"])
def test_a_first_frame_that_stands_for_the_earlier_ones(first, worthwhile):
    def forward(m, x):
        x = x.sin()
        earlier = x[:, :, first]
        x.neg_()  # which only a view follows
        joined = torch.cat([earlier, earlier, x], 2)
        return m.conv(joined), joined[:, :, -2:].clone()

    outcome = check(Model(forward, conv=nn.Conv3d(8, 8, (3, 1, 1))), randn(2, 8, 3, 2, 3))
    assert specs(outcome)[0].access.history == 2 and "stored_frames.default" in outcome.calls


def test_the_kernels_for_a_videos_later_frames_are_compiled_with_the_first(monkeypatch):
    requested = []
    monkeypatch.setattr(ahead, "request_fused", lambda call, *steps: requested.append(call))
    model = Model(lambda m, x: m.conv(F.pad(x, (0, 0, 0, 0, 2, 0))), conv=nn.Conv3d(8, 8, (3, 1, 1)))
    check(model, randn(1, 8, 1, 2, 2), frozen=False)
    assert [(call.access.history, call.problem.padding[0]) for call in requested] == [(0, 2), (1, 1), (2, 0)]


@pytest.mark.parametrize("option", ["prologue", "scaling", "concatenation"])
def test_each_can_be_switched_off(option, worthwhile):
    def forward(m, x):
        return torch.cat([m.other(x), m.conv(x.relu()) * 0.5], 1)

    other, spec = specs(check(Model(forward, conv=conv(kernel=1), other=conv(kernel=1)), image(), off=[option]))
    found = {"prologue": spec.prologue.steps, "scaling": spec.epilogue.steps, "concatenation": other.access.y_pitch}
    assert [kind for kind, fused in found.items() if not fused] == [option]
