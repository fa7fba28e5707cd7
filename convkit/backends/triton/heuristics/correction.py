"""Corrects an estimate for what its formula leaves out, such as a kernel that Triton compiles badly.

Where a function here takes a config, None stands for torch.
"""

from math import exp, gcd, isfinite, prod
from typing import Any

from ....calibration.gpu import Features
from ..config import Gpu
from ..families.family import Config
from ..planning.geometry import Geometry, ceil_div, round_up
from .estimate import memory_time, pixel_distance

_MAX_LOGARITHM = 2


def corrected(estimate: float, config: Config | None, g: Geometry, gpu: Gpu) -> float:
    """The time that is expected of a config for which its formula gave this `estimate`."""
    forest = gpu.model.corrections.get(forest_name(config, g)) if gpu.model else None
    if forest is None or not isfinite(estimate):
        return estimate
    logarithm = forest.predict(features(estimate, config, g, gpu))
    return estimate * exp(min(max(logarithm, -_MAX_LOGARITHM), _MAX_LOGARITHM))


def forest_name(config: Config | None, g: Geometry) -> str:
    if config:
        return config.name
    return "torch_gradient" if g.gradient else "torch"


def features(estimate: float, config: Config | None, g: Geometry, gpu: Gpu) -> dict[str, float]:
    layer = g.layer
    return Features(
        item_bytes=g.item_bytes,
        x_last=layer.x_last,
        w_last=layer.w_last,
        y_last=layer.y_last,
        w_swapped=layer.w_swapped,
        bias=g.bias,
        rank=layer.rank,
        groups=layer.groups,
        channels=layer.channels,
        filters=layer.filters,
        taps=layer.taps,
        reduction=layer.reduction,
        stride=max(layer.input_stride),
        phases=layer.phases,
        dilation=max(layer.dilation),
        pixels=g.pixels,
        plane=prod(g.out),
        width=g.out[2],
        input_bytes=g.input_bytes,
        weight_bytes=g.weight_bytes,
        result_bytes=g.result_bytes,
        group_alignment=gcd(layer.channels * g.item_bytes, 128),
        input_alignment=gcd(layer.x_pitch * g.item_bytes, 128),
        result_alignment=gcd(layer.y_pitch * g.item_bytes, 128),
        line_alignment=gcd(g.out[2] * g.item_bytes, 32),
        kernel_alignment=gcd(layer.kernel[2], 8),
        pixel_distance=pixel_distance(g),
        epilogue_cost=g.epilogue.cost,
        epilogue_tensors=g.epilogue.tensors,
        statistics=bool(g.epilogue.statistics),
        prologue=bool(g.prologue.steps),
        estimate=estimate,
        estimate_over_memory=estimate / memory_time(g, gpu),
        estimate_per_product=estimate * layer.phases / (g.pixels * g.all_filters * layer.reduction),
        **(_tile_features(config, g, gpu) if config else {}),
    )._asdict()


def _tile_features(config: Config, g: Geometry, gpu: Gpu) -> dict[str, Any]:
    """Describes the config as a tiled GEMM. A family that lacks one of its sides counts that as 1."""
    layer, tile = g.layer, vars(config)
    pixels, filters, merge = tile.get("pixels", 1), tile.get("filters", 1), tile.get("merge", 1)
    depth = tile.get("depth") or tile.get("columns") or tile.get("chunk", 1) * tile.get("chunks", 1)
    filter_tiles, reduction = ceil_div(layer.filters * merge, filters), layer.phase_reduction * merge
    rows = ceil_div(reduction, depth) if g.gradient else ceil_div(g.pixels, pixels)
    blocks = rows * filter_tiles * layer.groups // merge * config.splits
    step_bytes = (filters + depth) * pixels * g.item_bytes if g.gradient else (pixels + filters) * depth * g.item_bytes
    resident = max(1, gpu.shared_bytes // (step_bytes * tile.get("stages", 1)))
    return {name: value for name, value in tile.items() if name in Features._field_defaults} | {
        "tile_pixels": pixels,
        "tile_filters": filters,
        "tile_depth": depth,
        "tile_results": filters * (depth if g.gradient else pixels),
        "filter_tiles": filter_tiles,
        "filters_used": layer.filters * merge / (filter_tiles * filters),
        "depth_used": reduction / round_up(reduction, depth),
        "steps": (g.pixels / pixels if g.gradient else reduction / depth) / config.splits,
        "waves": blocks / gpu.multiprocessors,
        "waves_used": blocks / round_up(blocks, gpu.multiprocessors),
        "thread_inputs": pixels * depth / (32 * tile.get("warps", 4)),
        "resident_by_memory": resident,
        "rounds": blocks / (resident * gpu.multiprocessors),
        "pieces": g.out[1] / tile.get("height", 1),
    }
