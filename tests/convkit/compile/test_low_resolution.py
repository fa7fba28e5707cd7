"""A 1×1 convolution runs before the nearest upsampling that feeds it."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor.utils import run_and_get_code

from convkit.compile import backend
from tests.convkit.compile.rewritten import DEVICE, Model, check, randn

MOVED = "conv: it runs before the upsampling"


def up(x, factor=2):
    return F.interpolate(x, scale_factor=factor)


def video(z):
    """The first frame grows only in space, and the others in time too."""
    return torch.cat([up(z[:, :, :1], (1, 2, 4)), up(z[:, :, 1:], (3, 2, 4))], 2)


def modulated(m, x, z):
    large = video(z)
    return F.silu(m.norm(x) * m.conv(large) + m.shift(large)), large[:, :, -1:].clone()


def modulating(channels):
    layers = {name: nn.Conv3d(2, channels, 1) for name in ("conv", "shift")}
    return Model(modulated, **layers, norm=nn.GroupNorm(2, channels))


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(
    ("conv", "upsample"),
    [
        (nn.Conv1d(4, 6, 1), {"scale_factor": 3}),
        (nn.Conv2d(4, 6, 1, groups=2, bias=False), {"size": (6, 12), "mode": "nearest-exact"}),
        (nn.Conv3d(4, 2, 1, padding="same"), {"scale_factor": (1, 2, 2)}),
    ],
)
def test_a_layer_of_any_rank(conv, upsample, ours):
    model = Model(lambda m, x: m.conv(F.interpolate(x, **upsample)).relu_(), conv=conv)
    outcome = check(model, randn(2, 4, *[3] * len(conv.stride)), ours=ours)
    assert MOVED in outcome.log and "interpolate" not in outcome.calls


def test_a_channels_last_result_stays_so():
    model = Model(lambda m, x: m.conv(up(x)), conv=nn.Conv2d(4, 6, 1))
    assert MOVED in check(model, randn(2, 4, 3, 2).contiguous(memory_format=torch.channels_last)).log


def test_one_layer_after_another():
    model = Model(lambda m, x: m.conv(up(m.conv(up(x)))), conv=nn.Conv2d(4, 4, 1))
    assert check(model, randn(1, 4, 2, 3)).log.count(MOVED) == 2


def test_parts_that_are_joined_and_also_used_elsewhere():
    outcome = check(modulating(4), randn(1, 4, 7, 4, 4), randn(1, 2, 3, 2, 1))
    assert outcome.calls.count("spread.default") == 2


def test_dynamic_sizes():
    model = Model(lambda m, z: m.conv(video(z)), conv=nn.Conv3d(2, 4, 1))
    assert MOVED in check(model, randn(1, 2, 3, 4, 5), later=[[randn(1, 2, 4, 3, 2)]], dynamic=True).log


def test_under_autocast(gpus_autocast):
    def forward(m, x):
        with torch.autocast(DEVICE, torch.float16):
            return m.conv(up(x))

    assert MOVED in check(Model(forward, conv=nn.Conv2d(4, 4, 1)), randn(1, 4, 2, 3), tolerance=3e-3).log


LOOKALIKES = {
    "a stride": lambda m, x: F.conv2d(up(x), m.conv.weight, stride=2),
    "padding": lambda m, x: F.conv2d(up(x), m.conv.weight, m.conv.bias, padding=1),
    "bilinear upsampling": lambda m, x: m.conv(F.interpolate(x, scale_factor=2, mode="bilinear")),
    "an odd size": lambda m, x: m.conv(F.interpolate(x, size=(5, 7))),
    "a source that changes": lambda m, x: m.conv((up(x), x.neg_())[0]),
    "an upsampled tensor that changes": lambda m, x: m.conv(((y := up(x))[:, :, 0].zero_(), y)[1]),
    "a joined tensor that changes": lambda m, x: m.conv(((y := torch.cat([up(x)] * 2, 3))[:, :, 0].zero_(), y)[1]),
    "a part that is not upsampled": lambda m, x: m.conv(torch.cat([up(x, (2, 1)), x], 2)),
    "parts of other widths": lambda m, x: m.conv(torch.cat([up(x), up(x[..., :2], (2, 4))], 2)),
    "joined channels": lambda m, x: m.conv(torch.cat([up(x[:, :2]), up(x[:, 2:])], 1)),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_alike_stays_in_place(name):
    assert "spread.default" not in check(Model(LOOKALIKES[name], conv=nn.Conv2d(4, 4, 1)), randn(1, 4, 2, 4)).calls


@pytest.mark.parametrize("options", [{"backward": True}, {"off": ["upsampling"]}])
def test_it_stays_in_training_and_on_request(options):
    model = Model(lambda m, x: m.conv(up(x)), conv=nn.Conv2d(4, 4, 1))
    assert MOVED not in check(model, randn(1, 4, 2, 3), **options).log


@pytest.mark.slow
@torch.no_grad()
def test_inductor_stores_neither_the_scale_nor_the_shift():
    model, x, z = modulating(8), randn(1, 8, 7, 4, 12), randn(1, 2, 3, 2, 3)
    torch.compiler.reset()
    found, (code,) = run_and_get_code(torch.compile(model, backend=backend), x, z)
    torch.testing.assert_close(found, model(x, z), rtol=0, atol=1e-2 if DEVICE == "cuda" else 1e-4)
    assert len(re.findall(r"= empty_strided_\w+\(\(1, 8, 7, 4, 12\)", code)) == 1
