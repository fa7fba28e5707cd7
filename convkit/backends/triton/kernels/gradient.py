"""The gradients of weight and bias: filters × (taps · channels), summed over the pixels.

Small groups are merged, and only the blocks on the diagonal of their product are kept. That covers
depthwise layers too, and spreads no NaN.
"""

import triton
import triton.language as tl

from .common import (
    LANE_AXIS,
    Ints,
    Tensor,
    await_inputs,
    inside,
    pixels_first,
    round_to_tf32,
    sample_offset,
    tap_shift,
    x_offset,
)


@triton.jit
def gradient(
    x: Tensor,
    dy: Tensor,
    dw: Tensor,
    db: Tensor,
    batch: Tensor,
    size: Ints,
    out: Ints,
    by_plane: Ints,
    by_width: Ints,
    by_height: Ints,
    L: tl.constexpr,
    T: tl.constexpr,
    ALIGN: tl.constexpr,
    SPLIT: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Sums one tile of the weight's gradient over a share of the pixels.

    `L` is the layer with its groups merged. ALIGN divides the pixels of a sample. `by_plane` divides by those pixels ÷
    ALIGN. With SPLIT, `dw` and `db` are one buffer of fp32 partial sums: for each split a channels-last weight, then a
    bias, padded to a multiple of 8.
    """
    FILTER_TILES: tl.constexpr = (L.filters + T.filters - 1) // T.filters
    COLUMN_TILES: tl.constexpr = (L.reduction + T.columns - 1) // T.columns
    TILES: tl.constexpr = COLUMN_TILES + (db is not None)  # one more block adds up the bias
    CHANNELS: tl.constexpr = L.channels // T.merge
    K: tl.constexpr = L.groups * L.filters

    tile, block = tl.program_id(0) % TILES, tl.program_id(0) // TILES
    group = block // FILTER_TILES
    k = block % FILTER_TILES * T.filters + tl.arange(0, T.filters)
    plane = out[0] * out[1] * out[2] // ALIGN * ALIGN
    steps = tl.cdiv(batch * plane, T.pixels)
    share = tl.cdiv(steps, tl.num_programs(1))
    first = tl.program_id(1) * share
    last = tl.minimum(first + share, steps)
    start = tl.program_id(1) * ((K * (L.taps * CHANNELS + 1) + 7) // 8 * 8)
    filters = (dy, group * L.filters + k, k < L.filters, batch * plane, plane)

    await_inputs(OVERLAP)
    if tile < COLUMN_TILES:
        index = tile * T.columns + tl.arange(0, T.columns)
        tap, channel = index // L.channels, index % L.channels
        columns = (x, tap, group * L.channels + channel, index < L.reduction)
        total = _multiply(filters, columns, size, out, (by_plane, by_width, by_height), first, last, L, T, ALIGN)
        mask = (k < L.filters)[:, None] & (index < L.reduction)[None, :]
        if T.merge > 1:
            mask = mask & ((k // (L.filters // T.merge))[:, None] == (channel // CHANNELS)[None, :])
            index, channel = tap * CHANNELS + channel % CHANNELS, channel % CHANNELS
        if not (SPLIT or L.w_last):
            index = channel * L.taps + tap
        row = start + (group * L.filters + k) * (L.taps * CHANNELS)
        tl.store(dw + row[:, None] + index[None, :], total.to(dw.dtype.element_ty), mask)
    elif db is not None:
        sums = tl.zeros((T.pixels, T.filters), tl.float32)
        for step in tl.range(first, last, num_stages=T.stages):
            pixel = step * T.pixels + tl.arange(0, T.pixels)
            sums += _load_dy(filters, pixel, _quotient(pixel // ALIGN, by_plane), L).to(tl.float32)
        db_row = start + (K * L.taps * CHANNELS if SPLIT else 0) + group * L.filters
        tl.store(db + db_row + k, tl.sum(sums, 0).to(db.dtype.element_ty), k < L.filters)


@triton.jit
def _multiply(
    filters: Ints,
    columns: Ints,
    size: Ints,
    out: Ints,
    divisors: Ints,
    first: Tensor,
    last: Tensor,
    L: tl.constexpr,
    T: tl.constexpr,
    ALIGN: tl.constexpr,
) -> Tensor:
    # Threads run along the channels if those load as vectors, and otherwise along the pixels.
    PIXEL_AXIS: tl.constexpr = 0 if L.x_last and L.channels % 4 == 0 else LANE_AXIS
    pixels, plane = filters[3], filters[4]
    by_plane, by_width, by_height = divisors
    x, channel = columns[0], tl.expand_dims(columns[2], PIXEL_AXIS)
    down, across, along = tap_shift(tl.expand_dims(columns[1], PIXEL_AXIS), L)
    if L.pointwise:
        size = (1, 1, plane)
    offset = x_offset(channel, down, across, along, size, L)

    total = tl.zeros((T.filters, T.columns), tl.float32)
    for step in range(first, last):
        pixel = step * T.pixels + tl.arange(0, T.pixels)
        a = _load_dy(filters, pixel, _quotient(pixel // ALIGN, by_plane), L)
        pixel = tl.expand_dims(pixel, 1 - PIXEL_AXIS)
        sample = _quotient(pixel // ALIGN, by_plane)
        d, h, w = _window(pixel - sample * plane, out, by_width, by_height, L)
        mask = (pixel < pixels) & tl.expand_dims(columns[3], PIXEL_AXIS)
        mask = inside(mask, d + down, h + across, w + along, size, L)
        rows = sample_offset(sample, size, L) + x_offset(tl.zeros_like(w), d, h, w, size, L)
        b = pixels_first(tl.load(x + rows + offset, mask, 0.0), PIXEL_AXIS)
        if L.tf32:
            a, b = round_to_tf32(a), round_to_tf32(b)
        total = tl.dot(tl.trans(a), b, total, input_precision="tf32" if L.tf32 else "ieee")
    return total


@triton.jit
def _load_dy(filters: Ints, pixel: Tensor, sample: Tensor, L: tl.constexpr) -> Tensor:
    """Loads a tile of the result's gradient, as [pixels, filters]."""
    K: tl.constexpr = L.groups * L.filters
    PIXEL_AXIS: tl.constexpr = 0 if L.y_last else LANE_AXIS
    dy, k, k_mask, pixels, plane = filters
    if L.y_last:
        rows, columns = pixel.to(tl.int64) * K, k
    else:
        rows, columns = (sample * plane).to(tl.int64) * (K - 1) + pixel, k.to(tl.int64) * plane
    mask = tl.expand_dims(pixel < pixels, 1 - PIXEL_AXIS) & tl.expand_dims(k_mask, PIXEL_AXIS)
    offset = tl.expand_dims(rows, 1 - PIXEL_AXIS) + tl.expand_dims(columns, PIXEL_AXIS)
    return pixels_first(tl.load(dy + offset, mask, 0.0), PIXEL_AXIS)


@triton.jit
def _window(pixel: Tensor, out: Ints, by_width: Ints, by_height: Ints, L: tl.constexpr) -> Ints:
    """The input coordinates of the first tap, for pixels counted within their sample."""
    d = tl.zeros_like(pixel)
    h = tl.zeros_like(pixel)
    if L.rank >= 2:
        h = _quotient(pixel, by_width)
        pixel -= h * out[2]
    if L.rank == 3:
        d = _quotient(h, by_height)
        h -= d * out[1]
    return d * L.stride[0] - L.padding[0], h * L.stride[1] - L.padding[1], pixel * L.stride[2] - L.padding[2]


@triton.jit
def _quotient(value: Tensor, divisor: Ints) -> Tensor:
    """Divides by a multiplication and a shift. Real divisions would take longer than a step's tensor cores do."""
    return (value.to(tl.int64) * (divisor.multiplier.to(tl.int64) + 2**31) >> divisor.shift).to(tl.int32)


@triton.jit
def sum_gradients(
    partial: Tensor,
    dw: Tensor,
    db: Tensor,
    splits: Tensor,
    L: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TAPS_FIRST: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Adds ROWS splits at a time, in a fixed order. Their weights are channels-last, but may have the TAPS_FIRST."""
    K: tl.constexpr = L.groups * L.filters
    WEIGHTS: tl.constexpr = K * L.reduction
    SIZE: tl.constexpr = (WEIGHTS + K + 7) // 8 * 8
    index = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    await_inputs(OVERLAP)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in tl.range(0, splits, ROWS, loop_unroll_factor=2):
        split = first + tl.arange(0, ROWS)[:, None]
        sums += tl.load(partial + split * SIZE + index[None, :], (split < splits) & (index < SIZE)[None, :], 0.0)
    total = tl.sum(sums, 0).to(dw.dtype.element_ty)
    place = index
    if TAPS_FIRST:
        place = (index // L.channels % K * L.taps + index // (K * L.channels)) * L.channels + index % L.channels
    if not L.w_last:
        place = place // L.reduction * L.reduction + place % L.channels * L.taps + place // L.channels % L.taps
    tl.store(dw + place, total, index < WEIGHTS)
    if db is not None:
        tl.store(db + (index - WEIGHTS), total, (index >= WEIGHTS) & (index < WEIGHTS + K))
