"""Other people's models, as their packages build them. Each package is imported only when its model is built."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.growing = nn.ModuleList(nn.Conv2d(64 + 32 * n, 32, 3, padding=1) for n in range(4))
        self.last = nn.Conv2d(64 + 32 * 4, 64, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.growing:
            features.append(F.leaky_relu(conv(torch.cat(features, 1)), 0.2))
        return self.last(torch.cat(features, 1)) * 0.2 + x


def _upscaler() -> nn.Module:
    """Twelve of ESRGAN's residual dense blocks, and its two doublings of the image."""
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, padding=1), *(_DenseBlock() for _ in range(12))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(64, 3, 3, padding=1))


def _vae_decoder(latent_channels: int) -> nn.Module:
    from diffusers import AutoencoderKL

    return AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
        latent_channels=latent_channels,
    ).decoder


class _WanFirstFrame(nn.Module):
    def __init__(self) -> None:
        from diffusers import AutoencoderKLWan

        super().__init__()
        self.decoder = AutoencoderKLWan().decoder

    def forward(self, latent: Tensor) -> Tensor:
        return self.decoder(latent, feat_cache=[None] * 64, feat_idx=[0], first_chunk=True)


class _DenoisingStep(nn.Module):
    def __init__(self) -> None:
        from diffusers import UNet2DModel

        super().__init__()
        self.unet = UNet2DModel(block_out_channels=[128, 256, 512, 512])

    def forward(self, x: Tensor) -> Tensor:
        return self.unet(x, torch.ones(len(x), device=x.device), return_dict=False)[0]


def _segmentation_unet() -> nn.Module:
    from segmentation_models_pytorch import Unet

    return Unet("resnet34", encoder_weights=None, classes=4)


def _segresnet() -> nn.Module:
    from monai.networks.nets import SegResNet

    return SegResNet(spatial_dims=3, init_filters=32, in_channels=4, out_channels=3)


def _dynunet() -> nn.Module:
    from monai.networks.nets import DynUNet

    return DynUNet(
        spatial_dims=3,
        in_channels=1,
        out_channels=3,
        kernel_size=[3] * 5,
        strides=[1, 2, 2, 2, 2],
        upsample_kernel_size=[2] * 4,
    )


def _basic_unet() -> nn.Module:
    from monai.networks.nets import BasicUNet

    return BasicUNet(spatial_dims=2, in_channels=3, out_channels=4)


def from_timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


MAKERS: dict[str, Callable[[], nn.Module]] = {
    "upscaler": _upscaler,
    "diffusers/sd-vae-decoder": partial(_vae_decoder, 4),
    "diffusers/flux-vae-decoder": partial(_vae_decoder, 16),
    "diffusers/wan-vae-decoder": _WanFirstFrame,
    "diffusers/unet": _DenoisingStep,
    "monai/basic-unet": _basic_unet,
    "monai/dynunet": _dynunet,
    "monai/segresnet": _segresnet,
    "segmentation_models_pytorch/unet": _segmentation_unet,
}
