"""A chain with a `PixelNorm` as a pass of its own. A block holds all the channels of its pixels."""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs
from .epilogue import store_whole_rows


@triton.jit
def pixel_norm(
    x: Tensor,
    y: Tensor,
    operands: Ints,
    pixels: Tensor,
    channels: Tensor,
    pitch: Tensor,
    C: tl.constexpr,
    T: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Runs the chain. The blocks go backwards, since the kernel before left the tensor's end in the L2 cache."""
    channels, pitch = channels // T.align * T.align, pitch // T.align * T.align
    rows = (tl.num_programs(0) - 1 - tl.program_id(0)) * T.rows + tl.arange(0, T.rows)
    k = tl.arange(0, T.columns)[None, :]
    x += rows.to(tl.int64)[:, None] * pitch + k
    await_inputs(OVERLAP)
    panels: Ints = ()
    for first in tl.static_range(0, T.width, T.columns):
        panels += (tl.load(x + first, (rows < pixels)[:, None] & (k + first < channels), 0.0),)
    store_whole_rows(y, operands, (rows, rows < pixels), (channels, channels), (k, channels), panels, C)
