"""The launch of the halo kernel: its patches, shared memory, tensor maps and persistent grid."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from ....problem import Shape
from ....steps import PLAIN
from ...access import Border
from ...call import UnsupportedError
from ..config import Gpu
from ..families.halo import Halo
from ..kernels.halo import MAX_PATCHES, MAX_WEIGHTS, halo
from ..kernels.halo_patches import MAX_VALUES
from ..kernels.ring import BARRIER_BYTES
from .builder import Builder, takes_moments_by_tile
from .geometry import Geometry, ceil_div, one_phase, round_up
from .launch import Launch, Pointer, RawTensorMap
from .patches import Patch, choose_patch

WGMMA_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32"}

# A load from memory is hidden if this much else is on its way, or waits to be multiplied.
_BYTES_IN_FLIGHT, _CYCLES_IN_FLIGHT = 64 * 1024, 2000


@dataclass(frozen=True)
class Tile:
    """The kernel's compile-time constants. They hold no size of the layer."""

    pixels: int
    filters: int
    depth: int
    swap: bool
    y_last: bool
    vector: int  # filters in one store
    kind: str
    skips_planes: bool  # whether it skips planes of padding. That takes registers, which other layers need
    prepares: bool = False  # whether it runs a prologue on its patches, or fills in a border
    border: int = 0  # the value of a `Border`
    has_history: bool = False
    phased: bool = False
    two_pitches: bool = False

    @property
    def row_bytes(self) -> int:
        return self.depth * (4 if self.kind == "tf32" else 2)

    @property
    def blocks(self) -> int:
        return 1 if self.swap else self.pixels // 64

    @property
    def columns(self) -> int:
        """The width of one wgmma."""
        return self.pixels if self.swap else self.filters

    @property
    def part_width(self) -> int:
        return min(64, self.columns & -self.columns)

    @property
    def parts(self) -> int:
        return self.columns // self.part_width

    @property
    def weight_bytes(self) -> int:
        return self.filters * self.row_bytes

    @property
    def reserved_bytes(self) -> int:
        """The shared memory left to Triton, which passes arguments to warps and changes layouts through it."""
        return 1024 + 2 * 64 * max(16, self.part_width) * self.row_bytes // self.depth

    @property
    def tap_cycles(self) -> float:
        """The cycles that one tap takes.

        A wgmma is bound by the tensor cores, or by reading its operands at 128 bytes a cycle.
        """
        each = max(self.columns / 2, 16 + self.columns / 4)
        return each * self.blocks * self.row_bytes / 32


class Work(NamedTuple):
    items: int
    filter_tiles: int
    planes: int
    across: int  # tiles in a line
    down: int
    chunks: int  # of channels
    input_planes: int
    history: int


class Source(NamedTuple):
    """The input, for the warps that prepare patches."""

    depth: int
    height: int
    width: int
    channels: int
    pitch: int


class Taps(NamedTuple):
    kernel: Shape
    dilation: Shape
    padding: Shape
    first: int  # the tap of the weight that meets the input's first, which in a transposed layer is the last
    direction: int
    # Of a strided transposed layer, along lines and columns. The fields above are then those of a phase.
    stride: Shape = (1, 1)
    cropped: Shape = (0, 0)  # its padding


class Rows(NamedTuple):
    """A `Patch` as the kernel needs it."""

    height: int
    width: int
    pitch: int
    inverse_pitch: int  # times 2²⁰
    group_rows: int
    block_rows: Shape
    boxes: int
    box_rows: int
    rows: int  # that are loaded


class Memory(NamedTuple):
    patches: int
    patch_bytes: int
    weights: int
    resident: int  # 1 if the weights' ring holds all that a block needs
    cluster: int  # blocks that share their patches


class Result(NamedTuple):
    depth: int
    height: int
    width: int
    filters: int
    pitch: int
    operand_pitch: int


class Schedule(NamedTuple):
    tile: Tile
    patch: Patch
    work: Work
    memory: Memory
    blocks: int


@lru_cache(maxsize=256)
def schedule(g: Geometry, c: Halo, gpu: Gpu) -> Schedule | None:
    """How a config runs a problem, or None if its patches do not fit in shared memory or its filters in clusters."""
    g, phases = one_phase(g), g.layer.phases
    layer = g.layer
    vector = g.vector if layer.y_last and layer.filters % g.vector == 0 else 1
    skips_planes = layer.kernel[0] > 1 and layer.padded[0] and g.border is Border.CONSTANT
    tile = Tile(c.pixels, c.filters, c.depth, c.swap, layer.y_last, vector, WGMMA_TYPES[g.dtype], skips_planes)
    tile = replace(tile, prepares=c.prepares(g), border=g.border.value, has_history=g.history > 0, phased=phases > 1)
    tile = replace(tile, two_pitches=g.has_two_pitches)
    if (patch := choose_patch(g, tile.pixels, tile.blocks)) is None:
        return None
    if tile.prepares and patch.rows * c.depth > MAX_VALUES:
        return None
    filter_tiles, chunks = phases * ceil_div(layer.filters, c.filters), ceil_div(layer.channels, c.depth)
    if filter_tiles % c.cluster:
        return None
    items = patch.count(g) * filter_tiles
    across, down = ceil_div(g.out[2], patch.width), ceil_div(g.out[1], patch.height)
    work = Work(items, filter_tiles, g.out[0], across, down, chunks, g.size[0], g.history)
    blocks = min(items, gpu.multiprocessors // c.cluster * c.cluster)

    room = gpu.shared_bytes - tile.reserved_bytes - BARRIER_BYTES.value
    patch_bytes, steps = round_up(patch.rows * tile.row_bytes, 1024), layer.taps * chunks
    plane_taps = layer.kernel[1] * layer.kernel[2]
    patches = min(MAX_PATCHES.value, (room - steps * tile.weight_bytes) // patch_bytes)
    busy = 1 + tile.prepares  # patches that are being worked on
    hidden = (patches - busy) * max(
        patch_bytes / _BYTES_IN_FLIGHT, plane_taps * tile.tap_cycles / _CYCLES_IN_FLIGHT
    ) >= 1
    most_weights = MAX_WEIGHTS.value - tile.prepares * MAX_PATCHES.value
    idle = blocks % filter_tiles  # so that each block keeps to one tile of filters
    if steps <= most_weights and (hidden or patches == MAX_PATCHES.value) and idle <= blocks // 50:
        return Schedule(tile, patch, work, Memory(patches, patch_bytes, steps, 1, c.cluster), blocks - idle)
    # Both rings should last about as long.
    patches = max(1 + busy, min(MAX_PATCHES.value, round(room / (patch_bytes + plane_taps * tile.weight_bytes))))
    weights = min(most_weights, (room - patches * patch_bytes) // tile.weight_bytes)
    memory = Memory(patches, patch_bytes, weights, 0, c.cluster)
    return Schedule(tile, patch, work, memory, blocks) if weights >= 3 else None


def add_halo(b: Builder, c: Halo) -> None:
    b.pack(c.operands)
    g, layer = b.g, b.g.layer
    if (found := schedule(g, c, b.gpu)) is None:
        raise UnsupportedError("its patches do not fit in shared memory")
    if g.epilogue.spans_channels and c.filters < layer.filters:
        raise UnsupportedError("its tile does not hold all the filters of a pixel")
    tile, patch, work, memory, blocks = found
    box_width, inverse = patch.pitch // patch.boxes, ceil_div(2**20, patch.pitch)
    x_box = (1, 1, patch.lines, box_width, c.depth)
    w_shape, w_box = (layer.filters, layer.taps, layer.channels), (c.filters, 1, c.depth)
    operands = (patch.group_rows, patch.block_rows, patch.boxes, box_width * patch.lines, patch.pitch * patch.lines)

    def planes(base: Pointer, count: int, pitch: int) -> RawTensorMap:
        part = replace(g, size=(count, *g.size[1:]), layer=replace(layer, pitches=(pitch, 0, 0)))
        shape, strides = (g.batch, *part.size, layer.channels), part.x_strides
        return RawTensorMap(base, shape, x_box, (1,) * 5, layer.tf32, strides)

    args: dict[str, Any] = {
        "x_map": planes(b.x, g.size[0] - g.history, layer.x_pitch),
        "w_map": RawTensorMap(b.w, w_shape, w_box, (1,) * 3, layer.tf32),
        "history_map": planes(b.history, g.history, layer.channels) if g.history else None,
        "x": b.x if tile.border else None,
        "vectors": (b.prologue_operands.vectors or None) if c.runs_prologue else None,
        "source": Source(g.size[0], g.size[1], g.size[2], layer.channels, layer.x_pitch) if tile.prepares else None,
        "P": g.prologue if c.runs_prologue else PLAIN,
        "bias": b.bias,
        "moments": b.reserve_moments(patch.count(one_phase(g)) // g.batch * layer.phases)
        if takes_moments_by_tile(g)
        else None,
        "work": work,
        "taps": _taps(g),
        "patch": Rows(patch.height, patch.width, patch.pitch, inverse, *operands),
        "memory": memory,
        "out": Result(g.out[0], g.out[1], g.out[2], layer.filters, layer.y_pitch, layer.operand_pitch),
        "T": tile,
    }
    shared = {"min_shared_bytes": b.gpu.shared_bytes, "reserved_bytes": tile.reserved_bytes}
    b.add(Launch(halo, (blocks, 1), args | b.result | b.prefetching(blocks), warps=4, cluster=c.cluster, **shared))


def _taps(g: Geometry) -> Taps:
    """The kernel's walk through the taps. A transposed layer of stride 1 is a plain one with its taps in reverse."""
    layer = g.layer
    if not layer.transposed:
        return Taps(layer.kernel, layer.dilation, layer.padding, 0, 1)
    phase = one_phase(g).layer
    padding = tuple((k - 1) * d - p for k, d, p in zip(phase.kernel, phase.dilation, phase.padding, strict=True))
    taps = Taps(phase.kernel, phase.dilation, padding, phase.taps - 1, -1)
    return taps._replace(stride=layer.stride[1:], cropped=layer.padding[1:]) if layer.phases > 1 else taps
