"""A patch of torch's convolution modules is never bypassed."""

import subprocess
import sys
from functools import wraps

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit
from tests.convkit.models.parts import agree, both, layers, modes, network, operators, same, statuses, warm
from tests.convkit.models.test_subclasses import Causal, Functional, Initialised


def with_adapter(original):
    @wraps(original)
    def forward(self, x, scale=2):
        return original(self, x) + scale * self.weight.mean()

    return forward


def merging(original):
    def forward(self, x):
        self.weight.data.view(-1)[7] += 1
        return original(self, x)

    return forward


def circular(original):
    return lambda self, x, w, bias: F.conv2d(F.pad(x, self._reversed_padding_repeated_twice, "circular"), w, bias)


PATCHES = {
    "an adapter": (nn.Conv2d, "forward", with_adapter),
    "a transposed adapter": (nn.ConvTranspose2d, "forward", with_adapter),
    "a write to the weight": (nn.Conv2d, "forward", merging),
    "a forward of its own": (nn.Conv2d, "forward", lambda _: lambda self, x: F.conv2d(x, -self.weight, padding=1)),
    "circular padding": (nn.Conv2d, "_conv_forward", circular),
    "the function": (F, "conv2d", lambda original: lambda x, *rest, **named: original(x.flip(2), *rest, **named)),
}


def apply(monkeypatch, name):
    owner, attribute, make = PATCHES[name]
    monkeypatch.setattr(owner, attribute, make(getattr(owner, attribute)))


@modes
@pytest.mark.parametrize("early", [True, False], ids=["before convert", "after some calls"])
@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_holds_for_as_long_as_it_is_there(name, early, mode, monkeypatch, x):
    if early:
        apply(monkeypatch, name)
    model = nn.Sequential(*network(), *(cls(4, 4, 3) for cls in (Initialised, Causal, Functional))).eval()
    ours, torchs = both(model, **mode)
    if not early:
        agree(ours, torchs, x)
        apply(monkeypatch, name)
    agree(ours, torchs, x)
    monkeypatch.undo()
    agree(ours, torchs, x)
    assert statuses(ours)[:2] == ["folded" if "frozen" in mode else "converted"] * 2


@pytest.mark.parametrize("name", [name for name in PATCHES if "transposed" not in name])
def test_a_patched_layer_still_runs_on_its_backend(name, monkeypatch, x):
    apply(monkeypatch, name)
    layer = convkit.nn.Conv2d(4, 4, 3, backend="thnn")
    assert "aten::convolution" not in operators(layer, x)
    assert layers(layer)[0].backend == "thnn"


def test_explain_names_the_patch_and_a_compiler_follows_it(monkeypatch, x):
    torch.compiler.reset()
    ours, torchs = warm(network(), x)
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    agree(compiled, torchs, x)
    apply(monkeypatch, "an adapter")
    agree(compiled, torchs, x)
    same(ours[0](x, scale=3), torchs[0](x, scale=3))
    assert "torch's Conv2d.forward has been replaced" in layers(ours)[0].reason


def test_a_patch_of_the_norm(monkeypatch, x):
    ours, torchs = warm(network(), x)
    monkeypatch.setattr(nn.BatchNorm2d, "forward", lambda self, x, original=nn.BatchNorm2d.forward: -original(self, x))
    agree(ours, torchs, x)


def test_a_patch_from_before_convkit_was_imported():
    script = """
import functools, torch
original = torch.nn.Conv1d.forward
torch.nn.Conv1d.forward = functools.wraps(original)(lambda self, x: 0 * original(self, x))
import convkit
assert not convkit.convert(torch.nn.Conv1d(1, 1, 1))(torch.ones(1, 1, 3)).any()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
