"""The gradients of weight and bias of depthwise layers and small groups, in either layout.

It is the sweep of `rolling` with the roles changed: the window holds lines of the result's gradient, and the filter's
registers hold the sums. A filter too large for them is cut into parts of a few lines, each swept by blocks of its own.
A block of a grouped layer is a single warp.
"""

import triton
import triton.language as tl

from .common import LANE_AXIS, Ints, Tensor, await_inputs
from .registers import copy_of, lines_of, side_by_side, unzip
from .sweep import (
    WARP_FILTERS,
    group_channels,
    group_strips,
    load_line,
    load_step,
    locate,
    multiplicands,
    multiply_add,
    offset_of,
    operand,
    prefetch_lines,
    source_of,
)


@triton.jit
def rolling_gradient(
    x: Tensor,
    dy: Tensor,
    partial: Tensor,
    batch: Tensor,
    size: Ints,
    out: Ints,
    height: Tensor,
    L: tl.constexpr,
    T: tl.constexpr,
    BIAS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Sums a part of some filters over a share of the pieces. A piece is `height` lines of `T.strips` strips.

    `partial` has a split for each block along the grid's second axis: taps × filters × channels, and then the bias.
    """
    K: tl.constexpr = L.groups * L.filters
    LINE_PARTS: tl.constexpr = (L.kernel[1] + T.lines - 1) // T.lines
    size = (size[0], size[1], size[2] // T.x_run * T.x_run)  # which proves to the compiler that vectors are aligned
    out = (out[0], out[1], out[2] // T.y_run * T.y_run)
    part, block = tl.program_id(0) % T.parts, tl.program_id(0) // T.parts
    first_plane, first_line = part // LINE_PARTS * T.planes, part % LINE_PARTS * T.lines
    first_tap = (first_plane * L.kernel[1] + first_line) * L.kernel[2]
    taps = tl.minimum(T.lines, L.kernel[1] - first_line) * T.planes * L.kernel[2]
    partial += tl.program_id(1) * ((K * (L.reduction + 1) + 7) // 8 * 8)
    pieces = tl.cdiv(batch * out[0] * tl.cdiv(out[2], T.length), T.strips) * tl.cdiv(out[1], height)
    if T.grouped:
        channels = group_channels(block, L, T)
        zero = tl.zeros((WARP_FILTERS, T.depth), tl.float32)
        bias_sum = tl.zeros((group_strips(block, L, T) + channels[2]).shape, tl.float32)
    else:
        lane = block * T.lanes + tl.arange(0, T.strips * T.lanes)[:, None] % T.lanes
        k = lane * T.vector + tl.arange(0, T.vector)[None, :]
        channels = (k if L.filters == 1 else k // L.filters, lane < K // T.vector, k, lane < K // T.vector)
        zero = tl.zeros(k.shape, tl.float32)
        bias_sum = zero
    work = (channels, batch, size, out, height)

    await_inputs(OVERLAP)
    sums = lines_of(zero, T.planes * T.lines, L.kernel[2])
    for piece in range(tl.program_id(1), pieces, tl.num_programs(1)):
        sums, bias_sum = _sweep(x, dy, sums, bias_sum, piece, first_plane, first_line, work, L, T, BIAS)

    totals: Ints = ()
    checksum = zero
    for line in tl.static_range(len(sums)):
        totals += sums[line]
        for tap in tl.static_range(L.kernel[2]):
            checksum += sums[line][tap]
    # Beyond its edges the result's gradient counts as zeros, which carry an inf of the input to taps that never read
    # it. That is rare, so such a block is computed again.
    if tl.max((checksum != checksum).to(tl.int32)) > 0:
        for alone in range(first_tap, first_tap + taps):
            _store(partial, (_one_tap(x, dy, zero, alone, pieces, work, L, T),), alone, alone + 1, block, L, T)
    else:
        GATHERED: tl.constexpr = 1 if T.grouped else 8  # taps at a time, since each sum across warps has its barriers
        for first in tl.static_range(0, T.taps, GATHERED):
            _store(partial, totals[first : first + GATHERED], first_tap + first, first_tap + taps, block, L, T)
    if BIAS:  # noqa: SIM102 (the outer test is made at compile time)
        if part == 0:
            _store_bias(partial + K * L.reduction, bias_sum, block, channels, L, T)


@triton.jit
def _piece(piece: Tensor, out: Ints, height: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """The samples, planes and numbers of a piece's strips, and the lines that it starts and ends at."""
    segments = tl.cdiv(out[1], height)
    if T.grouped:
        strip = group_strips(piece // segments, L, T)
    else:
        strip = piece // segments * T.strips + tl.arange(0, T.strips * T.lanes)[:, None] // T.lanes
    sample, plane, number = locate(strip, out, L, T)
    top = piece % segments * height
    return sample, plane, number, top, tl.minimum(top + height, out[1])


@triton.jit
def _sweep(
    x: Tensor,
    dy: Tensor,
    sums: Ints,
    bias_sum: Tensor,
    piece: Tensor,
    first_plane: Tensor,
    first_line: Tensor,
    work: Ints,
    L: tl.constexpr,
    T: tl.constexpr,
    BIAS: tl.constexpr,
) -> Ints:
    """Adds a piece to the sums."""
    K: tl.constexpr = L.groups * L.filters
    PITCH: tl.constexpr = K if L.y_last else 1
    channels, batch, size, out, height = work
    c, c_mask, k, k_mask = channels
    sample, plane, number, top, bottom = _piece(piece, out, height, L, T)
    planes: Ints = ()
    for tap in tl.static_range(T.planes):
        source, exists = source_of(plane, first_plane + tap, size, 0, L)
        start = x + offset_of(sample, c, source, number * T.advance, size, L.groups * L.channels, L)
        planes += ((start, number * T.advance, tl.where(c_mask & exists & (sample < batch), size[2], 0), size[2]),)
    column = number * T.length
    start = dy + offset_of(sample, k, plane, column, out, K, L)
    gradients = (start, column, tl.where(k_mask & (sample < batch), out[2], 0), out[2])

    # Line n of the result's gradient enters the window at step n. Steps that meet only padding are left out.
    first_in = T.first_in + first_line * L.dilation[1]
    first = tl.maximum(top, tl.maximum(-first_in, 0) // T.lines_in)
    if BIAS and T.parts > 1:
        first = tl.where(first_line == 0, top, first)  # the part that sums the bias must see every line
    end = tl.minimum((bottom + T.slots - 1) * T.lines_in + first_in, size[1])
    last = tl.cdiv(tl.maximum(end - first_in, 0), T.lines_in)
    lines = (planes, gradients, first_in, end, bottom)

    for early in tl.static_range(1, T.lookahead):
        _prefetch(lines, first + early, L, T)
    x_lines, dy_line = _load(lines, first, L, T)
    earlier: Ints = ()
    for back in tl.static_range(T.slots - 1, 0, -1):
        if back <= T.padded_slots:
            wanted = (first - back >= top) & (first - back < bottom)
            earlier += (load_line(gradients, first - back, wanted, PITCH, tl.tuple(T.y_runs)),)
        else:
            earlier += lines_of(tl.zeros_like(dy_line[0][0]), 1, T.length)
    if T.stages > 1:
        window, bias_sum = _factors(earlier, bias_sum, L, T)
        for step in tl.range(first, last, num_stages=T.stages):
            step_x, step_dy = _load(lines, step, L, T)
            entering, bias_sum = _factors(step_dy, bias_sum, L, T)
            sums = _add_step(sums, window + entering, multiplicands(step_x, L, T), T)
            window = _moved((window + entering)[1:])
    else:
        inputs = multiplicands(x_lines, L, T)
        window, bias_sum = _factors(earlier + dy_line, bias_sum, L, T)
        for step in range(first, last):
            ahead_x, ahead_dy = _load(lines, step + 1, L, T)
            if T.lookahead:
                _prefetch(lines, step + T.lookahead, L, T)
            sums = _add_step(sums, window, inputs, T)
            inputs = multiplicands(ahead_x, L, T)  # only now, since it waits for the loads
            entering, bias_sum = _factors(ahead_dy, bias_sum, L, T)
            window = window[1:] + entering
    return sums, bias_sum


@triton.jit
def _load(lines: Ints, step: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """A step's lines of the input, and its one line of the result's gradient."""
    planes, gradients, first_in, end, bottom = lines
    x_lines = load_step(planes, step * T.lines_in + first_in, end, L, T)
    PITCH: tl.constexpr = L.groups * L.filters if L.y_last else 1
    return x_lines, (load_line(gradients, step, step < bottom, PITCH, tl.tuple(T.y_runs)),)


@triton.jit
def _prefetch(lines: Ints, step: Tensor, L: tl.constexpr, T: tl.constexpr) -> None:
    planes, gradients, first_in, end, bottom = lines
    PITCH: tl.constexpr = L.groups if L.x_last else 1
    prefetch_lines(planes[T.planes - 1], step * T.lines_in + first_in, end, T.lines_in, T.advance, PITCH)
    prefetch_lines(gradients, step, bottom, 1, T.length, L.groups * L.filters if L.y_last else 1)


@triton.jit
def _moved(window: Ints) -> Ints:
    """Copies the value. Triton does not pipeline a loop that passes a value unchanged to its next iteration."""
    lines: Ints = ()
    for slot in tl.static_range(len(window)):
        line: Ints = ()
        for column in tl.static_range(len(window[slot])):
            line += (copy_of(window[slot][column]),)
        lines += (line,)
    return lines


@triton.jit
def _factors(lines: Ints, bias_sum: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """Lines of the result's gradient as they are multiplied, and the bias's sum with them added."""
    converted: Ints = ()
    for line in tl.static_range(len(lines)):
        factors: Ints = ()
        for column in tl.static_range(T.length):
            factors += (_anchored(_factor(lines[line][column], L, T), T),)
            bias_sum += lines[line][column].to(tl.float32) if T.grouped else factors[column]
        converted += (factors,)
    return converted, bias_sum


@triton.jit
def _anchored(factor: Tensor, T: tl.constexpr) -> Tensor:
    """The same value, from a product with the identity.

    Triton then keeps it in the tensor cores' layout. Otherwise it would go through shared memory again at each step.
    """
    if T.grouped and factor.dtype != tl.float32:
        strip = tl.arange(0, T.strips)
        factor = tl.dot(factor, (strip[:, None] == strip[None, :]).to(factor.dtype)).to(factor.dtype)
    return factor


@triton.jit
def _factor(value: Tensor, L: tl.constexpr, T: tl.constexpr) -> Tensor:
    value = operand(value, L, T)
    return tl.trans(value) if T.grouped else value


@triton.jit
def _add_step(sums: Ints, window: Ints, inputs: Ints, T: tl.constexpr) -> Ints:
    """Adds a step's inputs to the sums, one input at a time: see `multiply_add`."""
    for source in tl.static_range(len(inputs)):
        for column in tl.static_range(len(inputs[0])):
            added: Ints = ()
            for line in tl.static_range(len(sums)):
                taps = sums[line]
                if line // T.lines * T.lines_in + T.line_sources[line % T.lines] == source:
                    taps = _add_input(taps, inputs[source][column], window[T.line_slots[line % T.lines]], column, T)
                added += (taps,)
            sums = added
    return sums


@triton.jit
def _add_input(sums: Ints, value: Tensor, gradients: Ints, COLUMN: tl.constexpr, T: tl.constexpr) -> Ints:
    """Adds one input to the sums of the taps of a line that read it."""
    added: Ints = ()
    for tap in tl.static_range(len(sums)):
        total = sums[tap]
        if T.output_of[COLUMN * len(sums) + tap] >= 0:
            total = multiply_add(gradients[T.output_of[COLUMN * len(sums) + tap]], value, total, T)
        added += (total,)
    return added


@triton.jit
def _one_tap(
    x: Tensor, dy: Tensor, total: Tensor, tap: Tensor, pieces: Tensor, work: Ints, L: tl.constexpr, T: tl.constexpr
) -> Tensor:
    """A tap's sum over the block's pieces, slowly, from just the pixels that it reads."""
    channels, batch, size, out, height = work
    c, c_mask, k, k_mask = channels
    for piece in range(tl.program_id(1), pieces, tl.num_programs(1)):
        sample, plane, number, top, bottom = _piece(piece, out, height, L, T)
        d, d_exists = source_of(plane, tap // (L.kernel[1] * L.kernel[2]), size, 0, L)
        for index in range(top * T.length, bottom * T.length):
            line, column = tl.zeros_like(plane) + index // T.length, number * T.length + index % T.length
            h, h_exists = source_of(line, tap // L.kernel[2] % L.kernel[1], size, 1, L)
            col, col_exists = source_of(column, tap % L.kernel[2], size, 2, L)
            read = (sample < batch) & (column < out[2]) & d_exists & h_exists & col_exists
            offset = offset_of(sample, k, plane, line * out[2] + column, out, L.groups * L.filters, L)
            a = _factor(tl.load(dy + offset, read & k_mask, 0.0), L, T)
            offset = offset_of(sample, c, d, h * size[2] + col, size, L.groups * L.channels, L)
            total = multiply_add(a, operand(tl.load(x + offset, read & c_mask, 0.0), L, T), total, T)
    return total


@triton.jit
def _store(
    partial: Tensor, totals: Ints, first_tap: Tensor, end: Tensor, block: Tensor, L: tl.constexpr, T: tl.constexpr
) -> None:
    """Stores the sums of consecutive taps, short of `end`."""
    K: tl.constexpr = L.groups * L.filters
    if T.grouped:
        within = block % T.filter_tiles * WARP_FILTERS + tl.arange(0, WARP_FILTERS)[:, None]
        channel = tl.arange(0, T.depth)[None, :]
        k = block // T.filter_tiles * (T.merge * L.filters) + within
        own = (within < T.merge * L.filters) & (first_tap < end) & (channel // L.channels == within // L.filters)
        tl.store(partial + (first_tap * K + k) * L.channels + channel % L.channels, totals[0], own)
    else:
        COUNT: tl.constexpr = 8 if len(totals) > 4 else 4 if len(totals) > 2 else len(totals)
        joined = side_by_side(totals + lines_of(tl.zeros_like(totals[0]), 1, COUNT - len(totals))[0])
        index = tl.arange(0, COUNT * T.lanes * T.vector)[:, None]
        tap, k = first_tap + index // (T.lanes * T.vector), block * T.lanes * T.vector + index % (T.lanes * T.vector)
        tl.store(partial + tap * K + k, _over_strips(joined, T), (k < K) & (tap < end))


@triton.jit
def _over_strips(values: Tensor, T: tl.constexpr) -> Tensor:
    """Sums depthwise values that lie side by side over the block's strips, as one column: by value, then by channel.

    Across warps it changes the layout and adds in registers, since `tl.sum` would meet 32-fold bank conflicts.
    """
    COUNT: tl.constexpr = values.shape[1] // T.vector
    SHARES: tl.constexpr = min(T.warps, T.strips)
    in_warp = tl.sum(tl.reshape(values, (SHARES, T.strips // SHARES, T.lanes, COUNT, T.vector)), 1)
    shares = unzip(tl.reshape(tl.permute(in_warp, (2, 1, 3, 0)), (COUNT * T.lanes * T.vector, SHARES)))
    total = shares[0]
    for share in tl.static_range(1, SHARES):
        total += shares[share]
    return total


@triton.jit
def _store_bias(
    target: Tensor, bias_sum: Tensor, block: Tensor, channels: Ints, L: tl.constexpr, T: tl.constexpr
) -> None:
    if T.grouped:
        tl.store(target + channels[2], tl.sum(bias_sum, 0 if L.y_last else LANE_AXIS, keep_dims=True), channels[3])
    else:
        k = block * T.lanes * T.vector + tl.arange(0, T.lanes * T.vector)[:, None]
        tl.store(target + k, _over_strips(bias_sum, T), k < L.groups * L.filters)
