"""What the weight gradients share: their partial sums, and the launch that adds those up.

In their plans, the builder's `w` is the result's gradient. Its `y` and `bias` are the gradients of weight and bias.
"""

from typing import NamedTuple

from ..config import Layer
from ..kernels.gradient import sum_gradients
from .builder import Builder
from .geometry import ceil_div, round_up
from .launch import Launch, Pointer


class Divisor(NamedTuple):
    multiplier: int  # less 2³¹
    shift: int


def split_size(layer: Layer) -> int:
    """The partial sums of one split: a channels-last weight, then a bias."""
    return round_up(layer.groups * layer.filters * (layer.reduction + 1), 8)


def add_sum(b: Builder, partial: Pointer, splits: int, layer: Layer, taps_first: bool = False) -> None:
    size = split_size(layer)
    # A small weight has many splits, and too few elements to fill the GPU. Rows beyond the splits would idle.
    rows, columns = (32, 32) if size <= 2**17 else (8, 256) if size <= 2**19 and splits > 4 else (4, 512)
    if taps_first and splits > 128 and size <= 2**12:  # the sweeping kernels, on few channels
        rows, columns = 128, 8
    args = {"partial": partial, "dw": b.y, "db": b.bias, "splits": splits, "L": layer, "TAPS_FIRST": taps_first}
    b.add(Launch(sum_gradients, (ceil_div(size, columns), 1), args | {"ROWS": rows, "COLUMNS": columns}, warps=4))


def divisor(n: int) -> Divisor:
    """Returns the multiplier and shift that divide any 31-bit number by `n`."""
    shift = 31 + (n - 1).bit_length()
    return Divisor(ceil_div(2**shift, n) - 2**31, shift)
