"""The Hopper kernel's tiles: where each lies, how its sum starts, and how it is stored."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .common import Ints, Tensor
from .epilogue import store_moments, store_result, store_rows, tile_moments
from .ptx import narrow


@gluon.jit
def locate(item: Tensor, shape: Ints, T: gl.constexpr) -> Ints:
    """Where a work item lies, and which steps of the reduction are its own.

    The origin is the box's corner within its phase, and then that phase.
    """
    work, boxes, _, axes = shape
    item, split = divide(item, work.splits)
    item, w_phase = _phase(item, axes[2], T)
    item, h_phase = _phase(item, axes[1], T)
    item, d_phase = _phase(item, axes[0], T)
    # Neighbouring items share their pixels, so the input comes from memory once.
    item, k = divide(item, work.filter_tiles)
    item, group = divide(item, work.groups)
    item, w = divide(item, boxes[2].number)
    item, h = divide(item, boxes[1].number)
    item, d = divide(item, boxes[0].number)
    k, d, h, w = k * (T.filters + T.tail), d << boxes[0].log_side, h << boxes[1].log_side, w << boxes[2].log_side
    sample = item * (T.pixels >> (boxes[0].log_side + boxes[1].log_side + boxes[2].log_side))

    t = _walk(d, d_phase, boxes[0].log_side, axes[0], axes[0].kernel > 1, T)
    r = _walk(h, h_phase, boxes[1].log_side, axes[1], axes[1].dilation > 1, T)
    s = _walk(w, w_phase, boxes[2].log_side, axes[2], axes[2].dilation > 1, T)
    steps = (t[1] - t[0]) * (r[1] - r[0]) * (s[1] - s[0]) * gl.cdiv(work.channels, T.depth)
    first = 0
    if work.splits > 1:
        first = split * steps // work.splits
        steps = (split + 1) * steps // work.splits - first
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
        return divide(item, axis.stride)
    else:
        return item, item * 0


@gluon.jit
def _walk(start: Tensor, phase: Tensor, log_side: Tensor, axis: Ints, skips: Tensor, T: gl.constexpr) -> Ints:
    """How a box goes through the taps of one axis.

    Its range of taps; where tap 0 reads the input; and which tap of the kernel that is. An axis that `skips` leaves
    out the taps for which the box is all padding. A transposed axis has a stride or a dilation, not both.
    """
    size, kernel, stride, padding, dilation = axis.size, axis.kernel, axis.stride, axis.padding, axis.dilation
    if T.transposed:
        carry = (phase + axis.padding_remainder >= stride).to(gl.int32)
        lowest = phase + axis.padding_remainder - carry * stride
        kernel = axis.kernel_quotient + (lowest < axis.kernel_remainder).to(gl.int32)
        tap = lowest + (kernel - 1) * stride
        corner = start + axis.padding_quotient + carry - (kernel - 1) * dilation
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
    """Stores a tile, or its partial sums. `targets` are the result, the partial sums, the operands and the moments."""
    y = targets[0]
    if T.swap:  # never split: the addresses of its partial sums would not fit in the registers
        _store_result(targets, gl.permute(narrow(total, y), (1, 0)), place, shape, T, E)
    elif shape[0].splits > 1:
        rows, inside, k, k_mask = _addresses(total, place, shape, True, 1, T)
        rows = rows.to(gl.int64) * (shape[0].groups * (shape[0].filters // T.align * T.align))
        gl.store(targets[1] + (rows[:, None] + k[None, :]), total, inside[:, None] & k_mask[None, :])
    else:
        _store_result(targets, narrow(total, y), place, shape, T, E)


@gluon.jit
def _store_result(targets: Ints, tile: Tensor, place: Ints, shape: Ints, T: gl.constexpr, E: gl.constexpr) -> None:
    """Store through the layout in which a warp's stores fill whole cache lines."""
    _, boxes, out, axes = shape
    VECTOR: gl.constexpr = 16 // T.item_bytes
    runs = (out.width % VECTOR == 0) & (1 << boxes[2].log_side >= VECTOR)
    if T.transposed:
        runs = runs & (axes[2].stride == 1)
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
    y, _, operands, moments = targets
    rows, inside, k, k_mask = _addresses(tile, place, shape, LAST, RUN, T)
    out, own, mask = shape[2], (k[None, :], k_mask[None, :]), inside[:, None] & k_mask[None, :]
    if LAST:
        pitches = (
            out.pitch // T.align * T.align,
            (out.operand_pitch if T.two_pitches else out.pitch) // T.align * T.align,
        )
        tile = store_rows(y, operands, rows, pitches, own, tile, mask, E)
    else:
        columns = k.to(gl.int64) * (out.depth * out.height * out.width // RUN * RUN)
        tile = store_result(y, operands, rows[:, None] + columns[None, :], own, tile, mask, E)
    if E.has_statistics:  # each box then lies in one sample
        origin, work, boxes, axes = place[0], shape[0], shape[1], shape[3]
        number = origin[0]
        for axis in gl.static_range(3):
            number = number * boxes[axis].number + (origin[1 + axis] >> boxes[axis].log_side)
            if T.transposed:
                number = number * axes[axis].stride + origin[4 + axis]
        store_moments(moments, number, tile_moments((tile,), (inside,)), k, (k_mask, work.groups * work.filters))


@gluon.jit
def _addresses(tile: Tensor, place: Ints, shape: Ints, LAST: gl.constexpr, RUN: gl.constexpr, T: gl.constexpr) -> Ints:
    """A tile's pixels, their mask, its filters, and their mask.

    LAST is channels-last, where the pixels are numbered. Otherwise they are offsets, and come in aligned runs of RUN
    that are neighbours in the result.
    """
    origin, group, k, split = place
    work, boxes, out, axes = shape
    row = gl.arange(0, T.pixels, gl.SliceLayout(1, tile.type.layout))
    w, row = origin[3] + (row & (1 << boxes[2].log_side) - 1), row >> boxes[2].log_side
    h, row = origin[2] + (row & (1 << boxes[1].log_side) - 1), row >> boxes[1].log_side
    d, row = origin[1] + (row & (1 << boxes[0].log_side) - 1), row >> boxes[0].log_side
    sample = origin[0] + row
    if T.transposed:
        d, h, w = d * axes[0].stride + origin[4], h * axes[1].stride + origin[5], w * axes[2].stride + origin[6]
    row_mask = (sample < out.batch) & (d < out.depth) & (h < out.height) & (w < out.width)
    pixel = (d * out.height + h) * out.width + w
    plane = out.depth * out.height * out.width

    filters = work.filters // T.align * T.align
    k += gl.arange(0, tile.shape[1], gl.SliceLayout(0, tile.type.layout))
    if LAST:
        rows = (split * out.batch + sample) * plane + pixel
    else:
        rows = (sample * plane).to(gl.int64) * (work.groups * filters) + pixel
        if RUN > 1:
            rows = gl.max_contiguous(gl.multiple_of(rows, [RUN]), [RUN])
            row_mask = gl.max_constancy(row_mask, [RUN])
    return rows, row_mask, group * filters + k, k < filters
