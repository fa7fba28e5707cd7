"""From a geometry and a config to the launches of one call. Pure: nothing here touches a GPU."""

from dataclasses import replace
from math import gcd, prod
from typing import Any

from ..config import Config, Gpu
from ..kernels.collect import collect
from ..kernels.depthwise import depthwise
from ..kernels.gemm import gemm
from ..kernels.reduce import reduce
from ..kernels.strips import strips
from ..kernels.toeplitz import toeplitz
from .builder import Builder, intermediate
from .geometry import Geometry, ceil_div, power_of_two, products
from .gradient import add_gradient
from .launch import Launch, Plan, Pointer
from .statistics import add_statistics


def build(g: Geometry, config: Config, gpu: Gpu, frozen: bool = False) -> Plan:
    """The launches that run a config.

    A `frozen` weight is packed by a plan of its own. Raises UnsupportedError if it would need too much scratch.
    """
    b = Builder(g, gpu, frozen)
    if config.family == "gradient":
        add_gradient(b, config)
    elif config.family == "overlap":
        _add_overlap(b, replace(config, family="gemm"))
    elif config.family in ("depthwise", "strips", "toeplitz"):
        if config.family == "strips":
            b.put_taps_first()
        b.add(_depthwise_launch(g, config, {"x": b.x, "w": b.w, "bias": b.bias} | b.result))
    elif config.family == "halo_gradient":
        from .halo_gradient import add_halo_gradient

        add_halo_gradient(b, config)
    elif config.family == "halo":
        from .halo import add_halo

        add_halo(b, config)
    else:
        _add_gemm(b, config)
    if g.epilogue.statistics:
        add_statistics(b)
    return b.plan()


def _add_gemm(b: Builder, config: Config) -> None:
    g, gpu, split = b.g, b.gpu, config.splits > 1
    b.pack(config)
    partial = b.partial_sums(config.splits * g.pixels * g.all_filters if split else 0)
    if config.family == "hopper":
        from .hopper import hopper_launch  # Gluon is loaded only where it runs

        launch = hopper_launch(b, config, partial)
        if b.launches and launch.grid[0] <= gpu.multiprocessors:
            launch = replace(launch, min_shared_bytes=b.spreading(launch.grid[0]))
        b.add(launch)
    else:
        result = intermediate(partial) if split else b.result
        b.add(_gemm_launch(b, config, {"bias": b.bias} | result))
    if split:
        _add_reduce(b, partial, config.splits)


def _add_reduce(b: Builder, partial: Pointer, splits: int) -> None:
    g = b.g
    filters = power_of_two(g.all_filters, most=64 if g.layer.y_last else 16)
    pixels = 512 // filters
    args: dict[str, Any] = b.result | {"partial": partial, "batch": g.batch, "out": g.out, "splits": splits}
    args |= {"L": g.layer, "PIXELS": pixels, "FILTERS": filters}
    b.add(Launch(reduce, (ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters), 1), args, warps=4))


def _add_overlap(b: Builder, config: Config) -> None:
    """Every tap's product in one pointwise GEMM, and then their sums."""
    g = b.g
    b.g, adding = products(g)
    b.pack(config)
    each_tap = b.scratch(4 * b.g.pixels * b.g.all_filters, "float32")
    b.add(_gemm_launch(b, config, {"bias": None} | intermediate(each_tap)))
    tile = Config("depthwise", 256, 1, min(adding.phase_taps, 16), pack=False)
    b.g = g
    b.add(_depthwise_launch(replace(g, layer=adding), tile, {"x": each_tap, "w": None, "bias": b.bias} | b.result))


def _portable_arguments(g: Geometry, config: Config) -> dict[str, Any]:
    return {"batch": g.batch, "size": g.size, "out": g.out, "L": g.layer, "T": replace(config, splits=1)}


def _depthwise_launch(g: Geometry, config: Config, tensors: dict[str, Any]) -> Launch:
    args = tensors | _portable_arguments(g, config)
    if config.family == "depthwise":
        grid = (ceil_div(g.pixels, config.pixels) * ceil_div(g.all_filters, config.filters), 1)
        return Launch(collect if g.layer.transposed else depthwise, grid, args, config.warps)
    if config.family == "strips":
        count = g.pixels // g.out[2] * ceil_div(g.out[2], config.depth)
        grid = (ceil_div(count, config.pixels) * ceil_div(g.all_filters, config.filters), 1)
        return Launch(strips, grid, args, config.warps)
    runs = g.pixels // g.out[2] * ceil_div(g.out[2], config.filters)
    return Launch(toeplitz, (ceil_div(runs, config.pixels) * g.all_filters, 1), args, config.warps, config.stages)


def _gemm_launch(b: Builder, config: Config, tensors: dict[str, Any]) -> Launch:
    g, layer = b.g, b.g.layer
    pixel_tiles = ceil_div(g.batch * prod(g.phase_out), config.pixels) * layer.phases
    blocks = pixel_tiles * layer.groups * ceil_div(layer.filters, config.filters)
    args = tensors | _portable_arguments(g, config) | b.prefetching(blocks)
    args |= {"x": b.x, "ALIGN": pixel_alignment(g), "SPLIT": config.splits > 1}
    return Launch(gemm, (blocks, config.splits), args, config.warps, config.stages)


def pixel_alignment(g: Geometry) -> int:
    """How many pixels of a contiguous input the gemm kernel can load at once."""
    run = gcd(g.size[2], g.vector)
    return run if g.layer.pointwise and not g.layer.x_last and run >= 4 else 1
