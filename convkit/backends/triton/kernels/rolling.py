"""Depthwise layers and small groups, plain or transposed, in either layout.

The whole filter stays in registers, and so does a window of the result's lines that rolls down a strip. So each
input is loaded once for all its taps, a step before it is needed. `planning/sweep.py` describes the walk.
"""

import triton
import triton.language as tl

from .common import LANE_AXIS, Ints, Tensor, await_inputs, pixels_first, round_to_tf32
from .epilogue import store_result
from .registers import lines_of, side_by_side, widen
from .sweep import (
    WARP_FILTERS,
    group_channels,
    group_strips,
    load_step,
    locate,
    multiplicands,
    multiply_add,
    offset_of,
    prefetch_lines,
    source_of,
)


@triton.jit
def rolling(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    batch: Tensor,
    size: Ints,
    out: Ints,
    height: Tensor,
    L: tl.constexpr,
    T: tl.constexpr,
    E: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A block computes `height` lines of its strips."""
    K: tl.constexpr = L.groups * L.filters
    size = (size[0], size[1], size[2] // T.x_run * T.x_run)  # which proves to the compiler that vectors are aligned
    out = (out[0], out[1], out[2] // T.y_run * T.y_run)
    segments = tl.cdiv(out[1], height)
    block, top = tl.program_id(0) // segments, tl.program_id(0) % segments * height
    bottom = tl.minimum(top + height, out[1])

    if T.grouped:
        c, c_mask, k, k_mask = group_channels(block % T.channel_blocks, L, T)
        sample, plane, number = locate(group_strips(block // T.channel_blocks, L, T), out, L, T)
        c_mask, k_mask = c_mask & (sample < batch), k_mask & (sample < batch)
    else:
        strip, k = _thread_strips(block, out, L, T)
        sample, plane, number = locate(strip, out, L, T)
        c, c_mask, k_mask = k if L.filters == 1 else k // L.filters, sample < batch, sample < batch
    planes: Ints = ()
    for tap in tl.static_range(L.kernel[0]):
        source, exists = source_of(plane, tap, size, 0, L)
        start = x + offset_of(sample, c, source, number * T.advance, size, L.groups * L.channels, L)
        planes += ((start, number * T.advance, tl.where(c_mask & exists, size[2], 0), size[2]),)
    column = number * T.length
    target = (offset_of(sample, k, plane, column, out, K, L), column, tl.where(k_mask, out[2], 0), out[2], top, bottom)

    # The steps that meet only padding are left out at the top, and only empty the window at the bottom.
    first = tl.maximum(top - T.first_out - T.slots + T.lines_out, 0) // T.lines_out
    first = tl.maximum(first, -T.first_in // T.lines_in)
    last = (bottom - 1 - T.first_out) // T.lines_out + 1
    end = tl.minimum(last * T.lines_in + T.first_in, size[1])
    live = tl.maximum(tl.cdiv(end - T.first_in, T.lines_in), first)

    await_inputs(OVERLAP)
    for early in tl.static_range(1, T.lookahead):
        _prefetch(planes, first + early, end, L, T)
    if T.stages == 1:
        loaded = load_step(planes, first * T.lines_in + T.first_in, end, L, T)
    if T.grouped:
        weights, shift = _group_weights(w, bias, block % T.channel_blocks, L, T)
    else:
        weights, shift = _thread_weights(w, bias, k, L, T)
    fresh = lines_of(shift, T.lines_out, T.length)
    window = lines_of(shift, T.slots - T.lines_out, T.length)
    checksum = tl.zeros_like(shift)
    if T.stages == 1:
        inputs = multiplicands(loaded, L, T)
    for step in tl.range(first, live, num_stages=T.stages):
        if T.stages == 1:
            ahead = load_step(planes, (step + 1) * T.lines_in + T.first_in, end, L, T)
        else:
            inputs = multiplicands(load_step(planes, step * T.lines_in + T.first_in, end, L, T), L, T)
        if T.lookahead:
            _prefetch(planes, step + T.lookahead, end, L, T)
        added = _add_step(window + fresh, inputs, weights, T)
        checksum = _store_step(y, operands, added, step, target, (k, k < K), checksum, L, T, E)
        window = added[T.lines_out :]
        if T.stages == 1:
            inputs = multiplicands(ahead, L, T)  # only now, since it waits for the loads
    for step in range(live, last):
        moved = window + fresh
        checksum = _store_step(y, operands, moved, step, target, (k, k < K), checksum, L, T, E)
        window = moved[T.lines_out :]

    if T.merge > 1:  # noqa: SIM102 (the outer test is made at compile time)
        # The zeros of a block-diagonal weight turn one group's NaN or inf into its neighbours' NaN.
        # That is rare, so such a block is computed again.
        if tl.max((checksum != checksum).to(tl.int32)) > 0:
            tl.debug_barrier()  # another thread may have stored the same outputs
            _tap_by_tap(x, w, bias, y, operands, (sample, plane, k, k_mask), target, size, L, T, E)


@triton.jit
def _thread_strips(block: Tensor, out: Ints, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """Each thread's strip and filters in a depthwise layer. Threads follow memory, and none idles at a row's end."""
    K: tl.constexpr = L.groups * L.filters
    thread = block * T.strips + tl.arange(0, T.strips)[:, None]
    if L.x_last:
        LANES: tl.constexpr = K // T.vector
        return thread // LANES, thread % LANES * T.vector + tl.arange(0, T.vector)[None, :]
    else:
        each = out[0] * tl.cdiv(out[2], T.length)
        return thread // each // K * each + thread % each, thread // each % K


@triton.jit
def _thread_weights(w: Tensor, bias: Tensor, k: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """A depthwise filter, as a tuple of its lines, and the bias."""
    lines: Ints = ()
    for first in tl.static_range(0, L.taps, L.kernel[2]):
        line: Ints = ()
        for tap in tl.static_range(first, first + L.kernel[2]):
            if T.vector == 1:
                weight = tl.load(w + k * L.taps + tap)
            else:  # a channel at a time, since Triton would give neighbours that it cannot load at once to two threads
                even = tl.min(k, 1, keep_dims=True) * L.taps
                weight = side_by_side((tl.load(w + even + tap), tl.load(w + even + L.taps + tap)))
            line += (widen(weight),)
        lines += (line,)
    shift = tl.zeros(k.shape, tl.float32)
    if bias is not None:
        shift = tl.load(bias + k).to(tl.float32)
    return lines, shift


@triton.jit
def _group_weights(w: Tensor, bias: Tensor, block: Tensor, L: tl.constexpr, T: tl.constexpr) -> Ints:
    """Each warp's filters, as lines of [warps, channels, filters], and the bias."""
    tile = block * T.warps + tl.arange(0, T.warps)[:, None, None]
    channel = tl.arange(0, T.depth)[None, :, None]
    within = tile % T.filter_tiles * WARP_FILTERS + tl.arange(0, WARP_FILTERS)[None, None, :]
    exists = (tile // T.filter_tiles < L.groups // T.merge) & (within < T.merge * L.filters)
    k = tile // T.filter_tiles * (T.merge * L.filters) + within
    own = exists & (channel // L.channels == within // L.filters)
    lines: Ints = ()
    for first in tl.static_range(0, L.taps, L.kernel[2]):
        line: Ints = ()
        for tap in tl.static_range(first, first + L.kernel[2]):
            weight = tl.load(w + _weight_offset(k, channel % L.channels, tap, L), own, 0.0)
            line += (_for_warps(round_to_tf32(weight) if L.tf32 else weight, T),)
        lines += (line,)
    shift = tl.zeros((T.warps, T.strips, WARP_FILTERS), tl.float32)
    if bias is not None:
        shift += tl.load(bias + k, exists, 0.0).to(tl.float32)
    return lines, _for_warps(shift, T)


@triton.jit
def _weight_offset(k: Tensor, channel: Tensor, tap: Tensor, L: tl.constexpr) -> Tensor:
    """Where a filter's weight is, for a channel of its group."""
    INNER: tl.constexpr = L.filters if L.w_swapped else L.channels
    if L.w_swapped:
        outer, inner = k // L.filters * L.channels + channel, k % L.filters
    else:
        outer, inner = k, channel
    if L.w_last:
        return outer * (L.taps * INNER) + inner + tap * INNER
    else:
        return (outer * INNER + inner) * L.taps + tap


@triton.jit
def _for_warps(value: Tensor, T: tl.constexpr) -> Tensor:
    """Drops the axis for the warps if there is only one."""
    if T.warps == 1:
        value = tl.reshape(value, (value.shape[1], value.shape[2]))
    return value


@triton.jit
def _prefetch(planes: Ints, step: Tensor, end: Tensor, L: tl.constexpr, T: tl.constexpr) -> None:
    """Prefetches the last plane only, since other strips are already reading the rest."""
    PITCH: tl.constexpr = L.groups if L.x_last else 1
    prefetch_lines(planes[T.planes - 1], step * T.lines_in + T.first_in, end, T.lines_in, T.advance, PITCH)


@triton.jit
def _add_step(window: Ints, inputs: Ints, weights: Ints, T: tl.constexpr) -> Ints:
    """Adds a step's inputs to the window, one input at a time: see `multiply_add`."""
    for source in tl.static_range(len(inputs)):
        for column in tl.static_range(len(inputs[0])):
            added: Ints = ()
            for slot in tl.static_range(T.slots):
                totals = window[slot]
                for line in tl.static_range(T.lines):
                    if T.line_slots[line] == slot and T.line_sources[line] == source % T.lines_in:
                        taps = weights[source // T.lines_in * T.lines + line]
                        totals = _add_input(totals, inputs[source][column], taps, column, T)
                added += (totals,)
            window = added
    return window


@triton.jit
def _add_input(totals: Ints, value: Tensor, taps: Ints, COLUMN: tl.constexpr, T: tl.constexpr) -> Ints:
    """Adds one input to the outputs of a line that read it."""
    added: Ints = ()
    for output in tl.static_range(T.length):
        total = totals[output]
        if T.tap_of[COLUMN * T.length + output] >= 0:
            total = multiply_add(value, taps[T.tap_of[COLUMN * T.length + output]], total, T)
        added += (total,)
    return added


@triton.jit
def _store_step(
    y: Tensor,
    operands: Ints,
    window: Ints,
    step: Tensor,
    target: Ints,
    filters: Ints,
    checksum: Tensor,
    L: tl.constexpr,
    T: tl.constexpr,
    E: tl.constexpr,
) -> Tensor:
    """Stores the window's complete lines, and adds them to a checksum that shows any NaN."""
    PITCH: tl.constexpr = L.groups * L.filters if L.y_last else 1
    start, column, width, pixels, top, bottom = target
    for slot in tl.static_range(T.lines_out):
        line = step * T.lines_out + slot + T.first_out
        values: Ints = ()
        for output in tl.static_range(T.length):
            checksum += window[slot][output]
            values += (_as_stored(window[slot][output].to(y.dtype.element_ty), L, T),)
        offset = start + (line * pixels).to(tl.int64) * PITCH
        room = tl.where((line >= top) & (line < bottom), width - column, 0)
        for first in tl.static_range(0, T.length, T.y_run):
            if T.y_run == 1:
                store_result(y, operands, offset + first * PITCH, filters, values[first], first < room, E)
            else:
                places = offset + first + tl.arange(0, T.y_run)[None, :]
                store_result(
                    y, operands, places, filters, side_by_side(values[first : first + T.y_run]), first < room, E
                )
    return checksum


@triton.jit
def _as_stored(total: Tensor, L: tl.constexpr, T: tl.constexpr) -> Tensor:
    if T.grouped:
        if T.warps > 1:
            total = tl.reshape(tl.permute(total, (1, 0, 2)), (T.strips, T.warps * WARP_FILTERS))
        total = pixels_first(total, 0 if L.y_last else LANE_AXIS)
    return total


@triton.jit
def _tap_by_tap(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    place: Ints,
    target: Ints,
    size: Ints,
    L: tl.constexpr,
    T: tl.constexpr,
    E: tl.constexpr,
) -> None:
    """Computes a block of a grouped layer slowly, with each filter meeting only its own channels."""
    C: tl.constexpr = L.groups * L.channels
    K: tl.constexpr = L.groups * L.filters
    sample, plane, k, k_mask = place
    start, first_column, width, pixels, top, bottom = target
    for index in range(top * T.length, bottom * T.length):
        line, column = index // T.length, first_column + index % T.length
        total = tl.zeros(start.shape, tl.float32)
        if bias is not None:
            total += tl.load(bias + k, k < K, 0.0).to(tl.float32)
        for term in range(L.reduction):
            tap, channel = term // L.channels, term % L.channels
            d, d_exists = source_of(plane, tap // (L.kernel[1] * L.kernel[2]), size, 0, L)
            h, h_exists = source_of(tl.zeros_like(plane) + line, tap // L.kernel[2] % L.kernel[1], size, 1, L)
            col, col_exists = source_of(column, tap % L.kernel[2], size, 2, L)
            offset = offset_of(sample, k // L.filters * L.channels + channel, d, h * size[2] + col, size, C, L)
            a = tl.load(x + offset, k_mask & d_exists & h_exists & col_exists, 0.0).to(tl.float32)
            total += a * tl.load(w + _weight_offset(k, channel, tap, L), k < K, 0.0).to(tl.float32)
        offset = start + (line * pixels + index % T.length).to(tl.int64) * (K if L.y_last else 1)
        store_result(y, operands, offset, (k, k < K), total.to(y.dtype.element_ty), column < width, E)
