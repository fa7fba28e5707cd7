"""The mean and variance of each sample's channels, from the moments of its tiles. The order is fixed."""

import triton
import triton.language as tl

from .common import Tensor, await_inputs
from .epilogue import store_moments


@triton.jit
def measure(
    y: Tensor,
    moments: Tensor,
    plane: Tensor,
    FILTERS: tl.constexpr,
    LAST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Takes the result's moments, after a kernel whose tiles do not each lie in one sample. LAST is channels-last."""
    COLUMN_TILES: tl.constexpr = (FILTERS + COLUMNS - 1) // COLUMNS
    index, tiles = tl.program_id(0) // COLUMN_TILES, tl.cdiv(plane, ROWS)
    pixel = index % tiles * ROWS + tl.arange(0, ROWS)
    k = tl.program_id(0) % COLUMN_TILES * COLUMNS + tl.arange(0, COLUMNS)
    y += (index // tiles * plane).to(tl.int64) * FILTERS
    if LAST:
        y += pixel.to(tl.int64)[:, None] * FILTERS + k[None, :]
    else:
        y += pixel[:, None] + k.to(tl.int64)[None, :] * plane
    await_inputs(OVERLAP)
    tile = tl.load(y, (pixel < plane)[:, None] & (k < FILTERS)[None, :], 0.0)
    store_moments(moments, index, (tile,), (pixel < plane,), k, (k < FILTERS, FILTERS))


@triton.jit
def merge(
    moments: Tensor,
    statistics: Tensor,
    batch: Tensor,
    tiles: Tensor,
    FILTERS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Merges [batch, tiles, 3, filters] into [2, batch, filters], by Chan's rule for the union of two sets."""
    COLUMN_TILES: tl.constexpr = (FILTERS + COLUMNS - 1) // COLUMNS
    sample = tl.program_id(0) // COLUMN_TILES
    k = tl.program_id(0) % COLUMN_TILES * COLUMNS + tl.arange(0, COLUMNS)
    count = tl.zeros((ROWS, COLUMNS), tl.float32)
    mean = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    await_inputs(OVERLAP)
    for first in tl.range(0, tiles, ROWS, loop_unroll_factor=4):
        tile = first + tl.arange(0, ROWS)[:, None]
        entry = moments + (sample * tiles + tile).to(tl.int64) * 3 * FILTERS + k[None, :]
        mask = (tile < tiles) & (k < FILTERS)[None, :]
        more = tl.load(entry, mask, 0.0)
        gap = tl.load(entry + FILTERS, mask, 0.0) - mean
        share = more / tl.maximum(count + more, 1.0)
        squares += tl.load(entry + 2 * FILTERS, mask, 0.0) + count * share * gap * gap
        mean += share * gap
        count += more

    pixels = tl.maximum(tl.sum(count, 0), 1.0)
    overall = tl.sum(count * mean, 0) / pixels
    gap = mean - overall[None, :]
    statistics += sample.to(tl.int64) * FILTERS + k
    tl.store(statistics, overall, k < FILTERS)
    tl.store(statistics + batch.to(tl.int64) * FILTERS, tl.sum(squares + count * gap * gap, 0) / pixels, k < FILTERS)
