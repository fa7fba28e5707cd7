"""Models that make images, video, masks and sound."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Residual(nn.Module):
    """`branch` plus the input, which goes through `skip`."""

    def __init__(self, *branch: nn.Module, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.skip = nn.Sequential(*branch), skip or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.skip(x)


def image_decoder() -> nn.Module:
    """The decoder of a latent-diffusion model, less its one attention block."""

    def unit(channels: int, filters: int) -> list[nn.Module]:
        return [nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, filters, 3, padding=1)]

    def block(channels: int, filters: int) -> nn.Module:
        skip = nn.Conv2d(channels, filters, 1) if channels != filters else None
        return _Residual(*unit(channels, filters), *unit(filters, filters), skip=skip)

    layers = [nn.Conv2d(4, 512, 3, padding=1), block(512, 512), block(512, 512)]
    for stage, (channels, width) in enumerate(pairwise((512, 512, 512, 256, 128))):
        layers += [block(channels, width), block(width, width), block(width, width)]
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)] if stage < 3 else []
    return nn.Sequential(*layers, *unit(128, 3))


class _CausalUnit(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((channels, 1, 1, 1), channels**0.5))
        self.conv = nn.Conv3d(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.pad(F.silu(F.normalize(x, dim=1) * self.gain), (1, 1, 1, 1, 2, 0)))


def video_blocks() -> nn.Module:
    """Three residual blocks of a causal video decoder."""
    return nn.Sequential(*(_Residual(_CausalUnit(96), _CausalUnit(96)) for _ in range(3)))


class UNet3d(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def unit(channels: int, filters: int, stride: int) -> list[nn.Module]:
            return [nn.Conv3d(channels, filters, 3, stride, 1), nn.InstanceNorm3d(filters, affine=True), nn.LeakyReLU()]

        def pair(channels: int, filters: int, stride: int) -> nn.Module:
            return nn.Sequential(*unit(channels, filters, stride), *unit(filters, filters, 1))

        self.down = nn.ModuleList(pair(a, b, 1 if a == 1 else 2) for a, b in pairwise((1, *widths)))
        self.up = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(pair(2 * width, width, 1) for width in widths[-2::-1])
        self.head = nn.Conv3d(widths[0], 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            skips.append(x := stage(x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


class _Mean(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self)
        return sum(others, first) / len(self)


def vocoder() -> nn.Module:
    """HiFi-GAN's large generator."""

    def unit(width: int, taps: int, dilation: int) -> list[nn.Module]:
        return [nn.LeakyReLU(0.1), nn.Conv1d(width, width, taps, padding=taps // 2 * dilation, dilation=dilation)]

    def branch(width: int, taps: int) -> nn.Module:
        return nn.Sequential(*(_Residual(*unit(width, taps, d), *unit(width, taps, 1)) for d in (1, 3, 5)))

    layers: list[nn.Module] = [nn.Conv1d(80, 512, 7, padding=3)]
    for width, stride in (256, 8), (128, 8), (64, 2), (32, 2):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, stride // 2)]
        layers.append(_Mean(branch(width, taps) for taps in (3, 7, 11)))
    return nn.Sequential(*layers, nn.LeakyReLU(), nn.Conv1d(32, 1, 7, padding=3), nn.Tanh())
