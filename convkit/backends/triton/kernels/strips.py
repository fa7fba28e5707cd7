"""Channels-last depthwise layers. A thread computes a strip of outputs along the width, for a few channels.

The outputs of a strip share their inputs and weights in registers, so there are few loads for each multiply-add.
"""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs, inside, sample_offset, tap_shift, window, x_offset
from .epilogue import store_result


@triton.jit
def strips(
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
    """A block computes `T.strips` strips, each `T.length` long. `w` is taps × channels, perhaps REVERSED."""
    K: tl.constexpr = L.groups
    FILTER_TILES: tl.constexpr = (K + T.channels - 1) // T.channels
    k = tl.program_id(0) % FILTER_TILES * T.channels + tl.arange(0, T.channels)[None, :]
    # A block's strips lie one below the other, and so find most of their input in the L1 cache.
    strip = tl.program_id(0) // FILTER_TILES * T.strips + tl.arange(0, T.strips)[:, None]
    stack, stacks = strip // out[1], tl.cdiv(out[2], T.length)
    line, start = stack // stacks * out[1] + strip % out[1], stack % stacks * T.length
    sample, d, h, _ = window(line, (out[0], out[1], tl.full((), 1, tl.int32)), L)
    col = start * L.stride[2] - L.padding[2]
    x += sample_offset(sample, size, L) + x_offset(k, d, h, col, size, L)
    mask = (sample < batch) & (k < K)

    await_inputs(OVERLAP)
    total = tl.zeros(mask.shape, tl.float32)
    if bias is not None:
        total += tl.load(bias + k, k < K).to(tl.float32)
    totals: Ints = ()
    for _output in tl.static_range(T.length):
        totals += (total,)
    for row in tl.range(L.kernel[0] * L.kernel[1], loop_unroll_factor=T.unrolled_rows):
        first_tap = tl.cast(row * L.kernel[2], tl.int32)
        down, across, _along = tap_shift(first_tap, L)
        zero = tl.zeros_like(first_tap)
        rows = (x + x_offset(zero, down, across, zero, size, L), inside(mask, d + down, h + across, start * 0, size, L))
        weights = w + (L.taps - 1 - first_tap if REVERSED else first_tap) * K + k
        totals = _add_row(totals, rows, col, size[2], weights, k < K, -K if REVERSED else K, L, T)

    offset = (line * out[2] + start).to(tl.int64) * K + k
    for output in tl.static_range(T.length):
        total = totals[output].to(y.dtype.element_ty)
        store_result(y, operands, offset + output * K, (k, k < K), total, mask & (start + output < out[2]), E)


@triton.jit
def _add_row(
    totals: Ints,
    rows: Ints,
    col: Tensor,
    width: Tensor,
    w: Tensor,
    k_mask: Tensor,
    PITCH: tl.constexpr,
    L: tl.constexpr,
    T: tl.constexpr,
) -> Ints:
    """Adds one row of the filter, whose taps lie PITCH apart. Triton's tuples stand in for arrays of registers."""
    x, mask = rows
    inputs: Ints = ()
    for place in tl.static_range((T.length - 1) * L.stride[2] + L.kernel[2]):
        read = mask & ((col + place).to(tl.uint32) < width.to(tl.uint32))
        inputs += (tl.load(x + place * L.groups, read, 0.0).to(tl.float32),)
    weights: Ints = ()
    for tap in tl.static_range(L.kernel[2]):
        weights += (tl.load(w + tap * PITCH, k_mask, 0.0).to(tl.float32),)
    added: Ints = ()
    for output in tl.static_range(T.length):
        total = totals[output]
        for tap in tl.static_range(L.kernel[2]):
            total += inputs[output * L.stride[2] + tap] * weights[tap]
        added += (total,)
    return added
