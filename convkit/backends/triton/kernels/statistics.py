"""The table of a chain's statistics, from the moments that blocks left. The order is fixed."""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs
from .epilogue import load_operands, store_moments


@triton.jit
def merge(
    moments: Tensor,
    table: Tensor,
    vectors: Ints,
    parameters: Ints,
    samples: Tensor,
    entries: Tensor,
    filters: Tensor,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Merges [samples, entries, 3, filters] and finishes them, a group or COLUMNS single filters in each block."""
    WIDTH: tl.constexpr = C.statistics.group if C.statistics.group > 1 else COLUMNS
    column_tiles = tl.cdiv(filters, WIDTH)
    sample = tl.program_id(0) // column_tiles
    k = tl.program_id(0) % column_tiles * WIDTH + tl.arange(0, COLUMNS)
    inside = (tl.arange(0, COLUMNS) < WIDTH) & (k < filters)
    place = sample.to(tl.int64) * filters + k
    await_inputs(OVERLAP)
    own = sample.to(tl.int64) * C.statistics.vector_pitch + k if C.statistics.vector_pitch else place
    given = load_operands(vectors, 0, C.vectors, own, inside)[: C.vectors]
    given += load_operands(parameters, 0, C.parameters, k, inside)
    count, overall, second = _merged(moments, sample * entries, entries, filters, (k, inside), C, ROWS, COLUMNS)
    pixels = tl.maximum(count, 1.0)
    found = C.statistics.finish_kernel((overall, second / pixels), pixels, given, inside, C.statistics)
    for n in tl.static_range(len(found)):
        tl.store(table + n * samples.to(tl.int64) * filters + place, found[n], inside)


@triton.jit
def condense(
    moments: Tensor,
    fewer: Tensor,
    entries: Tensor,
    span: Tensor,
    filters: Tensor,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Merges each `span` of a sample's entries into one. The few blocks of `merge` would be slow over thousands."""
    spans = tl.cdiv(entries, span)
    sample, first = tl.program_id(0) // spans, tl.program_id(0) % spans * span
    k = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    await_inputs(OVERLAP)
    count = tl.minimum(span, entries - first)
    found = _merged(moments, sample * entries + first, count, filters, (k, k < filters), C, ROWS, COLUMNS)
    store_moments(fewer, tl.program_id(0), found, k, (k < filters, filters))


@triton.jit
def _merged(
    moments: Tensor,
    start: Tensor,
    entries: Tensor,
    filters: Tensor,
    columns: Ints,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> Ints:
    """Merges the entries from `start` on. Centred moments are merged by Chan's rule for the union of two sets."""
    k, inside = columns
    count = tl.zeros((ROWS, COLUMNS), tl.float32)
    mean = tl.zeros((ROWS, COLUMNS), tl.float32)
    second = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in tl.range(0, entries, ROWS, loop_unroll_factor=4):
        entry = first + tl.arange(0, ROWS)[:, None]
        address = moments + (start + entry).to(tl.int64) * 3 * filters + k[None, :]
        mask = (entry < entries) & inside[None, :]
        more = tl.load(address, mask, 0.0)
        gap = tl.load(address + filters, mask, 0.0) - mean
        share = more / tl.maximum(count + more, 1.0)
        second += tl.load(address + 2 * filters, mask, 0.0)
        if C.statistics.centred:
            second += count * share * gap * gap
        mean += share * gap
        count += more

    pixels = tl.sum(count, 0)
    overall = tl.sum(count * mean, 0) / tl.maximum(pixels, 1.0)
    if C.statistics.centred:
        gap = mean - overall[None, :]
        second += count * gap * gap
    return pixels, overall, tl.sum(second, 0)
