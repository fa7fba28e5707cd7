"""The launches that give an epilogue its statistics."""

from math import prod
from typing import Any

from ..kernels.statistics import measure, merge
from .builder import Builder
from .geometry import ceil_div, power_of_two
from .launch import Buffer, Launch, Plan, Pointer

_STATISTICS = Pointer(Buffer.STATISTICS, "float32")
_TILE = 2048  # the elements that a block of `measure` loads in one step
_MIN_STEPS, _MAX_STEPS = 8, 128


def add_statistics(b: Builder) -> None:
    """Merge the moments that the main kernel left, or else those of a pass over the result."""
    if b.moments is None:
        _add_measure(b)
    if b.moments is not None:
        _add_merge(b)


def _add_measure(b: Builder) -> None:
    """A block takes a whole sample if that is short, and otherwise a span, such that the blocks fill the GPU."""
    g, filters = b.g, b.g.all_filters
    plane, last = prod(g.out), g.layer.y_last
    columns = power_of_two(filters, most=64 if last else 16)
    rows, blocks = _TILE // columns, g.batch * ceil_div(filters, columns)
    filling = ceil_div(plane, rows * max(1, 4 * b.gpu.multiprocessors // blocks))
    span = rows * min(max(filling, _MIN_STEPS), _MAX_STEPS)
    spans = ceil_div(plane, span)
    args: dict[str, Any] = {"y": b.y, "target": _STATISTICS if spans == 1 else b.reserve_moments(spans)}
    args |= {"batch": g.batch, "plane": plane, "span": span, "FILTERS": filters, "LAST": last, "WHOLE": spans == 1}
    b.add(Launch(measure, (blocks * spans, 1), args | {"ROWS": rows, "COLUMNS": columns}, warps=4))


def _add_merge(b: Builder) -> None:
    g, filters = b.g, b.g.all_filters
    rows, columns = (256, 8) if b.moment_tiles > 32 else (4, 128)
    args = {"moments": b.moments, "statistics": _STATISTICS, "batch": g.batch}
    args |= {"tiles": b.moment_tiles, "FILTERS": filters, "ROWS": rows, "COLUMNS": columns}
    blocks = g.batch * ceil_div(filters, columns)
    b.add(Launch(merge, (blocks, 1), args, warps=rows * columns // 256, min_shared_bytes=b.spreading(blocks)))


def rereads_result(plan: Plan) -> bool:
    """Whether the plan's statistics need a pass of their own."""
    return any(launch.kernel is measure for launch in plan.launches)
