"""The launches for the steps that a convolution's own kernel does not run, and for a chain without a convolution."""

from dataclasses import dataclass, replace
from math import gcd, lcm, prod
from typing import Any, NamedTuple

from ....problem import ITEM_BYTES, Shape
from ....steps import Chain
from ....steps.normalization import MeasureAndNormalize, Moments, Normalize
from ...call import UnsupportedError
from ..config import Gpu
from ..kernels.elementwise import elementwise
from ..kernels.statistics import condense, merge
from .builder import Builder, Launches, Pointers
from .geometry import MAX_INDEX, ceil_div, power_of_two
from .launch import Buffer, Launch, Plan, Pointer
from .norms import add_pixel_norm, add_small_norm, held_by_block

_STATISTICS = Pointer(Buffer.STATISTICS, "float32")
_MAX_GROUP = 4096
_MAX_ENTRIES, _SPAN = 768, 32  # beyond which a launch of its own first merges each span of entries
_BYTES_IN_FLIGHT = 64 * 1024  # on each multiprocessor, which keeps the memory busy


class Occupancy(NamedTuple):
    warps: int
    blocks: int  # on each multiprocessor
    pieces: int  # of a tile


_PLAIN = Occupancy(8, 4, 1)
# Adding up the threads' sums at the end takes microseconds if there are many threads.
_MEASURING = Occupancy(2, 4, 4)
_MIN_TILES_MEASURED = 4  # by a block, for the same reason


@dataclass(frozen=True)
class Tile:
    """The tile of the elementwise kernel. A thread has one vector of 16 bytes in each piece."""

    pieces: int
    rows: int  # of a piece
    columns: int
    align: int  # divides the channels
    stages: int
    backwards: bool = True
    pitched: bool = False  # the input is a slice of a wider tensor


class Rows(NamedTuple):
    """A channels-last tensor. If no step is by sample, all its pixels count as one sample."""

    pixels: int  # of a sample
    channels: int
    width: int
    tiles: int
    spans: int
    pitch: int


def plan_elementwise(shape: Shape, dtype: str, chain: Chain, gpu: Gpu) -> Plan:
    launches = Launches(gpu)
    x, y = Pointer(Buffer.X, dtype), Pointer(Buffer.Y, dtype)
    operands = Pointers.of(chain, dtype, shape[:2])
    add_pass(launches, chain, x, y, operands, (shape[0], prod(shape[2:]), shape[1]))
    return launches.plan()


def add_prologue(b: Builder) -> None:
    """Runs the prologue as a pass. The convolution then reads the result, which is dense."""
    g, (pitch, *others) = b.g, b.g.layer.pitches
    shape = (g.batch, prod(g.size), g.layer.groups * g.layer.channels)
    result = b.kept if g.keeps else b.scratch(g.input_bytes, g.dtype)
    add_pass(b, g.prologue, b.x, result, b.prologue_operands, shape, pitch)
    b.x, b.g = result, replace(g, layer=replace(g.layer, pitches=(0, others[0], others[1])))


def add_statistics(b: Builder) -> None:
    """Merges the moments that the main kernel left, or else measures the result in a pass."""
    g, chain = b.g, Chain(statistics=b.g.epilogue.statistics)
    operands = b.epilogue_operands.after(g.epilogue.steps)
    if b.moments is None:
        add_pass(b, chain, b.y, b.y, operands, (g.batch, prod(g.out), g.all_filters), g.layer.pitches[1])
    else:
        samples = g.batch if chain.by_sample else 1
        _add_merge(b, chain, b.moments, operands, (samples, b.moment_entries // samples, g.all_filters))


def add_pass(
    launches: Launches, chain: Chain, x: Pointer, y: Pointer, operands: Pointers, shape: Shape, pitch: int = 0
) -> None:
    """Adds the launches that run a chain as a pass.

    `shape` is the samples, the pixels in each, and the channels. `pitch` is that of `x`.
    """
    if any(step.vectors and not step.by_sample for step in chain) and chain.by_sample:
        raise UnsupportedError("its steps take vectors both for each sample and for the whole batch")
    if chain.spans_channels:
        add_pixel_norm(launches, chain, x, y, operands, shape, pitch)
    elif chain.spans_pixels:
        _add_norm(launches, chain, x, y, operands, shape, pitch)
    else:
        _add_elementwise(launches, chain, x, y, operands, shape, pitch)


def _add_norm(
    launches: Launches, chain: Chain, x: Pointer, y: Pointer, operands: Pointers, shape: Shape, pitch: int
) -> None:
    """Runs a chain that starts with a `MeasureAndNormalize`."""
    (norm, *later), (samples, _, channels) = chain.steps, shape
    assert isinstance(norm, MeasureAndNormalize) and not chain.statistics
    if held := held_by_block(shape, x.dtype, norm.moments):
        add_small_norm(launches, chain, held, x, y, operands, shape, pitch)
        return
    # A dynamic size has grown since the graph was compiled.
    size = 4 * samples * channels
    table = launches.scratch(Moments.table * size, "float32")
    measured = operands.of_first([norm])._replace(parameters=operands.parameters)
    _add_elementwise(launches, Chain(statistics=norm.moments), x, x, measured, shape, pitch, table)
    vectors = tuple(replace(table, offset=table.offset + n * size) for n in range(Normalize.vectors))
    applied = Pointers(operands.tensors, vectors + operands.after([norm]).vectors)
    _add_elementwise(launches, Chain((Normalize(True), *later)), x, y, applied, shape, pitch)


def _add_elementwise(
    launches: Launches,
    chain: Chain,
    x: Pointer,
    y: Pointer,
    operands: Pointers,
    shape: Shape,
    pitch: int,
    table: Pointer = _STATISTICS,
) -> None:
    samples, pixels, channels = shape if chain.by_sample else (1, shape[0] * shape[1], shape[2])
    vector, (warps, blocks, pieces) = 16 // ITEM_BYTES[x.dtype], _MEASURING if chain.statistics else _PLAIN
    columns = 16 * vector if channels % (16 * vector) == 0 else 8 * vector
    stage_bytes = 512 * warps * blocks * pieces * (1 + chain.tensors)
    stages = 1 + max(2, _BYTES_IN_FLIGHT // stage_bytes) if chain.statistics else 3
    tile = Tile(pieces, 32 * warps * vector // columns, columns, gcd(channels, vector), stages, pitched=pitch > 0)
    width = lcm(channels, columns)
    tile_size = pieces * tile.rows * width
    if max(pixels, tile_size, tile_size // channels * pitch, samples * channels) > MAX_INDEX:
        raise UnsupportedError("it counts pixels and channels in 32 bits")

    tiles, column_tiles = ceil_div(pixels * channels, tile_size), samples * width // columns
    most = tiles // _MIN_TILES_MEASURED if chain.statistics else tiles
    spans = max(1, min(most, blocks * launches.gpu.multiprocessors // column_tiles))
    entries = spans * width // channels
    moments = launches.scratch(12 * samples * entries * channels, "float32") if chain.statistics else None
    args: dict[str, Any] = {"x": x, "y": y, "operands": operands.all, "moments": moments, "C": chain, "T": tile}
    args["rebuilt"] = Pointer(Buffer.REBUILT, x.dtype) if chain.rebuilds else None
    args["shape"] = Rows(pixels, channels, width, tiles, spans, pitch)
    registers = min(255, 65536 // (32 * warps * blocks) // 8 * 8)
    launches.add(Launch(elementwise, (column_tiles * spans, 1), args, warps, max_registers=registers))
    if moments:
        _add_merge(launches, chain, moments, operands.after(chain.steps), (samples, entries, channels), table)


def _add_merge(
    launches: Launches, chain: Chain, moments: Pointer, operands: Pointers, shape: Shape, table: Pointer = _STATISTICS
) -> None:
    """Adds the launch that merges moments into a table.

    `operands` are those of the statistics, and `shape` is the samples, the entries of each, and the channels.
    """
    samples, entries, channels = shape
    assert chain.statistics
    if (group := chain.statistics.group) > _MAX_GROUP:
        raise UnsupportedError(f"a group has more than {_MAX_GROUP} channels")
    if entries > _MAX_ENTRIES:
        moments, entries = _add_condense(launches, chain, moments, shape)
    width = group if group > 1 else 4 if entries > 32 else 32
    columns = power_of_two(width)
    rows = 8 if entries <= 32 else (2048 if entries > 1024 else 512) // columns
    rows = max(1, min(rows, 2048 // columns))
    args: dict[str, Any] = {"moments": moments, "table": table, "samples": samples, "entries": entries}
    args |= {"vectors": operands.vectors or None, "parameters": operands.parameters or None, "filters": channels}
    args |= {"C": Chain(statistics=chain.statistics), "ROWS": rows, "COLUMNS": columns}
    blocks, warps = samples * ceil_div(channels, width), max(1, min(8, rows * columns // 64))
    launches.add(Launch(merge, (blocks, 1), args, warps=warps, min_shared_bytes=launches.spreading(blocks)))


def _add_condense(launches: Launches, chain: Chain, moments: Pointer, shape: Shape) -> tuple[Pointer, int]:
    """Adds a launch that merges each span of entries. Returns the new moments, and their entries in each sample."""
    samples, entries, channels = shape
    spans, columns = ceil_div(entries, _SPAN), power_of_two(channels, 32, 128)
    fewer = launches.scratch(12 * samples * spans * channels, "float32")
    args: dict[str, Any] = {"moments": moments, "fewer": fewer, "entries": entries, "span": _SPAN, "filters": channels}
    args |= {"C": Chain(statistics=chain.statistics), "ROWS": 8, "COLUMNS": columns}
    launches.add(Launch(condense, (samples * spans, ceil_div(channels, columns)), args, warps=columns // 16))
    return fewer, spans


def rereads_result(plan: Plan) -> bool:
    """Whether the plan's statistics need a pass of their own."""
    return any(launch.kernel is elementwise and launch.args["C"].statistics for launch in plan.launches)
