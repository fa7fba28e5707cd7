"""A transposed layer without tensor cores: each output adds up what reaches it.

That is input × weight in a depthwise layer. A layer with few filters has had its products made by a
pointwise GEMM, which fills the tensor cores with taps where it has no filters.
"""

import triton
import triton.language as tl

from .common import LANE_AXIS, Ints, Tensor, await_inputs, inside, pixels_first, sample_offset, store_tile, x_offset
from .phases import coordinates, first_sources, phase_tap


@triton.jit
def collect(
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
    """Adds up, for each output of a transposed layer, the inputs that reach it.

    Without `w`, the channels of `x` are the products, in the weight's order. `T.unrolled_taps` taps are unrolled.
    """
    K: tl.constexpr = L.groups * L.filters
    FILTER_TILES: tl.constexpr = (K + T.filters - 1) // T.filters
    PIXEL_AXIS: tl.constexpr = 1 - LANE_AXIS if L.x_last and w is not None else LANE_AXIS
    pixel = tl.program_id(0) // FILTER_TILES * T.pixels + tl.arange(0, T.pixels)
    k = tl.program_id(0) % FILTER_TILES * T.filters + tl.arange(0, T.filters)

    rows, columns = tl.expand_dims(pixel, 1 - PIXEL_AXIS), tl.expand_dims(k, PIXEL_AXIS)
    sample, d, h, col = coordinates(rows, out, L)
    first_taps, place = first_sources(d, h, col, L)
    if L.phases == 1:  # every output starts from the first tap, so the weights are the same along a tile
        zero = tl.zeros((1, 1), tl.int32)
        first_taps = (zero, zero, zero)
    group = columns if L.filters == 1 else columns // L.filters
    x += sample_offset(sample, size, L)
    mask = (sample < batch) & (columns < K)

    await_inputs(OVERLAP)
    total = tl.zeros(mask.shape, tl.float32)
    if bias is not None:
        total += tl.load(bias + columns, columns < K).to(tl.float32)
    for first in range(0, L.phase_taps, T.unrolled_taps):
        for step in tl.static_range(T.unrolled_taps):
            tap, exists, shift = phase_tap(tl.zeros((1, 1), tl.int32) + first + step, first_taps, L)
            at = (place[0] + shift[0], place[1] + shift[1], place[2] + shift[2])
            read = inside(mask & exists, at[0], at[1], at[2], size, L)
            index = (group * L.taps + tap) * L.filters + columns % L.filters if L.w_last else columns * L.taps + tap
            channel = index if w is None else group
            term = tl.load(x + x_offset(channel, at[0], at[1], at[2], size, L), read, 0.0).to(tl.float32)
            if w is not None:
                term *= tl.load(w + index, exists & (columns < K), 0.0).to(tl.float32)
            total += term
    store_tile(y, operands, pixels_first(total, PIXEL_AXIS), (pixel, k, k < K), batch, out, L, E)
