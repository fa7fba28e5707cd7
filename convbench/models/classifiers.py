"""ResNets and MobileNetV2, with the layers of torchvision's."""

from torch import Tensor, nn


def _normalized(channels: int, filters: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(filters),
    ]


class _Block(nn.Module):
    def __init__(self, branch: list[nn.Module], channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        self.shortcut = (
            nn.Sequential(*_normalized(channels, filters, 1, stride)) if channels != filters else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class _InvertedResidual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int, expansion: int) -> None:
        super().__init__()
        width, self.adds = channels * expansion, stride == 1 and channels == filters
        self.branch = nn.Sequential(
            *([*_normalized(channels, width, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []),
            *_normalized(width, width, 3, stride, width),
            nn.ReLU6(inplace=True),
            *_normalized(width, filters, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x) if self.adds else self.branch(x)


def _head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


def resnet(depths: tuple[int, ...], width: int = 0, groups: int = 1) -> nn.Module:
    """ResNet 1.5. With a `width`, its blocks are bottlenecks, of that many channels in the first stage."""
    layers, channels = [*_normalized(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        inner, filters = width << stage, (256 if width else 64) << stage
        for stride in [2 if stage else 1, *[1] * (depth - 1)]:
            if width:
                branch = [*_normalized(channels, inner, 1), nn.ReLU(inplace=True)]
                branch += [*_normalized(inner, inner, 3, stride, groups), nn.ReLU(inplace=True)]
                branch += _normalized(inner, filters, 1)
            else:
                branch = [*_normalized(channels, filters, 3, stride), nn.ReLU(inplace=True)]
                branch += _normalized(filters, filters, 3)
            layers.append(_Block(branch, channels, filters, stride))
            channels = filters
    return nn.Sequential(*layers, *_head(channels))


def mobilenet_v2() -> nn.Module:
    layers, channels = [*_normalized(3, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for stage, (filters, depth, first_stride) in enumerate(stages):
        for stride in [first_stride, *[1] * (depth - 1)]:
            layers.append(_InvertedResidual(channels, filters, stride, 6 if stage else 1))
            channels = filters
    return nn.Sequential(*layers, *_normalized(channels, 1280, 1), nn.ReLU6(inplace=True), *_head(1280))
