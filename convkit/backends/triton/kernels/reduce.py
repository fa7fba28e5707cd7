"""Add up the partial sums of a split reduction. The order is fixed, so the bits are too."""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs, only_if, store_tile


@triton.jit
def reduce(
    partial: Tensor,
    y: Tensor,
    operands: Ints,
    batch: Tensor,
    out: Ints,
    splits: Tensor,
    L: tl.constexpr,
    PIXELS: tl.constexpr,
    FILTERS: tl.constexpr,
    E: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    K: tl.constexpr = L.groups * L.filters
    FILTER_TILES: tl.constexpr = (K + FILTERS - 1) // FILTERS
    pixels = batch * out[0] * out[1] * out[2]
    pixel = tl.program_id(0) // FILTER_TILES * PIXELS + tl.arange(0, PIXELS)
    k = tl.program_id(0) % FILTER_TILES * FILTERS + tl.arange(0, FILTERS)
    mask = (pixel < pixels)[:, None] & (k < K)[None, :]
    partial += pixel[:, None] * K + k[None, :]

    await_inputs(OVERLAP)
    total = tl.zeros((PIXELS, FILTERS), tl.float32)
    for first in range(0, splits, 8):
        for step in tl.static_range(8):  # eight loads in flight: this kernel is all latency
            split = first + step
            total += tl.load(partial + split * pixels * K, only_if(mask, split, splits), 0.0)
    store_tile(y, operands, total, (pixel, k, k < K), batch, out, L, E)
