"""How the kernels that sweep down strips cut them into pieces of a few lines, so that their blocks fill the GPU."""

from typing import NamedTuple

from .geometry import Geometry, ceil_div

MAX_HEIGHT = 64  # taller pieces save next to nothing, and leave the GPU partly idle for longer at the end


class Cut(NamedTuple):
    height: int  # of a piece
    splits: int  # blocks that share the pieces of a weight's gradient. Otherwise each piece has its own


def cuts(
    g: Geometry, *, stacks: int, sharers: int, capacity: int, halo: int, start: float, tallest: int = MAX_HEIGHT
) -> list[Cut]:
    """Returns the cuts worth trying, ordered by how many lines a block goes through in sequence.

    There are `stacks` of pieces, and each piece is the work of `sharers` blocks. The GPU holds `capacity` blocks.
    Neighbouring pieces both go through the `halo` lines between them. Starting a piece takes as long as `start` lines.
    """
    lines, ranked = g.out[1], []
    least = ceil_div(lines, tallest)
    for height in dict.fromkeys(ceil_div(lines, least * n) for n in (1, 2, 3, 4, 6, 8, 12, 16, 32)):
        each = ceil_div(lines, height)
        if g.gradient:  # a block takes several pieces, since it leaves partial sums
            turns = ceil_div(stacks * each, max(1, capacity // sharers))
            splits = ceil_div(stacks * each, turns)
        else:
            turns, splits = ceil_div(stacks * each * sharers, capacity), 1
        ranked.append((turns * (height + halo * (each - 1) / each + start), Cut(height, splits)))
    return [cut for _, cut in sorted(ranked, key=lambda pair: pair[0])]
