"""Channels-last depthwise layers of stride 1 on tensor cores, in Gluon.

For one channel, a line of the strips is a matrix of strips × the columns that they read. Times a banded matrix of one
line of the filter, it gives that line's share of the outputs. Down the strips it sweeps as `rolling` does. The layouts
are explicit because Triton would move every half through shared memory by itself, and the bands again at each step.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from .bands import (
    LENGTH,
    LOOKAHEAD,
    SPAN,
    STRIPS,
    axes,
    by_channel,
    channel_of,
    has_nan,
    line_of,
    load,
    memory_layout,
    operand_layout,
    prefetch,
    product_layout,
    start_of,
    to_halves,
    to_words,
)
from .common import Ints, Tensor, await_inputs
from .epilogue import store_result


@gluon.jit
def banded(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    batch: Tensor,
    size: Ints,
    out: Ints,
    height: Tensor,
    T: gl.constexpr,
    E: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """A block computes `height` lines of its strips. Line n of the input completes line n - `T.lag` of the result."""
    segments, block = gl.cdiv(out[1], height), gl.program_id(0) // T.channel_blocks
    place = (block // segments * STRIPS, gl.program_id(0) % T.channel_blocks * T.channels)
    top = block % segments * height
    bottom = gl.minimum(top + height, out[1])
    source = line_of(place, batch, size, out, -T.left, LENGTH + T.columns - 1, SPAN, T)
    middle = line_of(place, batch, size, out, 0, LENGTH, LENGTH, T)
    target = line_of(place, batch, out, out, 0, LENGTH, LENGTH, T)
    # Lines of padding are left out at the top, and only empty the window at the bottom.
    first, last = gl.maximum(top - T.above, 0), bottom + T.lag
    end = gl.maximum(gl.minimum(last, size[1]), first)

    await_inputs(OVERLAP)
    for early in gl.static_range(1, LOOKAHEAD):
        prefetch(x, middle, first + early, first + early < end, T)
    loaded = to_words(load(x, source, first, first < end, T))
    bands, shift = _bands(w, bias, place[1], T)
    window: Ints = ()
    for _slot in gl.static_range(T.lines - 1):
        window += (shift,)
    checksum = gl.zeros_like(_thread_sums(shift, T))
    for line in range(first, end):
        inputs = gl.convert_layout(by_channel(to_halves(loaded, x), T), operand_layout(0, T.warps))
        loaded = to_words(load(x, source, line + 1, line + 1 < end, T))
        prefetch(x, middle, line + LOOKAHEAD, line + LOOKAHEAD < end, T)
        added: Ints = ()
        for slot in gl.static_range(T.lines):
            added += (mma_v2(inputs, bands[T.lines - 1 - slot], window[slot] if slot < T.lines - 1 else shift),)
        if line - T.lag >= top:
            checksum += _thread_sums(added[0], T)
            _store(y, operands, added[0], target, line - T.lag, T, E)
        window = added[1:]
    for line in range(end, last):
        if line - T.lag >= top:
            checksum += _thread_sums(window[0], T)
            _store(y, operands, window[0], target, line - T.lag, T, E)
        window = window[1:] + (shift,)  # noqa: RUF005 (Triton has no unpacking)

    # The zeros of the bands spread a NaN or inf over its whole strip. That is rare, so such a block is computed again.
    if has_nan(checksum):
        for line in range(top, bottom):
            total = _tap_by_tap(x, w, bias, place, batch, size, out, line, T)
            _finish(y, operands, total.to(y.dtype.element_ty), target, line, T, E)


@gluon.jit
def _bands(w: Tensor, bias: Tensor, first_channel: Tensor, T: gl.constexpr) -> Ints:
    """Loads the bias, and the bands of each line of the filter as [products, columns read, outputs]."""
    index, column, output = axes(T.channels, SPAN, LENGTH, operand_layout(1, T.warps))
    k, tap = first_channel + channel_of(index, T), column - output
    in_band = (k < T.groups) & (tap >= 0) & (tap < T.columns)
    bands: Ints = ()
    for line in gl.static_range(T.lines):
        bands += (gl.load(_weights(w, k, tap, T) + line * T.columns * T.direction, in_band, 0.0),)
    shift = gl.zeros((T.channels, STRIPS, LENGTH), gl.float32, product_layout(T.warps))
    if bias is not None:
        k = first_channel + channel_of(axes(T.channels, STRIPS, LENGTH, product_layout(T.warps))[0], T)
        shift, _ = gl.broadcast(gl.load(bias + k, k < T.groups, 0.0).to(gl.float32), shift)
    return bands, shift


@gluon.jit
def _thread_sums(total: Tensor, T: gl.constexpr) -> Tensor:
    """Sums along the axes that lie within a thread, which leaves one register."""
    return gl.sum(gl.sum(gl.sum(gl.reshape(total, (T.vector, T.warps, 2, STRIPS // 2, LENGTH // 2, 2)), 5), 2), 0)


@gluon.jit
def _weights(w: Tensor, k: Tensor, tap: Tensor, T: gl.constexpr) -> Tensor:
    TAPS: gl.constexpr = T.lines * T.columns
    return w + (k * TAPS + (tap if T.direction > 0 else TAPS - 1 - tap))


@gluon.jit
def _store(
    y: Tensor, operands: Ints, total: Tensor, target: Ints, line: Tensor, T: gl.constexpr, E: gl.constexpr
) -> None:
    tile = gl.permute(gl.reshape(total.to(y.dtype.element_ty), (T.vector, T.warps, STRIPS, LENGTH)), (2, 3, 1, 0))
    tile = gl.convert_layout(gl.reshape(tile, (STRIPS, LENGTH, T.channels)), memory_layout(T.channels, T.warps))
    _finish(y, operands, tile, target, line, T, E)


@gluon.jit
def _finish(
    y: Tensor, operands: Ints, tile: Tensor, target: Ints, line: Tensor, T: gl.constexpr, E: gl.constexpr
) -> None:
    k = target[4] + axes(STRIPS, LENGTH, T.channels, memory_layout(T.channels, T.warps))[2]
    store_result(y, operands, start_of(target, line, T) + target[0], (k, k < T.groups), tile, target[1], E)


@gluon.jit
def _tap_by_tap(
    x: Tensor, w: Tensor, bias: Tensor, place: Ints, batch: Tensor, size: Ints, out: Ints, line: Tensor, T: gl.constexpr
) -> Tensor:
    """A line of the result, slowly, from just the inputs that each output reads."""
    LAYOUT: gl.constexpr = memory_layout(T.channels, T.warps)
    k = place[1] + axes(STRIPS, LENGTH, T.channels, LAYOUT)[2]
    total = gl.zeros((STRIPS, LENGTH, T.channels), gl.float32, LAYOUT)
    if bias is not None:
        total += gl.load(bias + k, k < T.groups, 0.0).to(gl.float32)
    for tap in range(T.lines * T.columns):
        source = line_of(place, batch, size, out, tap % T.columns - T.left, LENGTH, LENGTH, T)
        read = line + tap // T.columns - T.above
        inputs = load(x, source, read, (read >= 0) & (read < size[1]), T).to(gl.float32)
        total += inputs * gl.load(_weights(w, k, tap, T), k < T.groups, 0.0).to(gl.float32)
    return total
