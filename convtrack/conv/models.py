"""Whole models to measure, with seeded random weights. Speed does not depend on what a model has learnt."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

# name: groups, and channels in the first stage's 3×3 layers
_WIDTHS = {"resnet50": (1, 64), "resnext50": (32, 128)}
NAMES = tuple(_WIDTHS)


def _normalized(channels: int, filters: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(filters),
    ]


class _Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, filters: int, stride: int, groups: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_normalized(channels, width, 1),
            nn.ReLU(inplace=True),
            *_normalized(width, width, 3, stride, groups),
            nn.ReLU(inplace=True),
            *_normalized(width, filters, 1),
        )
        self.shortcut = (
            nn.Sequential(*_normalized(channels, filters, 1, stride)) if channels != filters else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def twin(model: nn.Module) -> nn.Module:
    """A copy that shares the model's tensors, so that neither side of a ratio has the better place in memory."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})


def build(name: str) -> nn.Module:
    """ResNet-50 v1.5 or ResNeXt-50 32×4d, in evaluation mode."""
    groups, width = _WIDTHS[name]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        layers: list[Any] = [*_normalized(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        channels = 64
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                stride = 2 if stage and not block else 1
                layers.append(_Bottleneck(channels, width << stage, 256 << stage, stride, groups))
                channels = 256 << stage
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)).eval()
