"""Whole models to measure, with seeded random weights. Speed does not depend on what a model has learnt."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from . import classifiers, decoders, published

_MAKERS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": partial(classifiers.resnet, (2, 2, 2, 2)),
    "resnet50": partial(classifiers.resnet, (3, 4, 6, 3), 64),
    "resnext50": partial(classifiers.resnet, (3, 4, 6, 3), 128, 32),
    "mobilenet_v2": classifiers.mobilenet_v2,
    "image-decoder": decoders.image_decoder,
    "video-blocks": decoders.video_blocks,
    "vocoder": decoders.vocoder,
    "unet3d": decoders.UNet3d,
    **published.MAKERS,
}


def twin(model: nn.Module) -> nn.Module:
    """Copies the model but shares its tensors, so that neither side of a ratio has the better place in memory."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})


def build(name: str) -> nn.Module:
    """The model of that name, in evaluation mode. Any of timm's is named timm/NAME."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        if name.startswith("timm/"):
            return published.from_timm(name.removeprefix("timm/")).eval()
        return _MAKERS[name]().eval()
