"""The portable implicit GEMM: tensor cores, fed by gathering pointers. Runs any layer in any layout.

The reduction runs over taps × channels flattened in the weight's own order, so the weight is a plain
matrix and three input channels waste no more of a step than three hundred. A block of a transposed layer
computes one phase, from a packed weight.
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
    prefetch_weight,
    round_to_tf32,
    sample_offset,
    store_tile,
    tap_shift,
    window,
    x_offset,
)
from .phases import phase_tap, phase_window


@triton.jit
def gemm(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    batch: Tensor,
    size: Ints,
    out: Ints,
    prefetched: Ints,
    L: tl.constexpr,
    T: tl.constexpr,
    ALIGN: tl.constexpr,
    SPLIT: tl.constexpr,
    E: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Computes one tile of the implicit GEMM.

    With SPLIT, `y` takes fp32 partial sums, [splits, pixels, filters]. ALIGN divides the width.
    """
    tl.static_assert(not (SPLIT and T.stages == 1), "an unrolled reduction cannot be split")
    prefetch_weight(w, prefetched, OVERLAP)
    FILTER_TILES: tl.constexpr = (L.filters + T.filters - 1) // T.filters
    STEPS: tl.constexpr = (L.phase_reduction + T.depth - 1) // T.depth
    size = (size[0], size[1], size[2] // ALIGN * ALIGN)
    out = (out[0], out[1], out[2] // ALIGN * ALIGN)
    pixels = batch * out[0] * out[1] * out[2]

    # Neighbouring blocks share their pixels, so the input comes from memory once.
    phase, block = tl.program_id(0) % L.phases, tl.program_id(0) // L.phases
    group = block // FILTER_TILES % L.groups
    pixel = block // (FILTER_TILES * L.groups) * T.pixels + tl.arange(0, T.pixels)
    k = block % FILTER_TILES * T.filters + tl.arange(0, T.filters)
    k_mask = k < L.filters
    if L.w_swapped:
        columns = (w + group * L.channels * L.filters + k, k_mask)
    else:
        columns = (w + (k + group * L.filters).to(tl.int64) * L.reduction, k_mask)
    k += group * L.filters

    if L.transposed:
        place, pixel, first_taps = phase_window(pixel, phase, batch, out, L)
    else:
        place, first_taps = window(pixel, out, L), (phase, phase, phase)
    sample, d, h, col = place
    if L.pointwise:
        col = pixel % out[2]  # the same value, in the form whose contiguity the compiler can see
    x += sample_offset(sample, size, L) + x_offset(group * L.channels, d, h, col, size, L)
    rows = (x, pixel < pixels, d, h, col, first_taps)
    split = tl.program_id(1) if SPLIT else 0
    splits = tl.num_programs(1) if SPLIT else 1
    first, last = split * STEPS // splits, (split + 1) * STEPS // splits

    await_inputs(OVERLAP)
    if bias is not None:
        shift = tl.load(bias + k, k_mask & (tl.zeros_like(k) + split == 0), 0.0).to(tl.float32)
    total = _accumulate(rows, columns, size, first, last, None, L, T)
    if T.merge > 1:  # noqa: SIM102 (the outer test is made at compile time)
        # The zeros of a block-diagonal weight turn one group's NaN or inf into every group's NaN.
        # That is rare, so such a tile is computed again, a group at a time.
        if tl.max((total != total).to(tl.int32)) > 0:
            for member in tl.range(T.merge, disable_licm=True):
                alone = _accumulate(rows, columns, size, first, last, member, L, T)
                total = tl.where((k % L.filters // (L.filters // T.merge) == member)[None, :], alone, total)

    if bias is not None:
        total += shift[None, :]
    if SPLIT:
        row = (split * pixels + pixel).to(tl.int64) * (L.groups * L.filters)
        tl.store(y + row[:, None] + k[None, :], total, (pixel < pixels)[:, None] & k_mask[None, :])
    else:
        store_tile(y, operands, total, (pixel, k, k_mask), batch, out, L, E)


@triton.jit
def _accumulate(
    rows: Ints, columns: Ints, size: Ints, first: Tensor, last: Tensor, member: Tensor, L: tl.constexpr, T: tl.constexpr
) -> Tensor:
    """Steps `first` to `last` of the reduction, over all merged groups or over `member` alone."""
    # Threads run along the channels if those load as vectors, and otherwise along the pixels.
    VECTORS: tl.constexpr = L.x_last and L.w_last and L.channels % 4 == 0
    PIXEL_AXIS: tl.constexpr = 0 if VECTORS else LANE_AXIS
    STEP_AXIS: tl.constexpr = 1 - PIXEL_AXIS
    # A short reduction is unrolled, which makes its taps constants and puts all its loads in flight.
    UNROLL: tl.constexpr = (L.phase_reduction + T.depth - 1) // T.depth if T.stages == 1 else 1
    PRECISION: tl.constexpr = "tf32" if L.tf32 else "ieee"

    x, pixel_mask = tl.expand_dims(rows[0], STEP_AXIS), tl.expand_dims(rows[1], STEP_AXIS)
    d, h, col = (
        tl.expand_dims(rows[2], STEP_AXIS),
        tl.expand_dims(rows[3], STEP_AXIS),
        tl.expand_dims(rows[4], STEP_AXIS),
    )
    total = tl.zeros((T.pixels, T.filters), tl.float32)
    for outer in tl.range(first, last, UNROLL, num_stages=None if member is None else 1):
        for inner in tl.static_range(UNROLL):
            index = (outer + inner) * T.depth + tl.arange(0, T.depth)
            w_mask = columns[1][:, None]
            mask = pixel_mask
            if L.phase_reduction % T.depth != 0:
                w_mask = w_mask & (index < L.phase_reduction)[None, :]
                mask = mask & tl.expand_dims(index < L.phase_reduction, PIXEL_AXIS)
            if L.phase_taps == 1:
                tap, channel = tl.zeros_like(index), index
            elif L.w_last:
                tap, channel = index // L.channels, index % L.channels
            else:
                tap, channel = index % L.taps, index // L.taps
            if L.transposed:
                tap, exists, shift = phase_tap(tap, rows[5], L)
                index = tap * L.channels + channel
                w_mask, mask = w_mask & exists[None, :], mask & tl.expand_dims(exists, PIXEL_AXIS)
            else:
                shift = tap_shift(tap, L)
            down, across = tl.expand_dims(shift[0], PIXEL_AXIS), tl.expand_dims(shift[1], PIXEL_AXIS)
            along, channel = tl.expand_dims(shift[2], PIXEL_AXIS), tl.expand_dims(channel, PIXEL_AXIS)
            mask = inside(mask, d + down, h + across, col + along, size, L)
            a = tl.load(x + x_offset(channel, down, across, along, size, L), mask, 0.0)
            if member is not None:
                a = tl.where(channel // (L.channels // T.merge) == member, a, tl.zeros_like(a))
            b = tl.load(columns[0][:, None] + index[None, :] * (L.filters if L.w_swapped else 1), w_mask, 0.0)
            if L.tf32:
                a, b = round_to_tf32(a), b if T.pack else round_to_tf32(b)
            total = tl.dot(pixels_first(a, PIXEL_AXIS), tl.trans(b), total, input_precision=PRECISION)
    return total
