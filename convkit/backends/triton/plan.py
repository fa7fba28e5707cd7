"""From a geometry and a config to the launches of one call. Pure: nothing here touches a GPU."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from ..call import UnsupportedError
from .config import Config, Gpu
from .geometry import Geometry, ceil_div, power_of_two, round_up
from .kernels.depthwise import depthwise
from .kernels.gemm import gemm
from .kernels.pack import pack
from .kernels.reduce import reduce
from .kernels.toeplitz import toeplitz
from .launch import Buffer, Launch, Plan, Pointer

SPARE_SCRATCH_BYTES = 64 * 10**6  # allowed beyond the size of input, weight and result


@dataclass(frozen=True)
class Packing:
    """How the pack kernel copies one argument."""

    channels: int  # in a row of the source
    width: int  # of a row of the copy
    last: bool  # the source is channels-last
    tf32: bool
    merge: int
    rows: int  # of a tile
    columns: int


class _Builder:
    """Collects launches, and tracks where the input and the weight are after them."""

    def __init__(self, g: Geometry, gpu: Gpu) -> None:
        self.g = g
        self.gpu = gpu
        self.x = Pointer(Buffer.X, g.dtype)
        self.w = Pointer(Buffer.W, g.dtype)
        self.bias = Pointer(Buffer.BIAS, g.dtype) if g.bias else None
        self.y = Pointer(Buffer.Y, g.dtype)
        self.launches: list[Launch] = []
        self.scratch_bytes = 0

    def scratch(self, size: int, dtype: str) -> Pointer:
        pointer = Pointer(Buffer.SCRATCH, dtype, self.scratch_bytes)
        self.scratch_bytes += round_up(size, 256)
        return pointer

    def add(self, launch: Launch) -> None:
        self.launches.append(replace(launch, args=launch.args | {"OVERLAP": self.gpu.overlaps_launches}))

    def pack(self, config: Config) -> None:
        """Make input and weight channels-last with rows of whole vectors, where they are not."""
        g, layer, merge = self.g, self.g.layer, config.merge
        channels = packed_channels(g, config)
        padded = channels != layer.channels * merge
        # TMA rounds to TF32 as it loads. The gemm kernel can round only its input for free.
        rounds = layer.tf32 and config.family == "gemm"
        args: dict[str, Any] = {"x": self.x, "w": self.w, "X": None, "W": None, "L": layer}
        x_blocks = w_blocks = 0
        if padded or not layer.x_last:
            width = channels * layer.groups // merge
            args["X"] = _packing(layer.groups * layer.channels, width, layer.x_last, False, 1, 4096)
            self.x, x_blocks = self._copy(args["X"], g.batch * prod(g.size))
        if padded or rounds or merge > 1 or not layer.w_last:
            args["W"] = _packing(layer.channels, channels, layer.w_last, rounds, merge, 2048)
            self.w, w_blocks = self._copy(args["W"], g.all_filters * layer.taps)
        if x_blocks + w_blocks:
            args |= {"packed_x": self.x, "packed_w": self.w, "batch": g.batch, "plane": prod(g.size)}
            self.add(Launch(pack, (x_blocks + w_blocks, 1), args | {"w_blocks": w_blocks}, warps=4))
        merged = {"groups": layer.groups // merge, "filters": layer.filters * merge, "channels": channels}
        self.g = replace(g, layer=replace(layer, x_last=True, w_last=True, **merged))  # type: ignore[arg-type]

    def _copy(self, packing: Packing, rows: int) -> tuple[Pointer, int]:
        blocks = ceil_div(rows, packing.rows) * ceil_div(packing.width, packing.columns)
        return self.scratch(rows * packing.width * self.g.item_bytes, self.g.dtype), blocks

    def reduce(self, partial: Pointer, splits: int) -> None:
        g = self.g
        filters = power_of_two(g.all_filters, most=64 if g.layer.y_last else 16)
        pixels = 512 // filters
        args: dict[str, Any] = {"partial": partial, "y": self.y, "batch": g.batch, "out": g.out, "splits": splits}
        args |= {"L": g.layer, "PIXELS": pixels, "FILTERS": filters}
        self.add(Launch(reduce, (ceil_div(g.pixels, pixels) * ceil_div(g.all_filters, filters), 1), args, warps=4))


def _packing(channels: int, width: int, last: bool, tf32: bool, merge: int, elements: int) -> Packing:
    columns = power_of_two(width, most=64)
    return Packing(channels, width, last, tf32, merge, min(512, elements // columns), columns)


def packed_channels(g: Geometry, config: Config) -> int:
    """The channels in a group as the main kernel sees them."""
    channels = g.layer.channels * config.merge
    if not config.pack or g.layer.groups > 1:
        return channels
    return 4 if channels <= 4 and config.family == "gemm" else round_up(channels, g.vector)


def build(g: Geometry, config: Config, gpu: Gpu) -> Plan:
    """Raises UnsupportedError if the config would need too much scratch memory."""
    b = _Builder(g, gpu)
    if config.pack:
        b.pack(config)
    split = config.splits > 1
    partial_bytes = config.splits * g.pixels * g.all_filters * 4
    partial = b.scratch(partial_bytes if split else 0, "float32")
    if config.family == "hopper":
        from .plan_hopper import hopper_launch  # Gluon is loaded only where it runs

        launch = hopper_launch(b.g, config, gpu, b.x, b.w, {"bias": b.bias, "y": b.y, "partial": partial})
        if b.launches and launch.grid[0] <= gpu.multiprocessors:
            # Blocks that start while the pack kernel runs would crowd onto the multiprocessors that it left free.
            launch = replace(launch, min_shared_bytes=gpu.shared_bytes // 2 + 1024)
        b.add(launch)
    else:
        b.add(_portable_launch(b.g, config, {"x": b.x, "w": b.w, "bias": b.bias, "y": partial if split else b.y}))
    if split:
        b.reduce(partial, config.splits)

    layer = g.layer
    elements = g.batch * prod(g.size) * layer.groups * layer.channels + g.all_filters * (layer.reduction + g.pixels)
    if b.scratch_bytes > elements * g.item_bytes + SPARE_SCRATCH_BYTES or (split and partial_bytes >= 2**31):
        raise UnsupportedError(f"{config} needs {b.scratch_bytes} bytes of scratch memory")
    return Plan(tuple(b.launches), b.scratch_bytes)


def _portable_launch(g: Geometry, config: Config, tensors: dict[str, Any]) -> Launch:
    layer = g.layer
    args = tensors | {"batch": g.batch, "size": g.size, "out": g.out, "L": layer, "T": replace(config, splits=1)}
    pixel_tiles = ceil_div(g.pixels, config.pixels)
    if config.family == "depthwise":
        return Launch(depthwise, (pixel_tiles * ceil_div(g.all_filters, config.filters), 1), args, config.warps)
    if config.family == "toeplitz":
        runs = g.pixels // g.out[2] * ceil_div(g.out[2], config.filters)
        grid = (ceil_div(runs, config.pixels) * g.all_filters, 1)
        return Launch(toeplitz, grid, args, config.warps, config.stages)
    args |= {"ALIGN": pixel_alignment(g), "SPLIT": config.splits > 1}
    grid = (pixel_tiles * layer.groups * ceil_div(layer.filters, config.filters), config.splits)
    return Launch(gemm, grid, args, config.warps, config.stages)


def pixel_alignment(g: Geometry) -> int:
    """How many pixels of a contiguous input the gemm kernel can load at once."""
    run = gcd(g.size[2], g.vector)
    return run if g.layer.pointwise and not g.layer.x_last and run >= 4 else 1
