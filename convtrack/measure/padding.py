"""Random padding of the heap, which moves whatever is allocated next by malloc or in Python's pools for small objects.

Without it every process of one build would lay its heap out alike, and any edit moves that layout. An unlucky alignment
would then cost all of one side's processes 5% to 15%, and pass for a change in the code.
"""

from __future__ import annotations

import random

_LARGE_BLOCKS, _LARGEST_BYTES = 16, 2**17
_SMALL_SIZES, _POOL_BYTES = range(16, 513, 16), 2**14  # CPython keeps objects of each of these sizes in such pools


def _draw() -> list[tuple[int, int]]:
    """The size of each kind of block, and how many there are."""
    draw = random.Random().randrange
    large = [(draw(_LARGEST_BYTES), 1) for _ in range(_LARGE_BLOCKS)]
    return large + [(size - 1, draw(_POOL_BYTES // size)) for size in _SMALL_SIZES]


def allocate() -> list[bytearray]:
    """Pads this process's heap, for as long as the result is kept."""
    return [bytearray(size) for size, count in _draw() for _ in range(count)]


def script() -> str:
    """A line of Python that pads the heap of another interpreter, and imports nothing."""
    return f"_padding = [bytearray(size) for size, count in {_draw()} for _ in range(count)]\n"
