"""The mean and variance of each sample's channels, from the moments of its tiles. The order is fixed."""

import triton
import triton.language as tl

from .common import Tensor, await_inputs


@triton.jit
def measure(
    y: Tensor,
    target: Tensor,
    batch: Tensor,
    plane: Tensor,
    span: Tensor,
    FILTERS: tl.constexpr,
    LAST: tl.constexpr,
    WHOLE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Takes the moments of each `span` pixels of the result, or if those are the WHOLE sample, its statistics.

    Each place of a tile sums its own values, less the first of them, so a large mean costs no accuracy and threads
    meet only at the end. LAST is channels-last.
    """
    COLUMN_TILES: tl.constexpr = (FILTERS + COLUMNS - 1) // COLUMNS
    index, spans = tl.program_id(0) // COLUMN_TILES, tl.cdiv(plane, span)
    start = index % spans * span
    pixels, row = tl.minimum(span, plane - start), tl.arange(0, ROWS)[:, None]
    k = tl.program_id(0) % COLUMN_TILES * COLUMNS + tl.arange(0, COLUMNS)
    step = FILTERS if LAST else 1
    y += (index // spans * plane).to(tl.int64) * FILTERS + (start + row).to(tl.int64) * step
    y += k[None, :] if LAST else k.to(tl.int64)[None, :] * plane
    exists = (k < FILTERS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    await_inputs(OVERLAP)
    first = tl.load(y, (row < pixels) & exists, 0.0).to(tl.float32)
    for done in tl.range(0, pixels, ROWS, num_stages=5):
        value = tl.load(y + done * step, (done + row < pixels) & exists, 0.0)
        gap = tl.where(done + row < pixels, value.to(tl.float32) - first, 0.0)
        total += gap
        squares += gap * gap

    count = ((pixels - row + ROWS - 1) // ROWS).to(tl.float32)
    shift = total / tl.maximum(count, 1.0)
    means = first + shift
    mean = tl.sum(count * means, 0) / pixels
    gap = means - mean[None, :]
    spread = tl.sum(squares - total * shift + count * gap * gap, 0)
    if WHOLE:
        target += index.to(tl.int64) * FILTERS + k
        tl.store(target, mean, k < FILTERS)
        tl.store(target + batch.to(tl.int64) * FILTERS, spread / pixels, k < FILTERS)
    else:
        target += index.to(tl.int64) * 3 * FILTERS + k
        tl.store(target, pixels.to(tl.float32), k < FILTERS)
        tl.store(target + FILTERS, mean, k < FILTERS)
        tl.store(target + 2 * FILTERS, spread, k < FILTERS)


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
