"""What the rolling kernels share. `T` is a `Sweep`, and Triton's tuples stand in for arrays of registers.

A *value* is one pixel of each of a block's strips: [threads, a thread's channels] in a depthwise layer, and
[strips, the block's channels] in a grouped one. A *line* is a tuple of values, one for each column.
"""

import triton
import triton.language as tl

from .common import LANE_AXIS, Ints, Tensor, pixels_first, prefetch_to_cache, round_to_tf32
from .registers import INTERPRETED, unzip, widen

WARP_FILTERS = tl.constexpr(16)


@triton.jit
def group_channels(block: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """The channels that a block of a grouped layer reads and their mask, and then its filters and theirs."""
    MERGED: tl.constexpr = L.groups // T.merge
    index = tl.arange(0, T.warps * T.depth)
    group, within = (block * T.warps + index // T.depth) // T.filter_tiles, index % T.depth
    c, c_mask = group * (T.merge * L.channels) + within, (group < MERGED) & (within < T.merge * L.channels)
    index = tl.arange(0, T.warps * WARP_FILTERS)
    tile = block * T.warps + index // WARP_FILTERS
    group, within = tile // T.filter_tiles, tile % T.filter_tiles * WARP_FILTERS + index % WARP_FILTERS
    k, k_mask = group * (T.merge * L.filters) + within, (group < MERGED) & (within < T.merge * L.filters)
    AXIS: tl.constexpr = 0 if L.x_last else LANE_AXIS
    return (
        tl.expand_dims(c, AXIS),
        tl.expand_dims(c_mask, AXIS),
        tl.expand_dims(k, AXIS),
        tl.expand_dims(k_mask, AXIS),
    )


@triton.jit
def group_strips(block: Tensor, L: tl.constexpr, T: tl.constexpr) -> Tensor:
    """The strips of a block of a grouped layer, along the other axis than its channels."""
    return tl.expand_dims(block * T.strips + tl.arange(0, T.strips), 1 if L.x_last else 1 - LANE_AXIS)


@triton.jit
def locate(strip: Tensor, out: Ints, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """The sample and the plane of each strip, and its number within the plane."""
    across = tl.cdiv(out[2], T.length)
    sample = strip // across
    number = strip - sample * across
    plane = tl.zeros_like(strip)
    if L.rank == 3:
        plane = sample % out[0]
        sample = sample // out[0]
    return sample, plane, number


@triton.jit
def offset_of(
    sample: Tensor, channel: Tensor, plane: Tensor, column: Tensor, size: Ints, CHANNELS: tl.constexpr, L: tl.constexpr
) -> Tensor:
    """Where a column starts, in a tensor of this size."""
    if L.x_last:
        return ((sample * size[0] + plane).to(tl.int64) * (size[1] * size[2]) + column) * CHANNELS + channel
    else:
        return ((sample.to(tl.int64) * CHANNELS + channel) * size[0] + plane) * (size[1] * size[2]) + column


@triton.jit
def source_of(output: Tensor, tap: Tensor, size: Ints, AXIS: tl.constexpr, L: tl.constexpr) -> Ints:
    """The place along an axis of the input that an output reads through a tap, and whether there is one."""
    shift = tap * L.dilation[AXIS] - L.padding[AXIS]
    if L.transposed:
        place = (output - shift) // L.stride[AXIS]
        return place, (output >= shift) & (place < size[AXIS]) & (place * L.stride[AXIS] == output - shift)
    else:
        place = output * L.stride[AXIS] + shift
        return place, (place >= 0) & (place < size[AXIS])


@triton.jit
def load_line(strips: Ints, line: Tensor, wanted: Tensor, PITCH: tl.constexpr, RUNS: Ints) -> Ints:
    """Loads a line, or zeros if it is not `wanted`.

    `strips` holds their pointers at line 0, the columns that those point at, the width (0 for a strip that is
    masked) and the pixels in a line. PITCH elements lie between two pixels.
    """
    start, origin, width, pixels = strips
    start += (line * pixels).to(tl.int64) * PITCH
    width = tl.where(wanted, width, 0).to(tl.uint32)
    values: Ints = ()
    for run in tl.static_range(0, len(RUNS), 2):
        inside = (origin + RUNS[run]).to(tl.uint32) < width  # unsigned, so that it tests both ends
        if RUNS[run + 1] == 1:
            values += (tl.load(start + RUNS[run] * PITCH, inside, 0.0),)
        else:
            values += unzip(tl.load(start + RUNS[run] + tl.arange(0, RUNS[run + 1])[None, :], inside, 0.0))
    return values


@triton.jit
def load_step(planes: Ints, line: Tensor, end: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """The lines of the input that one step takes from each of the `planes`. Those from `end` on are zeros."""
    PITCH: tl.constexpr = L.groups * L.channels if L.x_last else 1
    lines: Ints = ()
    for plane in tl.static_range(len(planes)):
        for n in tl.static_range(T.lines_in):
            lines += (
                load_line(planes[plane], line + n, (line + n >= 0) & (line + n < end), PITCH, tl.tuple(T.x_runs)),
            )
    return lines


@triton.jit
def prefetch_lines(
    strips: Ints, first: Tensor, end: Tensor, LINES: tl.constexpr, COLUMNS: tl.constexpr, PITCH: tl.constexpr
) -> None:
    """Prefetches lines of a depthwise layer's strips, each COLUMNS wide, into the L2 cache.

    An early load would tie up registers until it is used. Threads whose channels share a 32-byte sector each take
    another column.
    """
    if not INTERPRETED:
        start, origin, width, pixels = strips
        ITEM_BYTES: tl.constexpr = start.dtype.element_ty.primitive_bitwidth // 8
        SHARING: tl.constexpr = COLUMNS if PITCH == 1 else 32 // ITEM_BYTES // start.shape[1]
        address = tl.min(start.to(tl.int64), 1, keep_dims=True)
        for leftmost in tl.static_range(0, COLUMNS, SHARING):
            column = tl.zeros(address.shape, tl.int32)
            if PITCH > 1:
                column = tl.minimum(leftmost + tl.arange(0, address.shape[0])[:, None] % SHARING, COLUMNS - 1)
            for n in tl.static_range(LINES):
                wanted = (origin + column < width) & (first + n >= 0) & (first + n < end)
                place = address + column * PITCH * ITEM_BYTES + ((first + n) * pixels).to(tl.int64) * PITCH * ITEM_BYTES
                prefetch_to_cache(place, wanted)


@triton.jit
def operand(value: Tensor, L: tl.constexpr, T: tl.constexpr) -> Tensor:
    """A loaded value, as it is multiplied. Several warps of a grouped layer take it as [warps, strips, channels]."""
    if T.grouped:
        if L.tf32:
            value = round_to_tf32(value)
        value = pixels_first(value, 0 if L.x_last else LANE_AXIS)
        if T.warps > 1:
            value = tl.permute(tl.reshape(value, (T.strips, T.warps, T.depth)), (1, 0, 2))
        return value
    else:
        return widen(value)


@triton.jit
def multiplicands(lines: Ints, L: tl.constexpr, T: tl.constexpr) -> Ints:
    converted: Ints = ()
    for line in tl.static_range(len(lines)):
        values: Ints = ()
        for column in tl.static_range(len(lines[line])):
            values += (operand(lines[line][column], L, T),)
        converted += (values,)
    return converted


@triton.jit
def multiply_add(a: Tensor, b: Tensor, total: Tensor, T: tl.constexpr) -> Tensor:
    """`a * b + total`, as matrices in a grouped layer.

    A multiply-add takes two cycles unless it shares an operand with the one before. So the kernels go input by input,
    and the assembly keeps LLVM from changing that order.
    """
    if T.grouped:
        return tl.dot(a, b, total, input_precision="tf32")
    elif INTERPRETED:
        return a * b + total
    else:
        return tl.inline_asm_elementwise("fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", (a, b, total), tl.float32, True, 1)
