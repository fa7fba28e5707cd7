"""The launches that give an epilogue its statistics."""

from math import prod
from typing import Any

from ..kernels.statistics import measure, merge
from .builder import Builder
from .geometry import ceil_div, power_of_two
from .launch import Buffer, Launch, Pointer


def add_statistics(b: Builder) -> None:
    """Merge the moments that the main kernel left, or else those of a pass over the result."""
    g, filters = b.g, b.g.all_filters
    if b.moments is None:
        plane, last = prod(g.out), g.layer.y_last
        columns = power_of_two(filters, most=64 if last else 16)
        rows = 8192 // columns
        tiles = ceil_div(plane, rows)
        args: dict[str, Any] = {"y": b.y, "moments": b.reserve_moments(tiles), "plane": plane, "LAST": last}
        args |= {"FILTERS": filters, "ROWS": rows, "COLUMNS": columns}
        b.add(Launch(measure, (g.batch * tiles * ceil_div(filters, columns), 1), args, warps=8))
    rows, columns = (256, 8) if b.moment_tiles > 32 else (4, 128)
    args = {"moments": b.moments, "statistics": Pointer(Buffer.STATISTICS, "float32"), "batch": g.batch}
    args |= {"tiles": b.moment_tiles, "FILTERS": filters, "ROWS": rows, "COLUMNS": columns}
    blocks = g.batch * ceil_div(filters, columns)
    b.add(Launch(merge, (blocks, 1), args, warps=rows * columns // 256, min_shared_bytes=b.spreading(blocks)))
