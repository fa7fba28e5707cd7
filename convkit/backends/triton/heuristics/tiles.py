"""Complete configs from tile sizes: which families take a layer, and the steps and stages that suit it."""

from dataclasses import replace

from ..config import PLAIN, Config, Gpu, Layer
from ..planning.boxes import MAX_STRIDE
from ..planning.builder import packed_channels
from ..planning.geometry import Geometry, ceil_div, power_of_two, products, round_up

MAX_UNROLLED = 192  # the longest reduction that the gemm kernel unrolls
_UNCACHED_BYTES = 8e6


def is_depthwise(layer: Layer) -> bool:
    return layer.channels == 1 and layer.groups > 1


def on_tensor_cores(g: Geometry) -> bool:
    return g.dtype != "float32" or g.layer.tf32


def hopper_takes(g: Geometry, gpu: Gpu) -> bool:
    layer = g.layer
    # A step must not reach into the next group's channels: 0 × NaN is NaN.
    whole_steps = layer.groups == 1 or layer.channels * g.item_bytes % 32 == 0
    simple_phases = all(1 in pair for pair in zip(layer.output_stride, layer.dilation, strict=True))
    strides_fit = max(layer.input_stride) <= MAX_STRIDE and simple_phases
    return gpu.is_hopper and on_tensor_cores(g) and strides_fit and whole_steps


def hopper_tile(g: Geometry, gpu: Gpu, pixels: int, filters: int, swap: bool = False) -> Config:
    """The hopper config of this size.

    Small tiles run two to a multiprocessor, so that one multiplies while the other stores.
    """
    row_bytes = g.layer.channels * g.item_bytes
    step_bytes = min(128, row_bytes & -row_bytes) if g.layer.groups > 1 else power_of_two(row_bytes, 32, 128)
    warps, resident = (4, 2) if pixels * filters < 128 * 128 and pixels <= 128 else (8, 1)
    # The layout change before the store goes through shared memory too, and the system keeps 1 KB a block.
    epilogue = 2048 * warps * (g.item_bytes // 2) ** (2 if swap else 1) if resident == 1 else 16384
    room = (gpu.shared_bytes + 1024) // resident - 2048 - epilogue
    stages = min(8, room // ((pixels + filters) * step_bytes))
    return Config("hopper", pixels, filters, step_bytes // g.item_bytes, warps, stages, swap=swap, resident=resident)


def halo_takes(g: Geometry, gpu: Gpu) -> bool:
    """Whether the halo kernel suits the layer.

    A dilated or very wide kernel has a halo so large that loading each tap's pixels anew is better.
    """
    layer = g.layer
    lines, columns = ((layer.kernel[axis] - 1) * layer.dilation[axis] for axis in (1, 2))
    patch = (16 + lines) * (8 + columns) if layer.rank > 1 else 128 + columns  # for 128 pixels
    compact = patch <= 128 * min(3, layer.kernel[1] * layer.kernel[2])
    return gpu.is_hopper and on_tensor_cores(g) and layer.groups == 1 and max(layer.stride) == 1 and compact


def halo_tile(g: Geometry, pixels: int, filters: int, swap: bool = False) -> Config:
    """The halo config of this size. Short rows waste less on channels that do not exist, but cost more for each."""
    row_bytes = g.layer.channels * g.item_bytes
    costs = {128: 1, 64: 1.06, 32: 1.45} if g.layer.taps > 1 else {power_of_two(row_bytes, 32, 128): 1}
    step_bytes = min(costs, key=lambda size: round_up(row_bytes, size) * costs[size])
    depth = step_bytes // g.item_bytes
    return Config("halo", pixels, filters, depth, swap=swap, cluster=1 + _multicast_pays(g, filters, depth))


def _multicast_pays(g: Geometry, filters: int, depth: int) -> bool:
    """Whether sharing the input is worth two blocks keeping in step.

    It is in a pointwise layer whose rows straddle cache lines, or whose input then comes from memory just once.
    """
    layer, tiles = g.layer, ceil_div(g.layer.filters, filters)
    heavy = layer.channels % depth != 0 or (tiles == 2 and g.input_bytes > _UNCACHED_BYTES)
    return layer.taps == 1 and tiles % 2 == 0 and layer.channels > 2 * depth and heavy


def has_registers_to_spare(g: Geometry) -> bool:
    """Whether the store is so plain that the halo kernel's largest accumulator, 192 × 128, fits beside it."""
    return g.layer.y_last and g.item_bytes == 2 and g.epilogue == PLAIN


def mergeable_groups(layer: Layer, channels: int) -> int:
    """How many small groups to run as one, so that together they have up to `channels` channels."""
    return max((n for n in range(1, channels // layer.channels + 1) if layer.groups % n == 0), default=1)


def gemm_tile(
    g: Geometry, gpu: Gpu, pixels: int, filters: int, step_bytes: int = 128, pack: bool = True, merge: int = 1
) -> Config:
    config = Config("gemm", pixels, power_of_two(g.layer.filters * merge, 16, filters), pack=pack, merge=merge)
    reduction = packed_channels(g, config) * g.layer.phase_taps
    depth = power_of_two(reduction, 16, max(16, step_bytes // g.item_bytes))
    area = pixels * config.filters
    stages = max(2, min(3 if area > 64 * 128 else 4, gpu.shared_bytes // ((pixels + config.filters) * step_bytes)))
    if not pack and not g.layer.pointwise and reduction <= MAX_UNROLLED and on_tensor_cores(g):
        stages = 1
    # Plain multiply-adds and narrow loads both need more registers for a tile of the same size.
    lean = on_tensor_cores(g) and (g.layer.pointwise or packed_channels(g, config) % g.vector == 0)
    warps = 8 if area > 128 * (128 if lean else 64) else 4
    if not gpu.is_hopper and (area > 128 * 64 or (merge > 1 and pixels > 64)):
        warps = 8  # without wgmma the operands pass through registers too
    return replace(config, depth=depth, warps=warps, stages=stages)


def overlap_tile(g: Geometry, gpu: Gpu, pixels: int, filters: int) -> Config:
    """The tile of the GEMM that makes the products."""
    pointwise = products(g)[0]
    return replace(gemm_tile(pointwise, gpu, pixels, filters, pack=pointwise.layer.x_last), family="overlap")


def depthwise_tile(g: Geometry, pixels: int, filters: int) -> Config:
    taps, width = g.layer.phase_taps, g.layer.phase_kernel[2]
    unrolled = taps if taps <= 27 else width if 4 < width <= 16 else 8
    return Config("depthwise", pixels, power_of_two(g.all_filters, most=filters), unrolled, pack=False)


def strips_take(g: Geometry) -> bool:
    """Whether the strips kernel can run the layer.

    A strip's inputs must overlap, load as vectors and fit in registers.
    """
    layer = g.layer
    overlapping = layer.dilation[2] == 1 and layer.stride[2] <= 2 and 3 <= layer.kernel[2] <= 13
    vectors = layer.x_last and layer.y_last and layer.filters == 1 and layer.groups % 4 == 0
    return is_depthwise(layer) and not layer.transposed and overlapping and vectors


def strips_tile(g: Geometry, strips: int, filters: int, length: int) -> Config:
    """The strips config of this size. A small filter's rows are unrolled, so that their loads are in flight together.

    A 7×7 filter would gain 5% from that, and take 9 s to compile.
    """
    return Config("strips", strips, filters, length, stages=g.layer.kernel[1] if g.layer.taps <= 9 else 1)


def toeplitz_takes(g: Geometry) -> bool:
    """Whether the toeplitz kernel can run the layer.

    Not in fp32, which torch's depthwise kernels never round to TF32.
    """
    layer = g.layer
    dense_band = not layer.transposed and layer.kernel[2] > 1 and max(layer.stride[2], layer.dilation[2]) <= 4
    return is_depthwise(layer) and not layer.x_last and not layer.y_last and g.item_bytes == 2 and dense_band


def toeplitz_tile(g: Geometry, runs: int, length: int) -> Config:
    layer = g.layer
    lead = round_up(layer.padding[2], 8) - layer.padding[2]
    span = lead + (length - 1) * layer.stride[2] + (layer.kernel[2] - 1) * layer.dilation[2] + 1
    return Config("toeplitz", runs, length, power_of_two(span, 32, 64), stages=3, pack=False)
