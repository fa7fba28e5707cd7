"""The halo kernel's warpgroup that prepares each patch, between its load and its first wgmma.

It fills in padding that is not zeros, and runs the prologue, both in place. A thread keeps to one vector of eight
channels, in every so many rows.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx
from .common import Ints, Tensor
from .epilogue import load_operands, run_steps

_ROWS = gl.constexpr(2)  # that a thread works on at once
MAX_VALUES = 30 * 2048  # of a patch, since a thread has a bit for each round


@gluon.jit
def fetch_vectors(vectors: Ints, first: Tensor, channels: Tensor, P: gl.constexpr) -> None:
    """Brings the vectors of all chunks into the L1 cache, so that no patch has to wait for them."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    for start in range(0, channels, 1024):
        c = start + 8 * gl.arange(0, 128, LAYOUT)
        loaded = load_operands(vectors, 0, P.vectors, first + c, c < channels)
        for n in gl.static_range(P.vectors):
            ptx.consume(loaded[n])


@gluon.jit
def load_vectors(vectors: Ints, first: Tensor, c: Tensor, channels: Tensor, T: gl.constexpr, P: gl.constexpr) -> Ints:
    """Loads the vectors of the chunk that starts at channel `c`. Past the last channel, the weight is zero."""
    own = c // T.depth * T.depth + gl.arange(0, T.depth, gl.SliceLayout(0, _layout(T.depth)))[None, :]
    return load_operands(vectors, 0, P.vectors, first // 8 * 8 + own, own < channels // 8 * 8)


@gluon.jit
def fill_border(target: Tensor, x: Tensor, corner: Ints, patch: Ints, source: Ints, T: gl.constexpr) -> None:
    """Copies the pixels that the padding repeats from global memory, over TMA's zeros.

    `corner` is the patch's first channel, column, line, plane and sample. The plane lies in the input.
    """
    c, _, _, d, sample = corner
    if _meets_padding(corner, patch, source):
        AT_ONCE: gl.constexpr = 1024 // T.depth
        LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [256 // T.depth, T.depth // 8], [4, 1], [1, 0])
        column = 8 * gl.arange(0, T.depth // 8, gl.SliceLayout(0, LAYOUT))[None, :]
        for first in range(0, patch.rows, AT_ONCE):
            row = first + gl.arange(0, AT_ONCE, gl.SliceLayout(1, LAYOUT))[:, None]
            down, along, inside = _locate(row, corner, patch, source)
            line = (sample * source.depth + d) * source.height + repeated(down, source.height, T)
            pixel = line * source.width + repeated(along, source.width, T)
            wanted = ~inside & (row < patch.rows) & (c + column < source.channels)
            address = target + ptx.swizzled(row * T.row_bytes + 2 * column, T.row_bytes)
            ptx.copy_vectors(address, x + (pixel.to(gl.int64) * source.pitch + (c + column)), wanted)
        ptx.wait_for_copies()


@gluon.jit
def real_rows(corner: Ints, patch: Ints, source: Ints, T: gl.constexpr) -> Tensor:
    """Returns for each of a thread's rows a bit for each round of `run_prologue`, which is clear for zero padding."""
    AT_ONCE: gl.constexpr = _ROWS * 1024 // T.depth
    row = gl.arange(0, AT_ONCE, gl.SliceLayout(1, _layout(T.depth)))[:, None]
    bits = (1 << gl.maximum(patch.rows - row + AT_ONCE - 1, 0) // AT_ONCE) - 1
    if T.border == 0:  # noqa: SIM102 (the outer test is made at compile time)
        if _meets_padding(corner, patch, source):
            for number in range(gl.cdiv(patch.rows, AT_ONCE)):
                is_padding = ~_locate(number * AT_ONCE + row, corner, patch, source)[2]
                bits = bits & ~(is_padding.to(gl.int32) << number)
    return bits


@gluon.jit
def run_prologue(target: Tensor, vectors: Ints, rows: Tensor, real: Tensor, T: gl.constexpr, P: gl.constexpr) -> None:
    """Runs the prologue on the patch's `real` rows. Each round's values load while the round before is computed."""
    AT_ONCE: gl.constexpr = _ROWS * 1024 // T.depth
    LAYOUT: gl.constexpr = _layout(T.depth)
    row = gl.arange(0, AT_ONCE, gl.SliceLayout(1, LAYOUT))[:, None]
    column = gl.arange(0, T.depth, gl.SliceLayout(0, LAYOUT))[None, :]
    address = target + ptx.swizzled(row * T.row_bytes + column // 8 * 16, T.row_bytes)
    words = ptx.load_vectors(address)
    for _ in range(0, rows, AT_ONCE):
        values = ptx.widen_vectors(words, T.kind)
        words = ptx.load_vectors(address + AT_ONCE * T.row_bytes)
        ptx.store_vectors(address, run_steps(values, (rows,), vectors, P), real & 1, T.kind)
        address, real = address + AT_ONCE * T.row_bytes, real >> 1


@gluon.jit
def repeated(index: Tensor, size: Tensor, T: gl.constexpr) -> Tensor:
    """The pixel that a place in the padding repeats. A place beyond the padding gets any one. See `Border`."""
    if T.border == 1:
        index = size - 1 - gl.abs(size - 1 - gl.abs(index))
    if T.border == 3:
        index += gl.where(index < 0, size, gl.where(index >= size, -size, 0))
    return gl.minimum(gl.maximum(index, 0), size - 1)


@gluon.jit
def _meets_padding(corner: Ints, patch: Ints, source: Ints) -> Tensor:
    w, h, lines = corner[1], corner[2], patch.rows * patch.inverse_pitch >> 20
    return (w < 0) | (h < 0) | (w + patch.pitch > source.width) | (h + lines > source.height)


@gluon.jit
def _locate(row: Tensor, corner: Ints, patch: Ints, source: Ints) -> Ints:
    """The line and column of the input that a row of the patch holds, and whether the input has those."""
    line = row * patch.inverse_pitch >> 20
    down, along = corner[2] + line, corner[1] + row - line * patch.pitch
    return down, along, (down >= 0) & (down < source.height) & (along >= 0) & (along < source.width)


@gluon.constexpr_function
def _layout(depth: int) -> gl.BlockedLayout:
    return gl.BlockedLayout([1, 8], [256 // depth, depth // 8], [4, 1], [1, 0])
