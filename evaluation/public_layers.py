"""Writes the table of public models' layers that calibration draws from.

It needs timm, diffusers, transformers and MONAI. The models are built without weights, and only their shapes are kept.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import convkit
from convbench.calibration import layers
from convbench.workloads.problem import CONTIGUOUS, Problem

Model = tuple[str, Callable[[], Any], tuple[int, ...]]  # its family, how to build it, and the shape of one sample

_MODELS_OF_A_FAMILY, _LAYERS_OF_A_FAMILY = 2, 40


def _image_classifiers() -> Iterator[Model]:
    import timm

    for family in timm.list_modules():
        names = timm.list_models(module=family)
        for name in random.Random(family).sample(names, min(len(names), _MODELS_OF_A_FAMILY)):
            size = getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224))
            yield family, partial(timm.create_model, name), size


def _others() -> Iterator[Model]:
    import diffusers
    import transformers
    from monai.networks import nets

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    widths = {"block_out_channels": [128, 256, 512, 512]}
    yield "image-vae", lambda: diffusers.AutoencoderKL(**blocks, **widths).decoder, (4, 64, 64)
    yield "image-vae", lambda: diffusers.AutoencoderKL(**blocks, **widths).encoder, (3, 256, 256)
    yield "tiny-vae", lambda: diffusers.AutoencoderTiny(), (3, 512, 512)
    yield "diffusion-unet", lambda: lambda x: diffusers.UNet2DModel()(x, torch.ones(1)), (3, 64, 64)
    yield "wan", lambda: diffusers.AutoencoderKLWan().decoder, (16, 2, 32, 48)
    yield "cogvideox", lambda: diffusers.AutoencoderKLCogVideoX().decoder, (16, 1, 24, 32)
    yield "oobleck", lambda: diffusers.AutoencoderOobleck().decoder, (64, 64)
    yield "oobleck", lambda: diffusers.AutoencoderOobleck().encoder, (2, 65536)
    yield "hifigan", lambda: transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig()), (200, 80)
    yield "dac", lambda: transformers.DacModel(transformers.DacConfig()).decoder, (1024, 80)
    yield "dac", lambda: transformers.DacModel(transformers.DacConfig()).encoder, (1, 40960)
    yield "wav2vec2", lambda: transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()), (64000,)
    yield "conformer", lambda: transformers.Wav2Vec2BertModel(transformers.Wav2Vec2BertConfig()), (200, 160)
    yield "whisper", lambda: transformers.WhisperModel(transformers.WhisperConfig()).encoder, (80, 3000)
    yield "basic-unet", lambda: nets.BasicUNet(spatial_dims=2), (1, 256, 256)
    yield "basic-unet", lambda: nets.BasicUNet(spatial_dims=3), (1, 64, 64, 64)
    yield "monai-unet", lambda: nets.UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2)), (1, 96, 96, 96)
    yield "monai-unet", lambda: nets.UNet(2, 3, 2, (64, 128, 256, 512), (2, 2, 2)), (3, 256, 256)
    yield "vnet", lambda: nets.VNet(), (1, 32, 64, 64)
    yield "mednext", lambda: nets.MedNeXt(kernel_size=3), (1, 64, 64, 64)
    yield "highresnet", lambda: nets.HighResNet(), (1, 48, 48, 48)
    yield "resnet-3d", lambda: nets.resnet50(n_input_channels=3), (3, 16, 112, 112)


def _convolutions(build: Callable[[], Any], sample: tuple[int, ...]) -> list[Problem]:
    try:
        with torch.device("meta"):
            model = build()
            found = convkit.capture(getattr(model, "eval", lambda: model)(), torch.empty(1, *sample))
    except (RuntimeError, AssertionError, ValueError):  # it needs its tensors' values, or another size of input
        return []
    return [replace(Problem(**vars(case.problem)), layout=CONTIGUOUS) for case in found]


def main() -> None:
    families: dict[str, dict[Problem, None]] = {}
    for family, build, sample in (*_others(), *_image_classifiers()):
        families.setdefault(family, {}).update(dict.fromkeys(_convolutions(build, sample)))
    layers.write(
        layers.Layer(family, problem)
        for family, found in families.items()
        for problem in random.Random(family).sample(list(found), min(len(found), _LAYERS_OF_A_FAMILY))
    )


if __name__ == "__main__":
    main()
