"""Cut the result's planes into the tiles of the halo kernel, each with the patch of the input that it reads.

In shared memory a patch has one row for each pixel, line after line. A wgmma operand is a *block* of groups of eight
consecutive rows, at any constant distance. That allows three arrangements:

- **columns**: the groups lie a line apart, so a block is eight pixels wide. This has the smallest halo.
- **segments**: a block lies within one line. A contiguous result is stored fastest so.
- **wrapped**: the groups follow each other through the halo between lines, whose results are dropped. Such a tile
  has any width, and so fits images such as 14×14, 17×17 and 28×28.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from .boxes import MAX_SIDE
from .geometry import Geometry, ceil_div, round_up

_MAX_ROWS = 1024  # that the kernel can divide by the pitch with one multiplication


@dataclass(frozen=True)
class Patch:
    height: int  # of the tile
    width: int
    lines: int  # of the patch
    pitch: int  # rows in a line
    group_rows: int  # from one group of a block to the next
    block_rows: tuple[int, ...]  # where each block starts
    rows: int  # that the operands of all taps span
    boxes: int = 1  # TMA loads that make a line; more than one only if there is one line

    def count(self, g: Geometry) -> int:
        return g.batch * g.out[0] * ceil_div(g.out[1], self.height) * ceil_div(g.out[2], self.width)

    def broken_runs(self, g: Geometry) -> float:
        """For each pixel, how many runs of a contiguous result end. Each such end may write part of a sector."""
        return 0 if g.layer.y_last or self.width >= g.out[2] else 1 / self.width


@lru_cache(maxsize=256)
def choose_patch(g: Geometry, pixels: int, blocks: int) -> Patch | None:
    """The patch that covers the result at the least cost, or None if the halo is too large."""
    layer = g.layer
    halo = [(layer.kernel[axis] - 1) * layer.dilation[axis] for axis in (1, 2)]
    patches = [*_unwrapped(pixels, blocks, *halo), *_wrapped(g, pixels, blocks, *halo)]

    def cost(p: Patch) -> float:
        multiplying = pixels * layer.kernel[1] * layer.kernel[2]
        return p.count(g) * (multiplying + p.rows + pixels * p.broken_runs(g) * 8000 / layer.channels / layer.kernel[0])

    fitting = (p for p in patches if max(p.lines, p.pitch // p.boxes) <= MAX_SIDE and p.rows <= _MAX_ROWS)
    return min(fitting, key=cost, default=None)


def _unwrapped(pixels: int, blocks: int, more_lines: int, more_columns: int) -> Iterator[Patch]:
    """Columns and segments, with the blocks side by side or one below the other."""
    size = pixels // blocks
    for across in (n for n in range(1, blocks + 1) if blocks % n == 0):
        for block_height, block_width in [(size // 8, 8), (1, size)]:
            height, width = blocks // across * block_height, across * block_width
            lines, pitch, boxes = height + more_lines, width + more_columns, 1
            if lines == 1 and pitch > MAX_SIDE:
                boxes = ceil_div(pitch, MAX_SIDE)
                pitch = round_up(pitch, 8 * boxes)
            starts = tuple(n // across * block_height * pitch + n % across * block_width for n in range(blocks))
            yield Patch(height, width, lines, pitch, pitch if block_height > 1 else 8, starts, lines * pitch, boxes)


def _wrapped(g: Geometry, pixels: int, blocks: int, more_lines: int, more_columns: int) -> Iterator[Patch]:
    starts = tuple(range(0, pixels, pixels // blocks))
    for height in range(1, min(g.out[1], 32) + 1):
        widest = (pixels + more_columns) // height - more_columns
        if widest > 0:
            width = ceil_div(g.out[2], ceil_div(g.out[2], widest))
            pitch = width + more_columns
            rows = more_lines * pitch + more_columns + pixels
            yield Patch(height, width, height + more_lines, pitch, 8, starts, rows)
