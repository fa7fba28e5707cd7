"""The launches of the norms whose blocks hold all that they measure in registers."""

from dataclasses import dataclass
from math import gcd, prod
from typing import Any

from ....problem import ITEM_BYTES, Shape
from ....steps import Chain
from ....steps.normalization import Moments
from ...call import UnsupportedError
from ..kernels.pixel_norm import pixel_norm
from ..kernels.small_norm import small_norm
from .builder import Launches, Pointers
from .geometry import MAX_INDEX, ceil_div, power_of_two, round_up
from .launch import Launch, Pointer

_MAX_HELD = 8192  # values, in a block's registers
# The blocks of a small norm read narrow pieces of rows. On an H200, three launches are as fast beyond these limits.
_MAX_SMALL_BYTES, _MAX_SMALL_PIECES = 4 * 2**20, 2**17
_MAX_PANELS = 6


@dataclass(frozen=True)
class Held:
    """What a block of `small_norm` or `pixel_norm` holds in registers: `width` channels, in panels of `columns`."""

    rows: int
    columns: int
    width: int
    align: int  # divides the width, the channels and the pitch


def held_by_block(shape: Shape, dtype: str, moments: Moments) -> Held | None:
    """Returns what a block of a small norm holds, or None if the norm is not small.

    A block holds one group, or several channels that are each a group. `shape` is the samples, the pixels in each, and
    the channels.
    """
    _, pixels, channels = shape
    vector = 16 // ITEM_BYTES[dtype]
    width = moments.group if moments.group > 1 else vector
    columns = power_of_two(width)
    rows = power_of_two(pixels, least=max(1, 1024 // columns))
    is_small = prod(shape) <= min(_MAX_SMALL_BYTES // ITEM_BYTES[dtype], _MAX_SMALL_PIECES * width)
    if not (moments.per_sample and is_small and rows * columns <= _MAX_HELD):
        return None
    return Held(rows, columns, width, gcd(width, channels, vector))


def add_small_norm(
    launches: Launches, chain: Chain, held: Held, x: Pointer, y: Pointer, operands: Pointers, shape: Shape, pitch: int
) -> None:
    samples, pixels, channels = shape
    args: dict[str, Any] = {"x": x, "y": y, "operands": operands.all, "parameters": operands.parameters or None}
    args |= {"pixels": pixels, "channels": channels, "pitch": pitch or channels, "C": chain, "T": held}
    blocks, warps = samples * ceil_div(channels, held.width), max(4, held.rows * held.columns // 1024)
    launches.add(Launch(small_norm, (blocks, 1), args, warps, min_shared_bytes=launches.spreading(blocks)))


def add_pixel_norm(
    launches: Launches, chain: Chain, x: Pointer, y: Pointer, operands: Pointers, shape: Shape, pitch: int
) -> None:
    pixels, channels = shape[0] * shape[1], shape[2]
    if chain.by_sample or chain.statistics or channels > _MAX_HELD or pixels > MAX_INDEX:
        raise UnsupportedError("a norm over a pixel's channels takes no steps by sample, and no statistics")
    columns = max(min(channels & -channels, 256), power_of_two(ceil_div(channels, _MAX_PANELS), least=32))
    width, align = round_up(channels, columns), gcd(channels, 16 // ITEM_BYTES[x.dtype])
    held = Held(_MAX_HELD // power_of_two(width), columns, width, align)
    args: dict[str, Any] = {"x": x, "y": y, "operands": operands.all, "C": chain, "T": held}
    args |= {"pixels": pixels, "channels": channels, "pitch": pitch or channels}
    launches.add(Launch(pixel_norm, (ceil_div(pixels, held.rows), 1), args, warps=4))
