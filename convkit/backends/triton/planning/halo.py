"""The launch of the halo kernel: its patches, shared memory, tensor maps and persistent grid."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ....problem import Shape
from ...call import UnsupportedError
from ..config import Gpu
from ..families.halo import Halo
from ..kernels.halo import MAX_PATCHES, MAX_WEIGHTS, halo
from ..kernels.ring import BARRIER_BYTES
from .builder import Builder, takes_moments_by_tile
from .geometry import Geometry, ceil_div, round_up
from .launch import Launch, RawTensorMap
from .patches import Patch, choose_patch

WGMMA_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32"}

# A load from memory is hidden if this much else is on its way, or waits to be multiplied.
_BYTES_IN_FLIGHT, _CYCLES_IN_FLIGHT = 64 * 1024, 2000


@dataclass(frozen=True)
class Tile:
    """All that the kernel is compiled for. No size of the layer is among it."""

    pixels: int
    filters: int
    depth: int
    swap: bool
    y_last: bool
    vector: int  # filters in one store
    kind: str
    skips_planes: bool  # of padding. That takes registers, which other layers should keep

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


class Taps(NamedTuple):
    kernel: Shape
    dilation: Shape
    padding: Shape
    first: int  # the tap of the weight that meets the input's first, which in a transposed layer is the last
    direction: int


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


class Schedule(NamedTuple):
    tile: Tile
    patch: Patch
    work: Work
    memory: Memory
    blocks: int


@lru_cache(maxsize=256)
def schedule(g: Geometry, c: Halo, gpu: Gpu) -> Schedule | None:
    """How a config runs a problem, or None if its patches do not fit in shared memory or its filters in clusters."""
    layer = g.layer
    vector = g.vector if layer.y_last and layer.filters % g.vector == 0 else 1
    skips_planes = layer.kernel[0] > 1 and layer.padded[0]
    tile = Tile(c.pixels, c.filters, c.depth, c.swap, layer.y_last, vector, WGMMA_TYPES[g.dtype], skips_planes)
    if (patch := choose_patch(g, tile.pixels, tile.blocks)) is None:
        return None
    filter_tiles, chunks = ceil_div(layer.filters, c.filters), ceil_div(layer.channels, c.depth)
    if filter_tiles % c.cluster:
        return None
    items = patch.count(g) * filter_tiles
    across, down = ceil_div(g.out[2], patch.width), ceil_div(g.out[1], patch.height)
    work = Work(items, filter_tiles, g.out[0], across, down, chunks, g.size[0])
    blocks = min(items, gpu.multiprocessors // c.cluster * c.cluster)

    room = gpu.shared_bytes - tile.reserved_bytes - BARRIER_BYTES.value
    patch_bytes, steps = round_up(patch.rows * tile.row_bytes, 1024), layer.taps * chunks
    plane_taps = layer.kernel[1] * layer.kernel[2]
    patches = min(MAX_PATCHES.value, (room - steps * tile.weight_bytes) // patch_bytes)
    hidden = (patches - 1) * max(patch_bytes / _BYTES_IN_FLIGHT, plane_taps * tile.tap_cycles / _CYCLES_IN_FLIGHT) >= 1
    idle = blocks % filter_tiles  # so that each block keeps to one tile of filters
    if steps <= MAX_WEIGHTS.value and (hidden or patches == MAX_PATCHES.value) and idle <= blocks // 50:
        return Schedule(tile, patch, work, Memory(patches, patch_bytes, steps, 1, c.cluster), blocks - idle)
    # Both rings should last about as long.
    patches = max(2, min(MAX_PATCHES.value, round(room / (patch_bytes + plane_taps * tile.weight_bytes))))
    weights = min(MAX_WEIGHTS.value, (room - patches * patch_bytes) // tile.weight_bytes)
    memory = Memory(patches, patch_bytes, weights, 0, c.cluster)
    return Schedule(tile, patch, work, memory, blocks) if weights >= 3 else None


def add_halo(b: Builder, c: Halo) -> None:
    b.pack(c.operands)
    g, layer = b.g, b.g.layer
    if (found := schedule(g, c, b.gpu)) is None:
        raise UnsupportedError("its patches do not fit in shared memory")
    tile, patch, work, memory, blocks = found
    box_width, inverse = patch.pitch // patch.boxes, ceil_div(2**20, patch.pitch)
    x_shape, x_box = (g.batch, *g.size, layer.channels), (1, 1, patch.lines, box_width, c.depth)
    w_shape, w_box = (layer.filters, layer.taps, layer.channels), (c.filters, 1, c.depth)
    operands = (patch.group_rows, patch.block_rows, patch.boxes, box_width * patch.lines)
    args: dict[str, Any] = {
        "x_map": RawTensorMap(b.x, x_shape, x_box, (1,) * 5, layer.tf32),
        "w_map": RawTensorMap(b.w, w_shape, w_box, (1,) * 3, layer.tf32),
        "bias": b.bias,
        "moments": b.reserve_moments(patch.count(g) // g.batch) if takes_moments_by_tile(g) else None,
        "work": work,
        "taps": _taps(g),
        "patch": Rows(patch.height, patch.width, patch.pitch, inverse, *operands),
        "memory": memory,
        "out": Result(g.out[0], g.out[1], g.out[2], layer.filters),
        "T": tile,
    }
    shared = {"min_shared_bytes": b.gpu.shared_bytes, "reserved_bytes": tile.reserved_bytes}
    b.add(Launch(halo, (blocks, 1), args | b.result | b.prefetching(blocks), warps=4, cluster=c.cluster, **shared))


def _taps(g: Geometry) -> Taps:
    """The kernel's walk through the taps. A transposed layer of stride 1 is a plain one with its taps in reverse."""
    layer = g.layer
    if not layer.transposed:
        return Taps(layer.kernel, layer.dilation, layer.padding, 0, 1)
    padding = tuple((k - 1) * d - p for k, d, p in zip(layer.kernel, layer.dilation, layer.padding, strict=True))
    return Taps(layer.kernel, layer.dilation, padding, layer.taps - 1, -1)
