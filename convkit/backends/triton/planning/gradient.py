"""The launches of a weight's gradient."""

from dataclasses import replace
from math import gcd, prod
from typing import Any

from ..config import Config, Layer
from ..kernels.gradient import gradient, sum_gradients
from .builder import Builder
from .geometry import Geometry, ceil_div, round_up
from .launch import Launch, Pointer


def add_gradient(b: Builder, c: Config) -> None:
    """Adds the launches of the portable weight gradient.

    The builder's weight is the result's gradient here, and its result and bias are what is asked for.
    """
    unmerged, split, align = b.g.layer, c.splits > 1, plane_alignment(b.g)
    b.pack(c)
    g = b.g
    partial = b.partial_sums(c.splits * split_size(unmerged) if split else 0)
    args: dict[str, Any] = {"x": b.x, "dy": b.w, "dw": partial if split else b.y}
    args |= {"db": partial if split and b.bias else b.bias, "batch": g.batch, "size": g.size, "out": g.out}
    args |= {"divisors": tuple(map(_divisor, (prod(g.out) // align, g.out[2], g.out[1])))}
    args |= {"L": g.layer, "T": replace(c, splits=1), "ALIGN": align, "SPLIT": split}
    tiles = count_tiles(replace(g, layer=unmerged), c)
    share = b.spreading(tiles * c.splits)
    b.add(Launch(gradient, (tiles, c.splits), args, c.warps, c.stages, min_shared_bytes=share))
    if split:
        add_sum(b, partial, c.splits, unmerged)


def split_size(layer: Layer) -> int:
    """The partial sums of one split: a channels-last weight, then a bias."""
    return round_up(layer.groups * layer.filters * (layer.reduction + 1), 8)


def add_sum(b: Builder, partial: Pointer, splits: int, layer: Layer) -> None:
    size = split_size(layer)
    # A small weight has many splits, and too few elements to fill the GPU. Rows beyond the splits would idle.
    rows, columns = (32, 32) if size <= 2**17 else (8, 256) if size <= 2**19 and splits > 4 else (4, 512)
    args = {"partial": partial, "dw": b.y, "db": b.bias, "splits": splits, "L": layer}
    b.add(Launch(sum_gradients, (ceil_div(size, columns), 1), args | {"ROWS": rows, "COLUMNS": columns}, warps=4))


def count_tiles(g: Geometry, c: Config) -> int:
    layer = g.layer
    rows = layer.groups // c.merge * ceil_div(layer.filters * c.merge, c.filters)
    return rows * (ceil_div(layer.reduction * c.merge, c.depth) + g.bias)


def plane_alignment(g: Geometry) -> int:
    """How many pixels of a contiguous tensor can be loaded at once."""
    run = gcd(prod(g.out), g.vector)
    return run if run >= 4 and not (g.layer.y_last and g.layer.x_last) else 1


def _divisor(n: int) -> tuple[int, int]:
    """A multiplier, less 2³¹, and a shift that divide any 31-bit number by `n`."""
    shift = 31 + (n - 1).bit_length()
    return ceil_div(2**shift, n) - 2**31, shift
