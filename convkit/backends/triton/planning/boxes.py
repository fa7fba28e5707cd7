"""Cut the result's pixels into the boxes that TMA loads."""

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


def live_taps(g: Geometry, box: Shape) -> float:
    """About how many taps of an average box touch the input. The kernel skips the others along dilated axes."""
    layer, taps = g.layer, 1 / g.layer.phases
    for out, side, kernel, stride, padding, dilation in zip(
        g.phase_out, box[1:], layer.kernel, layer.input_stride, layer.padding, layer.dilation, strict=True
    ):
        boxes = ceil_div(out, side)
        missed = (abs(tap * dilation - padding) // stride // side for tap in range(kernel))
        taps *= sum(max(0, 1 - n / boxes) for n in missed) if dilation > 1 and padding else kernel
    return max(1, taps)


@lru_cache(maxsize=256)
def choose_box(g: Geometry, pixels: int) -> Shape:
    """The samples, depth, height and width of the box that covers the result in the fewest steps."""

    def cost(box: Shape) -> float:
        # A contiguous result is stored along the width, and short runs waste most of each sector.
        short_runs = not g.layer.y_last and box[3] < min(16, g.phase_out[2])
        return (
            count_boxes(g, box)
            * (live_taps(g, box) if max(g.layer.dilation) > 1 else 1)
            * (1 + 1 / box[3] if short_runs else 1)
        )

    stride = (1, *g.layer.input_stride)
    return min((box for box in _boxes(pixels) if max(map(int.__mul__, box, stride)) <= MAX_SIDE), key=cost)
