"""The Hopper kernel's tiles: where each lies, how its sum starts, and how it is stored."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .common import Ints, Tensor
from .epilogue import store_moments, store_result
from .ptx import narrow


@gluon.jit
def locate(item: Tensor, shape: Ints, T: gl.constexpr) -> Ints:
    """Where a work item lies, and which steps of the reduction are its own. `shape` holds:

    work   items, splits, filter tiles in a group, groups, channels in a group, filters in a group
    boxes  for depth, height and width: the number of boxes, and log2 of a box's side
    out    batch, depth, height and width of the result
    axes   for depth, height and width: input size, kernel size, stride, padding, dilation; if transposed,
           also the quotient and remainder of the padding and of the kernel size by the stride

    The origin is the box's corner within its phase, and then that phase.
    """
    work, boxes, _, axes = shape
    item, split = divide(item, work[1])
    item, w_phase = _phase(item, axes[2], T)
    item, h_phase = _phase(item, axes[1], T)
    item, d_phase = _phase(item, axes[0], T)
    # Neighbouring items share their pixels, so the input comes from memory once.
    item, k = divide(item, work[2])
    item, group = divide(item, work[3])
    item, w = divide(item, boxes[2][0])
    item, h = divide(item, boxes[1][0])
    item, d = divide(item, boxes[0][0])
    k, d, h, w = k * (T.filters + T.tail), d << boxes[0][1], h << boxes[1][1], w << boxes[2][1]
    sample = item * (T.pixels >> (boxes[0][1] + boxes[1][1] + boxes[2][1]))

    t = _walk(d, d_phase, boxes[0][1], axes[0], axes[0][1] > 1, T)
    r = _walk(h, h_phase, boxes[1][1], axes[1], axes[1][4] > 1, T)
    s = _walk(w, w_phase, boxes[2][1], axes[2], axes[2][4] > 1, T)
    steps = (t[1] - t[0]) * (r[1] - r[0]) * (s[1] - s[0]) * gl.cdiv(work[4], T.depth)
    first = 0
    if work[1] > 1:
        first = split * steps // work[1]
        steps = (split + 1) * steps // work[1] - first
    return (sample, d, h, w, d_phase, h_phase, w_phase), group, k, (t, r, s), first, steps, split


@gluon.jit
def divide(value: Tensor, count: Tensor) -> Ints:
    """Quotient and remainder. A division delays the first load by about 100 cycles, and most here are trivial."""
    quotient = value
    if (count > 1) & (value > 0):
        quotient = (value.to(gl.uint32) // count.to(gl.uint32)).to(gl.int32)
    return quotient, value - quotient * count


@gluon.jit
def _phase(item: Tensor, axis: Ints, T: gl.constexpr) -> Ints:
    if T.transposed:
        return divide(item, axis[2])
    else:
        return item, item * 0


@gluon.jit
def _walk(start: Tensor, phase: Tensor, log_side: Tensor, axis: Ints, skips: Tensor, T: gl.constexpr) -> Ints:
    """How a box goes through the taps of one axis.

    Its range of taps; where tap 0 reads the input; and which tap of the kernel that is. An axis that `skips` leaves
    out the taps for which the box is all padding. A transposed axis has a stride or a dilation, not both.
    """
    size, kernel, stride, padding, dilation = axis[0], axis[1], axis[2], axis[3], axis[4]
    if T.transposed:
        carry = (phase + axis[6] >= stride).to(gl.int32)
        lowest = phase + axis[6] - carry * stride
        kernel = axis[7] + (lowest < axis[8]).to(gl.int32)
        tap = lowest + (kernel - 1) * stride
        corner = start + axis[5] + carry - (kernel - 1) * dilation
        span = (1 << log_side) - 1
    else:
        tap = phase
        corner = start * stride - padding
        span = ((1 << log_side) - 1) * stride
    low = 0
    high = kernel
    if skips:
        low = divide(gl.maximum(-corner - span, 0) + dilation - 1, dilation)[0]
        high = gl.minimum(divide(gl.maximum(size - corner, 0) + dilation - 1, dilation)[0], kernel)
        low = gl.minimum(low, high)
    return low, high, corner, tap


@gluon.jit
def begin(
    bias: Tensor, group: Tensor, k: Tensor, split: Tensor, filters: Tensor, WIDTH: gl.constexpr, T: gl.constexpr
) -> Tensor:
    """An accumulator that starts from the bias, which so loads while the first operands are on their way."""
    ROWS: gl.constexpr = WIDTH if T.swap else T.pixels
    COLUMNS: gl.constexpr = T.pixels if T.swap else WIDTH
    PIXEL_AXIS: gl.constexpr = 1 if T.swap else 0
    MMA: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [T.warps, 1], [16, COLUMNS, 32 // T.item_bytes])
    total = gl.zeros([ROWS, COLUMNS], gl.float32, MMA)
    if bias is not None:
        filters = filters // T.align * T.align
        k += gl.arange(0, WIDTH, gl.SliceLayout(PIXEL_AXIS, MMA))
        shift = gl.load(bias + group * filters + k, (k < filters) & (split == 0), 0.0).to(gl.float32)
        total, _ = gl.broadcast(gl.expand_dims(shift, PIXEL_AXIS), total)
    return total


@gluon.jit
def finish(targets: Ints, total: Tensor, place: Ints, shape: Ints, T: gl.constexpr, E: gl.constexpr) -> None:
    """Stores a tile, or its partial sums. `targets` are the result, the partial sums, the residual and the moments."""
    y = targets[0]
    if T.swap:  # never split: the addresses of its partial sums would not fit in the registers
        _store_result(targets, gl.permute(narrow(total, y), (1, 0)), place, shape, T, E)
    elif shape[0][1] > 1:
        offset, inside, _, k_mask = _addresses(total, place, shape, True, 1, T)
        gl.store(targets[1] + offset, total, inside[:, None] & k_mask[None, :])
    else:
        _store_result(targets, narrow(total, y), place, shape, T, E)


@gluon.jit
def _store_result(targets: Ints, tile: Tensor, place: Ints, shape: Ints, T: gl.constexpr, E: gl.constexpr) -> None:
    """Store through the layout in which a warp's stores fill whole cache lines."""
    _, boxes, out, axes = shape
    VECTOR: gl.constexpr = 16 // T.item_bytes
    runs = (out[3] % VECTOR == 0) & (1 << boxes[2][1] >= VECTOR)
    if T.transposed:
        runs = runs & (axes[2][2] == 1)
    if T.y_last:
        LANES: gl.constexpr = min(8, tile.shape[1] // VECTOR)
        ROWWISE: gl.constexpr = gl.BlockedLayout([1, VECTOR], [32 // LANES, LANES], [T.warps, 1], [1, 0])
        _store(targets, gl.convert_layout(tile, ROWWISE), place, shape, True, 1, T, E)
    elif runs:
        RUNS: gl.constexpr = min(32, T.pixels // VECTOR)
        VECTORS: gl.constexpr = gl.BlockedLayout([VECTOR, 1], [RUNS, 32 // RUNS], [1, T.warps], [0, 1])
        _store(targets, gl.convert_layout(tile, VECTORS), place, shape, False, VECTOR, T, E)
    else:
        SINGLES: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, T.warps], [0, 1])
        _store(targets, gl.convert_layout(tile, SINGLES), place, shape, False, 1, T, E)


@gluon.jit
def _store(
    targets: Ints,
    tile: Tensor,
    place: Ints,
    shape: Ints,
    LAST: gl.constexpr,
    RUN: gl.constexpr,
    T: gl.constexpr,
    E: gl.constexpr,
) -> None:
    y, _, residual, moments = targets
    offset, inside, k, k_mask = _addresses(tile, place, shape, LAST, RUN, T)
    tile = store_result(y, residual, offset, tile, inside[:, None] & k_mask[None, :], E)
    if E.statistics:  # each box then lies in one sample
        origin, work, boxes, axes = place[0], shape[0], shape[1], shape[3]
        number = origin[0]
        for axis in gl.static_range(3):
            number = number * boxes[axis][0] + (origin[1 + axis] >> boxes[axis][1])
            if T.transposed:
                number = number * axes[axis][2] + origin[4 + axis]
        store_moments(moments, number, (tile,), (inside,), k, (k_mask, work[3] * work[5]))


@gluon.jit
def _addresses(tile: Tensor, place: Ints, shape: Ints, LAST: gl.constexpr, RUN: gl.constexpr, T: gl.constexpr) -> Ints:
    """A tile's offsets, the mask of its pixels, its filters, and their mask.

    LAST is channels-last. Otherwise pixels come in aligned runs of RUN that are neighbours in the result.
    """
    origin, group, k, split = place
    work, boxes, out, axes = shape
    row = gl.arange(0, T.pixels, gl.SliceLayout(1, tile.type.layout))
    w, row = origin[3] + (row & (1 << boxes[2][1]) - 1), row >> boxes[2][1]
    h, row = origin[2] + (row & (1 << boxes[1][1]) - 1), row >> boxes[1][1]
    d, row = origin[1] + (row & (1 << boxes[0][1]) - 1), row >> boxes[0][1]
    sample = origin[0] + row
    if T.transposed:
        d, h, w = d * axes[0][2] + origin[4], h * axes[1][2] + origin[5], w * axes[2][2] + origin[6]
    row_mask = (sample < out[0]) & (d < out[1]) & (h < out[2]) & (w < out[3])
    pixel = (d * out[2] + h) * out[3] + w
    plane = out[1] * out[2] * out[3]

    filters = work[5] // T.align * T.align
    k += gl.arange(0, tile.shape[1], gl.SliceLayout(0, tile.type.layout))
    if LAST:
        rows = ((split * out[0] + sample) * plane + pixel).to(gl.int64) * (work[3] * filters)
        columns = group * filters + k
    else:
        rows = (sample * plane).to(gl.int64) * (work[3] * filters) + pixel
        columns = (group * filters + k).to(gl.int64) * (plane // RUN * RUN)
        if RUN > 1:
            rows = gl.max_contiguous(gl.multiple_of(rows, [RUN]), [RUN])
            row_mask = gl.max_constancy(row_mask, [RUN])
    return rows[:, None] + columns[None, :], row_mask, group * filters + k, k < filters
