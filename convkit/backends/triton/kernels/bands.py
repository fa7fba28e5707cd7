"""What the banded kernels share. `T` is a `Bands`.

A block has 16 strips of 8 outputs, and a few channels to each warp. A line of its strips is [strips, columns, channels]
in memory, and [channels, strips, columns] on tensor cores, where each channel is a product of its own.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .common import Ints, Tensor, prefetch_to_cache

STRIPS, LENGTH, SPAN = gl.constexpr(16), gl.constexpr(8), gl.constexpr(16)  # SPAN columns are read for LENGTH outputs
LOOKAHEAD = gl.constexpr(3)  # lines by which the L2 cache is filled ahead


@gluon.constexpr_function
def product_layout(warps: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([2, 0], [warps, 1, 1], [1, 16, 8])


@gluon.constexpr_function
def operand_layout(operand: int, warps: int) -> gl.DotOperandLayout:
    return gl.DotOperandLayout(operand, product_layout(warps), 2)


@gluon.constexpr_function
def memory_layout(channels: int, warps: int) -> gl.BlockedLayout:
    lanes = channels // 8
    across = min(8, 32 // lanes)
    return gl.BlockedLayout([1, 1, 8], [32 // lanes // across, across, lanes], [warps, 1, 1], [2, 1, 0])


@gluon.jit
def axes(FIRST: gl.constexpr, SECOND: gl.constexpr, THIRD: gl.constexpr, LAYOUT: gl.constexpr) -> Ints:
    """The indices along each axis of a tensor of this shape."""
    first = gl.arange(0, FIRST, gl.SliceLayout(1, gl.SliceLayout(2, LAYOUT)))
    second = gl.arange(0, SECOND, gl.SliceLayout(0, gl.SliceLayout(2, LAYOUT)))
    third = gl.arange(0, THIRD, gl.SliceLayout(0, gl.SliceLayout(1, LAYOUT)))
    return first[:, None][:, :, None], second[None, :][:, :, None], third[None, :][:, None, :]


@gluon.jit
def line_of(
    place: Ints,
    batch: Tensor,
    size: Ints,
    out: Ints,
    first: Tensor,
    COUNT: gl.constexpr,
    WIDTH: gl.constexpr,
    T: gl.constexpr,
) -> Ints:
    """Locates COUNT columns of each strip from its `first` on, in a tile of WIDTH, in a tensor of this `size`.

    `place` is the block's first strip and first channel. A *tile* is returned: its offsets, their mask, the pixel
    that they count from at line 0, the pixels in a line, and the first channel.
    """
    strip, column, channel = axes(STRIPS, WIDTH, T.channels, memory_layout(T.channels, T.warps))
    across = gl.cdiv(out[2], LENGTH)
    sample, k = (place[0] + strip) // across, place[1] + channel
    wanted = (column < COUNT) & (sample < batch)
    column = (place[0] + strip - sample * across) * LENGTH + first + column
    first_sample, plane = place[0] // across, size[1] * size[2]
    offset = ((sample - first_sample) * plane + column) * T.groups + k
    mask = wanted & (column >= 0) & (column < size[2]) & (k < T.groups)
    return offset, mask, first_sample * plane, size[2], place[1]


@gluon.jit
def start_of(tile: Ints, line: Tensor, T: gl.constexpr) -> Tensor:
    """Returns the base that a tile's offsets count from at this line. Short offsets save registers."""
    return (tile[2] + line * tile[3]).to(gl.int64) * T.groups


@gluon.jit
def load(tensor: Tensor, tile: Ints, line: Tensor, wanted: Tensor, T: gl.constexpr) -> Tensor:
    return gl.load(tensor + start_of(tile, line, T) + tile[0], tile[1] & wanted, 0.0)


@gluon.jit
def prefetch(tensor: Tensor, tile: Ints, line: Tensor, wanted: Tensor, T: gl.constexpr) -> None:
    """Prefetches a line of a tile that is LENGTH wide into the L2 cache.

    An early load would tie up registers until it is used. A prefetch brings 128 bytes, so one block does it for 64
    channels.
    """
    address = (tensor + start_of(tile, line, T) + gl.min(tile[0], 2)).to(gl.int64)
    wanted = (gl.max(tile[1].to(gl.int32), 2) > 0) & (wanted & (tile[4] % 64 == 0))
    prefetch_to_cache(address, wanted)


@gluon.jit
def channel_of(index: Tensor, T: gl.constexpr) -> Tensor:
    """The channel of a product. Warps take the products in turn, and should get channels that are neighbours."""
    return index % T.warps * T.vector + index // T.warps


@gluon.jit
def by_channel(line: Tensor, T: gl.constexpr) -> Tensor:
    """From [strips, columns, channels] to [products, strips, columns]."""
    WIDTH: gl.constexpr = line.shape[1]
    line = gl.permute(gl.reshape(line, (STRIPS, WIDTH, T.warps, T.vector)), (3, 2, 0, 1))
    return gl.reshape(line, (T.channels, STRIPS, WIDTH))


@gluon.jit
def to_words(halves: Tensor) -> Tensor:
    """Packs each pair of halves into a word and a zero.

    LLVM would carry them through a loop singly, and repack them.
    """
    return gl.inline_asm_elementwise("mov.b32 $0, $2; mov.b32 $1, 0;", "=r,=r,r", (halves,), gl.int32, True, 2)


@gluon.jit
def to_halves(words: Tensor, tensor: Tensor) -> Tensor:
    """The inverse of `to_words`, for halves of this tensor."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r", (words,), tensor.dtype.element_ty, True, 2)


@gluon.jit
def has_nan(checksum: Tensor) -> Tensor:
    return gl.max(gl.max(gl.max((checksum != checksum).to(gl.int32), 2), 1), 0) > 0
