"""The gradients of weight and bias of the layers that `banded` runs, in Gluon.

For one channel and one line of the filter, the columns read × the outputs are summed over the strips on tensor cores.
Each tap's gradient is then the sum along a diagonal of that matrix.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from .bands import (
    LENGTH,
    LOOKAHEAD,
    SPAN,
    STRIPS,
    by_channel,
    channel_of,
    has_nan,
    line_of,
    load,
    memory_layout,
    operand_layout,
    prefetch,
    product_layout,
    to_halves,
    to_words,
)
from .common import Ints, Tensor, await_inputs


@gluon.jit
def banded_gradient(
    x: Tensor,
    dy: Tensor,
    partial: Tensor,
    batch: Tensor,
    size: Ints,
    out: Ints,
    height: Tensor,
    T: gl.constexpr,
    BIAS: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Sums some channels over a share of the pieces of `height` lines. `partial` is as in `rolling_gradient`."""
    TAPS: gl.constexpr = T.lines * T.columns
    first_channel = gl.program_id(0) * T.channels
    partial += gl.program_id(1) * ((T.groups * (TAPS + 1) + 7) // 8 * 8)
    pieces = gl.cdiv(batch * gl.cdiv(out[2], LENGTH), STRIPS) * gl.cdiv(out[1], height)
    sums: Ints = ()
    for _line in gl.static_range(T.lines):
        sums += (gl.zeros((T.channels, SPAN, LENGTH), gl.float32, product_layout(T.warps)),)
    bias_sum = _thread_sums(gl.zeros((T.channels, STRIPS, LENGTH), gl.float32, operand_layout(1, T.warps)), T)
    work = (first_channel, batch, size, out, height)

    await_inputs(OVERLAP)
    for piece in range(gl.program_id(1), pieces, gl.num_programs(1)):
        sums, bias_sum = _sweep(x, dy, sums, bias_sum, piece, work, T, BIAS)

    if BIAS:
        total = gl.sum(gl.sum(bias_sum, 2), 1)
        k = first_channel + channel_of(gl.arange(0, T.channels, total.type.layout), T)
        gl.store(partial + TAPS * T.groups + k, total, k < T.groups)
    checksum = sums[0]
    for line in gl.static_range(1, T.lines):
        checksum += sums[line]
    # Beyond its edges the result's gradient counts as zeros, which carry an inf of the input to taps that never read
    # it. That is rare, so such a block is computed again.
    if has_nan(checksum):
        for tap in range(TAPS):
            _store_sum(partial + tap * T.groups, _one_tap(x, dy, tap, pieces, work, T), first_channel, T)
    else:
        _store_diagonals(partial, sums, first_channel, T)


@gluon.jit
def _piece(piece: Tensor, work: Ints) -> Ints:
    """Returns a piece's first strip and channel, and the lines that it starts and ends at."""
    first_channel, _, _, out, height = work
    segments = gl.cdiv(out[1], height)
    top = piece % segments * height
    return (piece // segments * STRIPS, first_channel), top, gl.minimum(top + height, out[1])


@gluon.jit
def _sweep(
    x: Tensor, dy: Tensor, sums: Ints, bias_sum: Tensor, piece: Tensor, work: Ints, T: gl.constexpr, BIAS: gl.constexpr
) -> Ints:
    """Adds a piece. Line n of the result's gradient enters the window as input line n - `T.above` comes."""
    _, batch, size, out, _ = work
    place, top, bottom = _piece(piece, work)
    source = line_of(place, batch, size, out, -T.left, LENGTH + T.columns - 1, SPAN, T)
    middle = line_of(place, batch, size, out, 0, LENGTH, LENGTH, T)
    gradients = line_of(place, batch, out, out, 0, LENGTH, LENGTH, T)
    first = gl.maximum(top, T.above)  # the steps before meet only padding
    last = gl.minimum(bottom + T.lines - 1, size[1] + T.above)

    for early in gl.static_range(1, LOOKAHEAD):
        prefetch(x, middle, first + early - T.above, first + early < last, T)
        prefetch(dy, gradients, first + early, first + early < bottom, T)
    earlier: Ints = ()
    for back in gl.static_range(T.above, 0, -1):
        earlier += (load(dy, gradients, first - back, (first - back >= top) & (first - back < bottom), T),)
    x_line = to_words(load(x, source, first - T.above, first < last, T))
    dy_line = to_words(load(dy, gradients, first, first < bottom, T))
    window: Ints = ()
    for _slot in gl.static_range(T.lines - 1 - T.above):
        window += (gl.zeros((T.channels, STRIPS, LENGTH), gl.int32, operand_layout(1, T.warps)),)
    for n in gl.static_range(T.above):
        window += (_factor(earlier[n], T),)
        if BIAS:
            bias_sum += _thread_sums(to_halves(window[len(window) - 1], dy), T)
    for step in range(first, last):
        inputs = gl.convert_layout(
            gl.permute(by_channel(to_halves(x_line, x), T), (0, 2, 1)), operand_layout(0, T.warps)
        )
        full = window + (_factor(to_halves(dy_line, dy), T),)  # noqa: RUF005
        if BIAS:
            bias_sum += _thread_sums(to_halves(full[T.lines - 1], dy), T)
        x_line = to_words(load(x, source, step + 1 - T.above, step + 1 < last, T))
        dy_line = to_words(load(dy, gradients, step + 1, step + 1 < bottom, T))
        prefetch(x, middle, step + LOOKAHEAD - T.above, step + LOOKAHEAD < last, T)
        prefetch(dy, gradients, step + LOOKAHEAD, step + LOOKAHEAD < bottom, T)
        added: Ints = ()
        for line in gl.static_range(T.lines):
            added += (mma_v2(inputs, to_halves(full[T.lines - 1 - line], dy), sums[line]),)
        sums, window = added, full[1:]
    return sums, bias_sum


@gluon.jit
def _factor(line: Tensor, T: gl.constexpr) -> Tensor:
    """A line of the result's gradient, as the window holds it."""
    return to_words(gl.convert_layout(by_channel(line, T), operand_layout(1, T.warps)))


@gluon.jit
def _thread_sums(factor: Tensor, T: gl.constexpr) -> Tensor:
    """Sums a line of the window over the strips that lie within a thread, which leaves a register for each channel."""
    return gl.sum(gl.sum(gl.reshape(factor.to(gl.float32), (T.channels, 2, STRIPS // 4, 2, LENGTH)), 3), 1)


@gluon.jit
def _store_diagonals(partial: Tensor, sums: Ints, first_channel: Tensor, T: gl.constexpr) -> None:
    """A warp lays the rows of a matrix end to end, and gathers each diagonal into a row of its own."""
    ROWS: gl.constexpr = gl.BlockedLayout([1, SPAN * LENGTH // 32], [1, 32], [T.warps, 1], [1, 0])
    product = gl.arange(0, T.channels, gl.SliceLayout(1, ROWS))[:, None]
    index = gl.arange(0, SPAN * LENGTH, gl.SliceLayout(0, ROWS))[None, :]
    diagonals, _ = gl.broadcast(
        gl.minimum(index // LENGTH + index % LENGTH, SPAN - 1) * LENGTH + index % LENGTH, product
    )
    for line in gl.static_range(T.lines):
        matrices = gl.convert_layout(gl.reshape(sums[line], (T.channels, SPAN * LENGTH)), ROWS)
        total = gl.sum(gl.reshape(gl.gather(matrices, diagonals, 1), (T.channels, SPAN, LENGTH)), 2)
        k = first_channel + channel_of(gl.arange(0, T.channels, gl.SliceLayout(1, total.type.layout)), T)[:, None]
        tap = gl.arange(0, SPAN, gl.SliceLayout(0, total.type.layout))[None, :]
        gl.store(partial + (line * T.columns + tap) * T.groups + k, total, (k < T.groups) & (tap < T.columns))


@gluon.jit
def _one_tap(x: Tensor, dy: Tensor, tap: Tensor, pieces: Tensor, work: Ints, T: gl.constexpr) -> Tensor:
    """A tap's products over the block's pieces, slowly, from just the pixels that it reads."""
    _, batch, size, out, _ = work
    total = gl.zeros((STRIPS, LENGTH, T.channels), gl.float32, memory_layout(T.channels, T.warps))
    for piece in range(gl.program_id(1), pieces, gl.num_programs(1)):
        place, top, bottom = _piece(piece, work)
        source = line_of(place, batch, size, out, tap % T.columns - T.left, LENGTH, LENGTH, T)
        gradients = line_of(place, batch, out, out, 0, LENGTH, LENGTH, T)
        for line in range(top, bottom):
            read = line + tap // T.columns - T.above
            both = source[1] & gradients[1] & (read >= 0) & (read < size[1])
            total += load(x, source, read, both, T).to(gl.float32) * load(dy, gradients, line, both, T).to(gl.float32)
    return total


@gluon.jit
def _store_sum(target: Tensor, terms: Tensor, first_channel: Tensor, T: gl.constexpr) -> None:
    total = gl.sum(gl.sum(terms, 1), 0)
    k = first_channel + gl.arange(0, T.channels, total.type.layout)
    gl.store(target + k, total, k < T.groups)
