"""A chain of steps as a pass of its own, over a channels-last tensor."""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs
from .epilogue import add_terms, load_operands, merge_sums, rebuild, run_steps, store_moments


@triton.jit
def elementwise(
    x: Tensor,
    y: Tensor,
    rebuilt: Tensor,
    operands: Ints,
    moments: Tensor,
    shape: Ints,
    C: tl.constexpr,
    T: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Runs the chain `C`. Each block leaves `moments` to be merged, if that has statistics.

    Each sample is read as rows of `shape.width` values, a multiple of both the channels and the tile's columns. So a
    thread keeps to its channels, however many there are. The `shape.spans` blocks that share some columns take the
    tiles of rows in turn. They go backwards, since the kernel before left the tensor's end in the L2 cache.
    """
    channels = shape.channels // T.align * T.align
    column_tiles = shape.width // T.columns
    block = tl.program_id(0) // column_tiles
    sample, span = block // shape.spans, block % shape.spans
    column = tl.program_id(0) % column_tiles * T.columns + tl.arange(0, T.columns)
    k = column % channels
    width = column_tiles * T.columns
    inner = tl.arange(0, T.rows)[:, None] * width + column[None, :]
    size, tile_size = shape.pixels.to(tl.int64) * channels, T.pieces * T.rows * width
    tiles = tl.cdiv(shape.tiles - span, shape.spans)
    place = (span, shape.spans, size, tile_size)
    base = sample * size
    if T.pitched:  # the input then has offsets of its own
        pitch = shape.pitch // T.align * T.align
        x_column = tl.max_contiguous(tl.multiple_of(column // channels * pitch + k, T.align), T.align)[None, :]
        x_width = width // channels * pitch
        x += sample * shape.pixels.to(tl.int64) * pitch

    await_inputs(OVERLAP)
    vectors = load_operands(operands, C.tensors, C.vectors, (sample * channels + k)[None, :], (k >= 0)[None, :])
    sums = (tl.zeros((T.rows, T.columns), tl.float32), tl.zeros((T.rows, T.columns), tl.float32))
    pivot = tl.zeros((1, T.columns), tl.float32)
    if C.has_statistics:  # noqa: SIM102 (the outer test guards the inner at compile time)
        if C.statistics.centred:
            start, left = _locate(place, tiles * 0, T)
            if T.pitched:
                row = x + span.to(tl.int64) * (T.pieces * T.rows * x_width) + x_column
            else:
                row = x + (base + start + column[None, :])
            first = _compute(row, operands, vectors, base + start + column[None, :], column[None, :] < left, C)[0]
            pivot = tl.where(column[None, :] < left, first.to(tl.float32), 0.0)
    for done in tl.range(tiles, num_stages=T.stages):
        number = tiles - 1 - done if T.backwards else done
        start, left = _locate(place, number, T)
        for piece in tl.static_range(T.pieces):
            own = inner + piece * T.rows * width
            if T.pitched:
                x_start = (span + number * shape.spans).to(tl.int64) * (T.pieces * T.rows * x_width)
                address = x + x_start + ((piece * T.rows + tl.arange(0, T.rows)[:, None]) * x_width + x_column)
            else:
                address = x + (base + start + own)
            tile, tensors = _compute(address, operands, vectors, base + start + own, own < left, C)
            if C.changes_values:
                tl.store(y + base + start + own, tile, own < left)
            if C.rebuilds:
                tl.store(rebuilt + base + start + own, rebuild(tensors, vectors, C).to(tile.dtype), own < left)
            if C.has_statistics:
                sums = add_terms(sums, tile.to(tl.float32), pivot, own < left, tensors, vectors, C)

    if C.has_statistics:
        last_rows = (_locate(place, tiles - 1, T)[1] - column + width - 1) // width
        counts = ((tiles - 1) * (T.pieces * T.rows) + last_rows).to(tl.float32)[None, :]
        found = merge_sums((tl.sum(sums[0], 0)[None, :], tl.sum(sums[1], 0)[None, :]), pivot, counts, C)
        store_moments(moments, block * (width // channels) + column // channels, found, k, (k >= 0, channels))


@triton.jit
def _locate(place: Ints, number: Tensor, T: tl.constexpr) -> Ints:
    """Where one of the block's tiles starts in its sample, and how many of its values lie in the sample."""
    span, spans, size, tile_size = place
    start = (span + number * spans).to(tl.int64) * tile_size
    return start, tl.minimum(size - start, tile_size).to(tl.int32) // T.align * T.align


@triton.jit
def _compute(x: Tensor, operands: Ints, vectors: Ints, offset: Tensor, inside: Tensor, C: tl.constexpr) -> Ints:
    """Returns a tile of the result, and the matching tiles of the chain's tensors. `x` points to the input's tile."""
    tile = tl.load(x, inside, 0.0)
    tensors = load_operands(operands, 0, C.tensors, offset, inside)
    return run_steps(tile.to(tl.float32), tensors, vectors, C).to(tile.dtype), tensors
