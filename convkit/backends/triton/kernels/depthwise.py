"""Depthwise layers, in plain fp32 multiply-adds: one input channel is too short a reduction for tensor cores."""

import triton
import triton.language as tl

from .common import (
    LANE_AXIS,
    Ints,
    Tensor,
    await_inputs,
    inside,
    only_if,
    pixels_first,
    sample_offset,
    store_tile,
    tap_shift,
    window,
    x_offset,
)


@triton.jit
def depthwise(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    batch: Tensor,
    size: Ints,
    out: Ints,
    L: tl.constexpr,
    T: tl.constexpr,
    E: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Convolves each channel by itself, in fp32 multiply-adds.

    `T.unrolled_taps` taps are unrolled, so that their loads are in flight together.
    """
    K: tl.constexpr = L.groups * L.filters
    FILTER_TILES: tl.constexpr = (K + T.filters - 1) // T.filters
    # Threads run along whichever is contiguous in the input, channels or pixels.
    PIXEL_AXIS: tl.constexpr = 1 - LANE_AXIS if L.x_last else LANE_AXIS
    pixel = tl.program_id(0) // FILTER_TILES * T.pixels + tl.arange(0, T.pixels)
    k = tl.program_id(0) % FILTER_TILES * T.filters + tl.arange(0, T.filters)

    rows, columns = tl.expand_dims(pixel, 1 - PIXEL_AXIS), tl.expand_dims(k, PIXEL_AXIS)
    sample, d, h, col = window(rows, out, L)
    channel = columns if L.filters == 1 else columns // L.filters
    x += sample_offset(sample, size, L) + x_offset(channel, d, h, col, size, L)
    mask = (sample < batch) & (columns < K)

    await_inputs(OVERLAP)
    total = tl.zeros(mask.shape, tl.float32)
    if bias is not None:
        total += tl.load(bias + columns, columns < K).to(tl.float32)
    for first in range(0, L.taps, T.unrolled_taps):
        for step in tl.static_range(T.unrolled_taps):
            tap = tl.full((), step, tl.int32) + first
            down, across, along = tap_shift(tap, L)
            read = inside(only_if(mask, tap, L.taps), d + down, h + across, col + along, size, L)
            a = tl.load(x + x_offset(tl.zeros_like(tap), down, across, along, size, L), read, 0.0)
            b = tl.load(w + columns * L.taps + tap, only_if(columns < K, tap, L.taps), 0.0)
            total += a.to(tl.float32) * b.to(tl.float32)
    store_tile(y, operands, pixels_first(total, PIXEL_AXIS), (pixel, k, k < K), batch, out, L, E)
