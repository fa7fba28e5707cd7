"""Copy input and weight to channels-last with aligned rows, both in one launch.

A tap shifts a contiguous input by single elements, which neither vector loads nor TMA can follow.
"""

import triton
import triton.language as tl

from .common import LANE_AXIS, Tensor, await_inputs, round_to_tf32


@triton.jit
def pack(
    x: Tensor,
    packed_x: Tensor,
    w: Tensor,
    packed_w: Tensor,
    batch: Tensor,
    plane: Tensor,
    w_blocks: Tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    L: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Copies input and weight to channels-last. X and W each say how, or are None for one that stays where it is."""
    block = tl.program_id(0)
    await_inputs(OVERLAP)
    if block < w_blocks:
        if W is not None:
            if W.swapped:
                _copy(w, packed_w, block, L.groups, L.filters * L.taps, W, L)
            else:
                _copy(w, packed_w, block, L.groups * L.filters, L.taps, W, L)
    elif X is not None:
        if plane % 8 == 0:  # as in `store_tile`
            _copy(x, packed_x, block - w_blocks, batch, plane // 8 * 8, X, L)
        else:
            _copy(x, packed_x, block - w_blocks, batch, plane, X, L)


@triton.jit
def _copy(
    source: Tensor, target: Tensor, block: Tensor, count: Tensor, plane: Tensor, P: tl.constexpr, L: tl.constexpr
) -> None:
    """Copies [count, channels, plane] in either layout to [count, plane, width], and fills up each row with zeros."""
    COLUMN_TILES: tl.constexpr = (P.width + P.columns - 1) // P.columns
    ROW_AXIS: tl.constexpr = 1 - LANE_AXIS if P.last else LANE_AXIS
    row = tl.expand_dims(block // COLUMN_TILES * P.rows + tl.arange(0, P.rows), 1 - ROW_AXIS)
    column = tl.expand_dims(block % COLUMN_TILES * P.columns + tl.arange(0, P.columns), ROW_AXIS)

    channel = column
    if P.merge > 1:
        channel = column - row // plane // (1 if P.swapped else L.filters) % P.merge * P.channels
    if P.last:
        offset = row.to(tl.int64) * P.channels + channel
    else:
        offset = (row // plane * plane).to(tl.int64) * P.channels + row % plane + channel.to(tl.int64) * plane
    values = tl.load(source + offset, (row < count * plane) & (channel >= 0) & (channel < P.channels), 0.0)
    if P.tf32:
        values = round_to_tf32(values)
    mask = (row < count * plane) & (column < P.width)
    if P.swapped and L.w_last:  # its plane is taps × filters, and the copy's is filters × taps
        row = row // plane * plane + row % L.filters * L.taps + row % plane // L.filters
    tl.store(target + row.to(tl.int64) * P.width + column, values, mask)
