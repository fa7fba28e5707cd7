"""Cut the result's pixels into the boxes that TMA loads."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from math import prod

from ....problem import Shape
from .geometry import Geometry, ceil_div

MAX_SIDE = 256  # of a box, in input elements
MAX_STRIDE = 8


@cache
def _boxes(pixels: int) -> list[Shape]:
    """Every way to make `pixels` of four powers of two, widest first."""
    sides = [1 << n for n in reversed(range(pixels.bit_length()))]
    return [(pixels // (d * h * w), d, h, w) for w, h, d in product(sides, repeat=3) if d * h * w <= pixels]


def count_boxes(g: Geometry, box: Shape) -> int:
    return prod(map(ceil_div, (g.batch, *g.phase_out), box)) * g.layer.phases


def _readers(g: Geometry, axis: int) -> Iterator[range]:
    """For each tap along an axis, the outputs of its phase that read the input, and not its padding."""
    layer, size, out, stride = g.layer, g.size[axis], g.out[axis], g.layer.stride[axis]
    for tap in range(layer.kernel[axis]):
        offset = tap * layer.dilation[axis] - layer.padding[axis]
        if layer.transposed:
            start, end = offset // stride, min(offset // stride + size, ceil_div(out - offset % stride, stride))
        else:
            start, end = ceil_div(-offset, stride), min(out, ceil_div(size - offset, stride))
        yield range(max(0, start), end)


@lru_cache(maxsize=256)
def live_along(g: Geometry, axis: int, side: int) -> float:
    """How many taps along an axis an average box of that `side` goes through.

    Along the depth and dilated axes, the kernels skip the taps for which the box is all padding.
    """
    layer = g.layer
    if axis and layer.dilation[axis] == 1:
        return layer.kernel[axis] / layer.output_stride[axis]
    touched = sum(ceil_div(outputs.stop, side) - outputs.start // side for outputs in _readers(g, axis) if outputs)
    return touched / ceil_div(g.phase_out[axis], side) / layer.output_stride[axis]


def live_taps(g: Geometry, box: Shape) -> float:
    """How many taps an average box goes through."""
    return max(1, prod(live_along(g, axis, side) for axis, side in enumerate(box[1:])))


@lru_cache(maxsize=256)
def choose_box(g: Geometry, pixels: int) -> Shape:
    """The samples, depth, height and width of the box that covers the result in the fewest steps."""

    def cost(box: Shape) -> float:
        # A contiguous result is stored along the width, and short runs waste most of each sector.
        short_runs = not g.layer.y_last and box[3] < min(16, g.phase_out[2])
        return (
            count_boxes(g, box)
            * (live_taps(g, box) if g.layer.kernel[0] > 1 or max(g.layer.dilation) > 1 else 1)
            * (1 + 1 / box[3] if short_runs else 1)
        )

    stride = (1, *g.layer.input_stride)
    return min((box for box in _boxes(pixels) if max(map(int.__mul__, box, stride)) <= MAX_SIDE), key=cost)
