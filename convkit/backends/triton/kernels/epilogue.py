"""Run a `Chain` of steps on a tile. `operands` points to the chain's tensors and then its vectors, or is None.

These functions make no tensor of their own, so Triton and Gluon kernels can both call them.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Tensor: TypeAlias = tl.tensor
Ints: TypeAlias = tl.tuple


@triton.jit
def store_result(
    y: Tensor, operands: Ints, offset: Tensor, filters: Ints, tile: Tensor, mask: Tensor, E: tl.constexpr
) -> Tensor:
    """Finishes a tile that has the result's type, stores it, and returns it.

    `filters` holds the tile's filters and their mask, which both broadcast against it.
    """
    tile = run_epilogue(operands, offset, filters, tile, mask, E)
    tl.store(y + offset, tile, mask)
    return tile


@triton.jit
def store_rows(
    y: Tensor, operands: Ints, rows: Tensor, pitches: Ints, filters: Ints, tile: Tensor, mask: Tensor, E: tl.constexpr
) -> Tensor:
    """As `store_result`, for the pixels `rows` of channels-last tensors. `pitches` are the result's and operands'."""
    rows = rows.to(tl.int64)
    tile = run_epilogue(operands, (rows * pitches[1])[:, None] + filters[0], filters, tile, mask, E)
    tl.store(y + ((rows * pitches[0])[:, None] + filters[0]), tile, mask)
    return tile


@triton.jit
def store_whole_rows(
    y: Tensor, operands: Ints, pixels: Ints, pitches: Ints, filters: Ints, panels: Ints, E: tl.constexpr
) -> None:
    """As `store_rows`, for an epilogue with a `PixelNorm`. Side by side, the `panels` have all the filters.

    `pixels` holds the rows and their mask, and `filters` those of the first panel and the number of all.
    """
    rows, inside, count = pixels[0].to(tl.int64)[:, None], pixels[1][:, None], filters[1]
    WIDTH: tl.constexpr = panels[0].shape[1]
    NORM: tl.constexpr = E.steps[E.pixel_norm]
    values: Ints = ()
    for n in tl.static_range(len(panels)):
        k = filters[0] + n * WIDTH
        x = _run_on_panel(panels[n].to(tl.float32), operands, rows * pitches[1], inside, (k, count), E, 0, E.pixel_norm)
        values += (tl.where(k < count, x, 0.0),)
    if NORM.centred:
        mean, uncentred, values = _sum_of_rows(values, False) / count, values, ()
        for n in tl.static_range(len(panels)):
            values += (tl.where(filters[0] + n * WIDTH < count, uncentred[n] - mean, 0.0),)
    factor = NORM.factor_kernel(_sum_of_rows(values, True), count, NORM)
    for n in tl.static_range(len(panels)):
        k = filters[0] + n * WIDTH
        x = values[n] * factor
        x = _run_on_panel(x, operands, rows * pitches[1], inside, (k, count), E, E.pixel_norm + 1, len(E.steps))
        tl.store(y + (rows * pitches[0] + k), x.to(panels[n].dtype), inside & (k < count))


@triton.jit
def _run_on_panel(
    x: Tensor,
    operands: Ints,
    starts: Tensor,
    inside: Tensor,
    filters: Ints,
    E: tl.constexpr,
    FIRST: tl.constexpr,
    END: tl.constexpr,
) -> Tensor:
    k, count = filters
    tensors = load_operands(operands, 0, E.tensors, starts + k, inside & (k < count))
    return run_some_steps(x, tensors, load_operands(operands, E.tensors, E.vectors, k, k < count), E, FIRST, END)


@triton.jit
def _sum_of_rows(panels: Ints, SQUARED: tl.constexpr) -> Tensor:
    total = panels[0] * panels[0] if SQUARED else panels[0]
    for n in tl.static_range(1, len(panels)):
        total += panels[n] * panels[n] if SQUARED else panels[n]
    return tl.sum(total, 1)[:, None]


@triton.jit
def run_epilogue(operands: Ints, offset: Tensor, filters: Ints, tile: Tensor, mask: Tensor, E: tl.constexpr) -> Tensor:
    if E.changes_values:
        tensors = load_operands(operands, 0, E.tensors, offset, mask)
        vectors = load_operands(operands, E.tensors, E.vectors, filters[0], filters[1])
        tile = run_steps(tile.to(tl.float32), tensors, vectors, E).to(tile.dtype)
    return tile


@triton.jit
def load_operands(operands: Ints, FIRST: tl.constexpr, COUNT: tl.constexpr, offset: Tensor, mask: Tensor) -> Ints:
    """Loads the same place of several operands, in fp32. The tuple ends in a spare entry, since it may not be empty."""
    loaded: Ints = (offset,)
    for n in tl.static_range(COUNT):
        loaded = (tl.load(operands[FIRST + COUNT - 1 - n] + offset, mask, 0.0).to(tl.float32),) + loaded  # noqa: RUF005
    return loaded


@triton.jit
def run_steps(x: Tensor, tensors: Ints, vectors: Ints, C: tl.constexpr) -> Tensor:
    return run_some_steps(x, tensors, vectors, C, 0, len(C.steps))


@triton.jit
def run_some_steps(
    x: Tensor, tensors: Ints, vectors: Ints, C: tl.constexpr, FIRST: tl.constexpr, END: tl.constexpr
) -> Tensor:
    """Runs a range of the chain's steps.

    `tensors` and `vectors` are those of the whole chain. The compiler drops the loads of any that go unused.
    """
    for n in tl.static_range(FIRST, END):
        x = C.steps[n].kernel(x, tensors[C.first_tensors[n] :], vectors[C.first_vectors[n] :], C.steps[n])
    return x


@triton.jit
def add_terms(
    sums: Ints, x: Tensor, pivot: Tensor, inside: Tensor, tensors: Ints, vectors: Ints, C: tl.constexpr
) -> Ints:
    """Adds the terms of the chain's statistics to `sums`, two tiles like `x` in which each place has a sum of its own.

    Threads then meet only once, at the end. Centred statistics add up differences from the `pivot`, which is any one
    of the channel's values.
    """
    LAST: tl.constexpr = len(C.steps)
    if C.statistics.centred:
        x = x - pivot
    terms = C.statistics.kernel(x, tensors[C.first_tensors[LAST] :], vectors[C.first_vectors[LAST] :], C.statistics)
    return sums[0] + tl.where(inside, terms[0], 0.0), sums[1] + tl.where(inside, terms[1], 0.0)


@triton.jit
def rebuild(tensors: Ints, vectors: Ints, C: tl.constexpr) -> Tensor:
    LAST: tl.constexpr = len(C.steps)
    return C.statistics.rebuilt_kernel(tensors[C.first_tensors[LAST] :], vectors[C.first_vectors[LAST] :], C.statistics)


@triton.jit
def merge_sums(sums: Ints, pivot: Tensor, counts: Tensor, C: tl.constexpr) -> Ints:
    """Turns the sums of `add_terms` and their counts into each column's moments, in the form of `store_moments`."""
    count = tl.sum(counts, 0)
    if C.statistics.centred:
        shift = sums[0] / tl.maximum(counts, 1.0)
        means = pivot + shift
        mean = tl.sum(counts * means, 0) / tl.maximum(count, 1.0)
        gap = means - mean[None, :]
        return count, mean, tl.sum(sums[1] - sums[0] * shift + counts * gap * gap, 0)
    else:
        return count, tl.sum(sums[0], 0) / tl.maximum(count, 1.0), tl.sum(sums[1], 0)


@triton.jit
def store_moments(moments: Tensor, entry: Tensor, found: Ints, k: Tensor, filters: Ints) -> None:
    """Stores an entry of [entries, 3, filters]: a count of pixels, the first term's mean and the second term's sum.

    `filters` holds the mask of `k` and the number of all.
    """
    mask, width = filters
    moments += entry.to(tl.int64) * 3 * width + k
    tl.store(moments, found[0], mask)
    tl.store(moments + width, found[1], mask)
    tl.store(moments + 2 * width, found[2], mask)


@triton.jit
def tile_moments(tiles: Ints, insides: Ints) -> Ints:
    """The centred moments of those rows of `tiles`, each pixels × filters, that are marked in `insides`.

    It keeps no sums between tiles, for kernels that have no registers to spare.
    """
    present = insides[0].to(tl.float32)
    total = tl.where(insides[0][:, None], tiles[0].to(tl.float32), 0.0)
    for n in tl.static_range(1, len(tiles)):
        present += insides[n].to(tl.float32)
        total += tl.where(insides[n][:, None], tiles[n].to(tl.float32), 0.0)
    count = tl.sum(present, 0)
    mean = tl.sum(total, 0) / tl.maximum(count, 1.0)
    for n in tl.static_range(len(tiles)):
        deviation = tl.where(insides[n][:, None], tiles[n].to(tl.float32) - mean[None, :], 0.0)
        total = deviation * deviation if n == 0 else total + deviation * deviation
    return count, mean, tl.sum(total, 0)
