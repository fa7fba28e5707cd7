"""The whole models that are tracked under `torch.compile`, each with its input.

A case's name ends in its device, and has "-training-" in it if the model is timed forward and backward. A model named
PACKAGE/NAME needs that package.
"""

from typing import Any

from .problem import CHANNELS_LAST, CONTIGUOUS

Case = tuple[str, dict[str, Any]]  # a model, and a layer that takes its input

_HALF, _BFLOAT = "float16", "bfloat16"
_CLASSIFIERS = {  # of timm, each with the size of its images
    "convnext_tiny": 224,
    "cspdarknet53": 256,
    "densenet121": 224,
    "dla34": 224,
    "dpn68": 224,
    "ese_vovnet39b": 224,
    "inception_v3": 299,
    "mobilenetv4_conv_medium": 256,
    "regnety_016": 224,
    "repvgg_a2": 224,
    "resnetv2_50": 224,
    "resnext50_32x4d": 224,
    "rexnet_100": 224,
    "vovnet39a": 224,
    "xception41": 299,
}
_TRAINED_CLASSIFIERS = ("cspdarknet53", "mobilenetv3_large_100", "resnet50_gn", "resnext50_32x4d")


def layer_taking(x: list[int], dtype: str = "float32") -> dict[str, Any]:
    """A layer that stands for a model's input, which is channels-last if it is an image or a volume."""
    layout = {"layout": CHANNELS_LAST} if len(x) > 3 else {}
    return {"x": x, "w": [1, x[1], *[1] * len(x[2:])], "dtype": dtype, **layout}


SPEEDUP_MODELS: dict[str, Case] = {
    "resnet50-b1-cpu": ("resnet50", layer_taking([1, 3, 224, 224])),
    "resnet50-b16-cpu": ("resnet50", layer_taking([16, 3, 224, 224])),
    "mobilenet_v2-b1-cpu": ("mobilenet_v2", layer_taking([1, 3, 224, 224])),
    "mobilenet_v2-b16-cpu": ("mobilenet_v2", layer_taking([16, 3, 224, 224])),
    "resnet50-b1-gpu": ("resnet50", layer_taking([1, 3, 224, 224], _HALF)),
    "resnet50-b32-gpu": ("resnet50", layer_taking([32, 3, 224, 224], _HALF)),
    "mobilenet_v2-b32-gpu": ("mobilenet_v2", layer_taking([32, 3, 224, 224], _HALF)),
    "image-decoder-512-gpu": ("image-decoder", layer_taking([1, 4, 64, 64], _BFLOAT)),
    "video-blocks-gpu": ("video-blocks", layer_taking([1, 96, 4, 240, 416], _BFLOAT)),
    "vocoder-gpu": ("vocoder", layer_taking([4, 80, 512], _HALF)),
    "unet3d-training-gpu": ("unet3d", layer_taking([2, 1, 96, 96, 96], _BFLOAT)),
    "resnet18-training-gpu": ("resnet18", layer_taking([128, 3, 224, 224], _BFLOAT)),
}
FURTHER_MODELS: dict[str, Case] = {
    "resnet18-training-cpu": ("resnet18", layer_taking([4, 3, 64, 64])),
    "resnet50-training-gpu": ("timm/resnet50", layer_taking([128, 3, 224, 224], _BFLOAT)),
    "resnet50-contiguous-training-gpu": (
        "timm/resnet50",
        layer_taking([128, 3, 224, 224], _BFLOAT) | {"layout": CONTIGUOUS},
    ),
    "convnext-training-gpu": ("timm/convnext_tiny", layer_taking([128, 3, 224, 224], _BFLOAT)),
    "efficientnet-training-gpu": ("timm/efficientnet_b0", layer_taking([128, 3, 224, 224], _BFLOAT)),
    "smp-unet-training-gpu": ("segmentation_models_pytorch/unet", layer_taking([16, 3, 512, 512], _BFLOAT)),
    "vae-decoder-training-gpu": ("diffusers/flux-vae-decoder", layer_taking([4, 16, 32, 32], _BFLOAT)),
    "segresnet-training-gpu": ("monai/segresnet", layer_taking([2, 4, 96, 96, 96], _BFLOAT)),
    "dynunet-training-gpu": ("monai/dynunet", layer_taking([2, 1, 96, 96, 96], _BFLOAT)),
    **{
        f"{name}-training-gpu": (f"timm/{name}", layer_taking([128, 3, 224, 224], _BFLOAT))
        for name in _TRAINED_CLASSIFIERS
    },
    "sd-vae-decode-512-gpu": ("diffusers/sd-vae-decoder", layer_taking([1, 4, 64, 64], _BFLOAT)),
    "flux-vae-decode-1024-gpu": ("diffusers/flux-vae-decoder", layer_taking([1, 16, 128, 128], _BFLOAT)),
    "wan-vae-decode-1-frame-gpu": ("diffusers/wan-vae-decoder", layer_taking([1, 16, 1, 60, 104], _BFLOAT)),
    "diffusion-unet-gpu": ("diffusers/unet", layer_taking([8, 3, 64, 64], _HALF)),
    "upscaler-gpu": ("upscaler", layer_taking([1, 3, 360, 640], _HALF)),
    "segresnet-128-gpu": ("monai/segresnet", layer_taking([1, 4, 128, 128, 128], _HALF)),
    "basic-unet-512-gpu": ("monai/basic-unet", layer_taking([8, 3, 512, 512], _HALF)),
    **{
        f"{name}-b32-gpu": (f"timm/{name}", layer_taking([32, 3, size, size], _HALF))
        for name, size in _CLASSIFIERS.items()
    },
}
