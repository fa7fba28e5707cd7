"""Wide depthwise filters on tensor cores, for a contiguous input.

A run of outputs along the width is a window of the input times a banded matrix of the filter's
taps. Most of that matrix is zeros, but the input loads as vectors and once, not once for each tap.
"""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs, inside, sample_offset, tap_shift, window, x_offset
from .epilogue import store_result


@triton.jit
def toeplitz(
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
    REVERSED: tl.constexpr,
    E: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A block computes `T.runs` runs, each `T.length` long, of one filter, whose taps may be REVERSED."""
    K: tl.constexpr = L.groups * L.filters
    k = tl.program_id(0) % K
    run = tl.program_id(0) // K * T.runs + tl.arange(0, T.runs)[:, None]
    runs_in_line = tl.cdiv(out[2], T.length)
    line, start = run // runs_in_line, run % runs_in_line * T.length
    sample, d, h, _ = window(line, (out[0], out[1], tl.full((), 1, tl.int32)), L)
    rows = (sample, sample < batch, k // L.filters, d, h, start)
    w += k * L.taps + (L.taps - 1 if REVERSED else 0)
    PITCH: tl.constexpr = -1 if REVERSED else 1

    await_inputs(OVERLAP)
    if size[2] % 8 == 0:  # as in `store_tile`
        total = _banded(x, w, rows, (size[0], size[1], size[2] // 8 * 8), PITCH, L, T)
    else:
        total = _banded(x, w, rows, size, PITCH, L, T)
    # The zeros of the band spread a NaN or inf over its whole run. That is rare, so such a tile is done again.
    if tl.max((total != total).to(tl.int32)) > 0:
        total = _tap_by_tap(x, w, rows, size, PITCH, L, T)
    if bias is not None:
        total += tl.load(bias + k).to(tl.float32)

    lines = out[0] * out[1]
    line = (sample.to(tl.int64) * K + k) * lines + line % lines
    column = start + tl.arange(0, T.length)[None, :]
    if out[2] % 8 == 0:
        _store(y, operands, total, (line, column, k, sample < batch), out[2] // 8 * 8, E)
    else:
        _store(y, operands, total, (line, column, k, sample < batch), out[2], E)


@triton.jit
def _banded(
    x: Tensor, w: Tensor, rows: Ints, size: Ints, PITCH: tl.constexpr, L: tl.constexpr, T: tl.constexpr
) -> Tensor:
    sample, row_mask, channel, d, h, start = rows
    BACK: tl.constexpr = (L.padding[2] + 7) // 8 * 8  # a window starts at a multiple of 8
    LEAD: tl.constexpr = BACK - L.padding[2]
    SPAN: tl.constexpr = (L.kernel[2] - 1) * L.dilation[2] + 1
    CHUNKS: tl.constexpr = (LEAD + (T.length - 1) * L.stride[2] + SPAN + T.depth - 1) // T.depth
    x += sample_offset(sample, size, L) + x_offset(channel, d, h, tl.zeros_like(d), size, L)
    total = tl.zeros((T.runs, T.length), tl.float32)
    for step in range(L.kernel[0] * L.kernel[1] * CHUNKS):
        first_tap = tl.cast(step // CHUNKS * L.kernel[2], tl.int32)
        index = step % CHUNKS * T.depth + tl.arange(0, T.depth)
        down, across, _ = tap_shift(first_tap, L)
        column = start * L.stride[2] - BACK + index[None, :]
        mask = inside(row_mask, d + down, h + across, tl.zeros_like(d), size, L)
        mask = mask & (column.to(tl.uint32) < size[2].to(tl.uint32))
        a = tl.load(x + x_offset(tl.zeros_like(down), down, across, column, size, L), mask, 0.0)
        reach = index[:, None] - LEAD - tl.arange(0, T.length)[None, :] * L.stride[2]
        in_band = (reach >= 0) & (reach < SPAN) & (reach % L.dilation[2] == 0)
        total = tl.dot(a, tl.load(w + (first_tap + reach // L.dilation[2]) * PITCH, in_band, 0.0), total)
    return total


@triton.jit
def _tap_by_tap(
    x: Tensor, w: Tensor, rows: Ints, size: Ints, PITCH: tl.constexpr, L: tl.constexpr, T: tl.constexpr
) -> Tensor:
    sample, row_mask, channel, d, h, start = rows
    first = (start + tl.arange(0, T.length)[None, :]) * L.stride[2] - L.padding[2]
    x += sample_offset(sample, size, L)
    total = tl.zeros((T.runs, T.length), tl.float32)
    for tap in range(L.taps):
        down, across, along = tap_shift(tl.cast(tap, tl.int32), L)
        mask = inside(row_mask & (first + along < size[2]), d + down, h + across, first + along, size, L)
        a = tl.load(x + x_offset(channel, d + down, h + across, first + along, size, L), mask, 0.0)
        total += a.to(tl.float32) * tl.load(w + tap * PITCH).to(tl.float32)
    return total


@triton.jit
def _store(y: Tensor, operands: Ints, total: Tensor, place: Ints, width: Tensor, E: tl.constexpr) -> None:
    line, column, k, row_mask = place
    mask = row_mask & (column < width)
    store_result(y, operands, line * width + column, (k, k >= 0), total.to(y.dtype.element_ty), mask, E)
