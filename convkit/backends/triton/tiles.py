"""Complete configs from tile sizes: the steps and stages that suit a layer and fit a GPU."""

from dataclasses import replace

from .boxes import MAX_STRIDE, choose_box, count_boxes
from .config import Config, Gpu, Layer
from .geometry import Geometry, ceil_div, power_of_two
from .plan import packed_channels

_EPILOGUE_BYTES = 17 * 1024  # for the layout change before the store, and the barriers


def hopper_takes(g: Geometry, gpu: Gpu) -> bool:
    layer = g.layer
    return (
        gpu.is_hopper
        and (g.dtype != "float32" or layer.tf32)
        and max(layer.stride) <= MAX_STRIDE
        # A step must not reach into the next group's channels: 0 × NaN is NaN.
        and (layer.channels > 4 if layer.groups == 1 else layer.channels * g.item_bytes % 32 == 0)
    )


def hopper_tile(
    g: Geometry, gpu: Gpu, pixels: int, filters: int, warps: int, resident: int, swap: bool = False
) -> Config:
    row_bytes = g.layer.channels * g.item_bytes
    if g.layer.groups > 1:
        step_bytes = min(128, row_bytes & -row_bytes)
    else:
        step_bytes = power_of_two(row_bytes, 32, 128)
    room = (gpu.shared_bytes + 1024) // resident - 1024 - _EPILOGUE_BYTES
    stages = min(8, room // ((pixels + filters) * step_bytes))
    return Config("hopper", pixels, filters, step_bytes // g.item_bytes, warps, stages, swap=swap, resident=resident)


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


def count_tiles(g: Geometry, c: Config) -> int:
    rows = count_boxes(g, choose_box(g, c.pixels)) if c.family == "hopper" else ceil_div(g.pixels, c.pixels)
    return rows * g.layer.groups // c.merge * ceil_div(g.layer.filters * c.merge, c.filters)


def count_steps(g: Geometry, c: Config) -> int:
    channels = packed_channels(g, c)
    if c.family == "hopper":
        return g.layer.taps * ceil_div(channels, c.depth)
    return ceil_div(g.layer.taps * channels, c.depth)
