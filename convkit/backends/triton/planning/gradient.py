"""The launches of a weight's gradient."""

from dataclasses import replace
from math import gcd, prod
from typing import Any

from ..config import Config
from ..kernels.gradient import gradient, sum_gradients
from .builder import Builder
from .geometry import Geometry, ceil_div, round_up
from .launch import Launch


def add_gradient(b: Builder, c: Config) -> None:
    """The builder's weight is the result's gradient here, and its result and bias are what is asked for."""
    unmerged, split, align = b.g.layer, c.splits > 1, plane_alignment(b.g)
    b.pack(c)
    g = b.g
    size = round_up(g.all_filters * (unmerged.reduction + 1), 8)
    partial = b.partial_sums(c.splits * size if split else 0)
    args: dict[str, Any] = {"x": b.x, "dy": b.w, "dw": partial if split else b.y}
    args |= {"db": partial if split and b.bias else b.bias, "batch": g.batch, "size": g.size, "out": g.out}
    args |= {"divisors": tuple(map(_divisor, (prod(g.out) // align, g.out[2], g.out[1])))}
    args |= {"L": g.layer, "T": replace(c, splits=1), "ALIGN": align, "SPLIT": split}
    tiles = count_tiles(replace(g, layer=unmerged), c)
    # Blocks that start while the kernel before still runs would crowd onto the multiprocessors that it left free.
    share = b.gpu.shared_bytes // (ceil_div(tiles * c.splits, b.gpu.multiprocessors) + 1) + 1024
    b.add(Launch(gradient, (tiles, c.splits), args, c.warps, c.stages, min_shared_bytes=share))
    if split:
        rows = 4 if size > 2**17 else 32  # a small weight has many splits, and too few elements to fill the GPU
        columns = 2048 // rows if rows == 4 else 32
        args = {"partial": partial, "dw": b.y, "db": b.bias, "splits": c.splits, "L": unmerged}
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
