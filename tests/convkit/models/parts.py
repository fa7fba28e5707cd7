"""Small models, and ways to compare a converted one with torch's."""

import copy

import pytest
import torch
from torch import nn

import convkit

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MODES = [{}, {"frozen": True}, {"channels_last": True}, {"frozen": True, "channels_last": True}]
modes = pytest.mark.parametrize("mode", MODES, ids=lambda mode: "+".join(mode) or "plain")
devices = pytest.mark.parametrize("device", DEVICES)
without_gradients = pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])


def same(ours, torchs):
    tolerance = 1e-2 if ours.is_cuda else 1e-4
    torch.testing.assert_close(ours, torchs, rtol=tolerance, atol=tolerance * max(1, torchs.abs().max().item()))


def used_norm(cls, channels):
    norm = cls(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def network():
    return nn.Sequential(
        nn.Conv2d(4, 16, 3, padding=1),
        used_norm(nn.BatchNorm2d, 16),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(16, 4, 3, stride=2, groups=2, bias=False),
        used_norm(nn.BatchNorm2d, 4),
    ).eval()


def straight(block, x):
    return block.norm(block.conv(x))


class Block(nn.Module):
    """A convolution and a batch norm in evaluation mode. `flow` is its `forward`, and may be changed."""

    def __init__(self, flow=straight, channels=4):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(channels, channels, 3, padding=1), used_norm(nn.BatchNorm2d, channels)
        self.flow, self.log = flow, {}
        self.eval()

    def forward(self, x):
        return self.flow(self, x)


class Adapter(nn.Module):
    """A parametrization that adds to the weight until it is switched off, as LoRA's does."""

    def __init__(self, weight):
        super().__init__()
        self.change, self.enabled = nn.Parameter(0.2 * torch.randn_like(weight)), True

    def forward(self, weight):
        return weight + self.change if self.enabled else weight


def both(model, **mode):
    return convkit.convert(copy.deepcopy(model), **mode), model


def warm(model, x, context=torch.no_grad):
    """The model frozen and called until it is settled, and the model itself."""
    ours, torchs = both(model, frozen=True, channels_last=True)
    agree(ours, torchs, x, context)
    return ours, torchs


def agree(ours, torchs, x, context=torch.no_grad):
    with context():
        for _ in range(2):
            same(ours(x.clone()), torchs(x.clone()))


def operators(model, x):
    with torch.no_grad(), torch.autograd.profiler.profile() as profiler:
        model(x)
    return [event.name for event in profiler.function_events]


def layers(model):
    return convkit.explain(model, quiet=True)


def statuses(model):
    return [layer.status for layer in layers(model)]
