"""Complete configs from tile sizes: the steps and stages that suit a layer and fit a GPU."""

from dataclasses import replace

from .config import Config, Gpu, Layer
from .geometry import Geometry, power_of_two
from .plan import packed_channels


def mergeable_groups(layer: Layer, channels: int = 16) -> int:
    """How many small groups to run as one, so that they fill a tensor-core step."""
    most = channels // layer.channels
    return max((n for n in range(1, most + 1) if layer.groups % n == 0), default=1)


def gemm_tile(
    g: Geometry, gpu: Gpu, pixels: int, filters: int, step_bytes: int = 128, pack: bool = True, merge: int = 1
) -> Config:
    config = Config("gemm", pixels, power_of_two(g.layer.filters * merge, 16, filters), pack=pack, merge=merge)
    reduction = packed_channels(g, config) * g.layer.taps
    depth = power_of_two(reduction, 16, max(16, step_bytes // g.item_bytes))
    stage_bytes = (pixels + config.filters) * depth * g.item_bytes
    stages = max(2, min(3 if pixels * config.filters > 64 * 128 else 4, gpu.shared_bytes // stage_bytes))
    if not pack and not g.layer.pointwise and reduction <= 4 * depth:
        stages = 1
    warps = 8 if pixels * config.filters > 128 * (128 if g.dtype != "float32" or g.layer.tf32 else 64) else 4
    return replace(config, depth=depth, warps=warps, stages=stages)


def depthwise_tile(g: Geometry, pixels: int, filters: int) -> Config:
    layer = g.layer
    unrolled = layer.taps if layer.taps <= 27 else layer.kernel[2] if 4 < layer.kernel[2] <= 16 else 8
    filters = power_of_two(g.all_filters, most=filters)
    return Config("depthwise", pixels, filters, unrolled, pack=False)
