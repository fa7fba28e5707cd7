"""How the halo gradient kernel divides a weight among warpgroups, and the pixels into boxes."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from ....problem import Shape
from ..config import Layer
from .boxes import MAX_SIDE
from .geometry import Geometry, ceil_div, round_up

FILTERS, CHANNELS, PLANES, LINES, COLUMNS = range(5)  # the axes of a weight


@dataclass(frozen=True)
class Division:
    """A tile of the weight: `groups` warpgroups along one axis, each with `atoms` along another."""

    chunk: int  # channels in an atom
    atom_axis: int
    atoms: int
    group_axis: int
    groups: int

    def step(self, axis: int) -> Shape:
        unit = (64, self.chunk, 1, 1, 1)
        return tuple(side * (n == axis) for n, side in enumerate(unit))

    @property
    def extent(self) -> Shape:
        counts = {self.atom_axis: self.atoms, self.group_axis: self.groups}
        return tuple(self.step(axis)[axis] * counts.get(axis, 1) for axis in range(5))

    def tiles(self, layer: Layer) -> Shape:
        return tuple(map(ceil_div, (layer.filters, layer.channels, *layer.kernel), self.extent))


def division(layer: Layer, filters: int, chunk: int, chunks: int) -> Division:
    """Shares a tile of the weight among warpgroups.

    Taps come first, since they share a patch. Filters and chunks of channels fill what is left.
    """
    _, lines, columns = layer.kernel
    if lines == 1 and (columns == 1 or layer.stride[2] > 1):  # a stride leaves no constant distance between columns
        atom_axis, atoms = CHANNELS, chunks
    else:
        atom_axis, taps = (LINES, lines) if lines > 1 else (COLUMNS, columns)
        most = (192 if min(lines, columns) > 1 else 256) // chunk  # three warpgroups have fewer registers each
        atoms = ceil_div(taps, ceil_div(taps, most))
    if columns > 1 and atom_axis != COLUMNS:
        return Division(chunk, atom_axis, atoms, COLUMNS, 2 if columns in (2, 4) else 3)
    if filters > 64 or atom_axis == CHANNELS:
        return Division(chunk, atom_axis, atoms, FILTERS, filters // 64)
    return Division(chunk, atom_axis, atoms, CHANNELS, chunks)


@dataclass(frozen=True)
class Box:
    """Pixels of the result's gradient, with the samples innermost in shared memory.

    A wgmma sums over two groups of eight rows. A box is one group wide and has an even number of lines, or else it is
    one line of such pairs. Taking samples into a group lets it fit widths such as 28, 14 and 7.
    """

    lines: int
    columns: int
    samples: int
    patch_lines: int
    patch_columns: int
    phases: int  # patches for each chunk: one for each remainder of a tap's column by the stride

    @property
    def pixels(self) -> int:
        return self.lines * self.columns * self.samples

    @property
    def patch_rows(self) -> int:
        return self.patch_lines * self.patch_columns * self.samples

    def count(self, g: Geometry) -> int:
        return prod(map(ceil_div, (g.batch, *g.out), (self.samples, 1, self.lines, self.columns)))

    def stage_bytes(self, d: Division) -> int:
        patch = round_up(self.patch_rows * 2 * d.chunk, 1024)
        return self.pixels * 2 * d.extent[FILTERS] + patch * self.phases * d.extent[CHANNELS] // d.chunk


def line_step(layer: Layer, d: Division) -> int:
    """The distance between the lines that TMA loads: it skips those that a stride leaves unread by a single tap."""
    return layer.stride[1] if d.extent[LINES] == 1 else 1


@lru_cache(maxsize=256)
def choose_gradient_box(g: Geometry, d: Division, pixels: int, stage_bytes: int) -> Box | None:
    """The box of at most `pixels` and `stage_bytes` that costs least, or None if the result is too small for any."""
    layer, extent = g.layer, d.extent
    more_lines, more_columns = ((extent[2 + axis] - 1) * layer.dilation[axis] for axis in (1, 2))
    step, phases = line_step(layer, d), min(layer.stride[2], extent[COLUMNS])

    def box(lines: int, columns: int, samples: int) -> Box:
        patch_lines = ((lines - 1) * layer.stride[1] + more_lines) // step + 1
        return Box(lines, columns, samples, patch_lines, columns + more_columns // layer.stride[2], phases)

    def fits(b: Box) -> bool:
        within = b.lines <= g.out[1] and b.columns <= g.out[2] and b.stage_bytes(d) <= stage_bytes
        return within and max(b.patch_lines * step, b.patch_columns * layer.stride[2]) <= MAX_SIDE

    def cycles(b: Box) -> float:
        multiplying = b.pixels / 16 * d.groups * d.atoms * d.chunk / 2
        return b.count(g) * (multiplying + b.stage_bytes(d) / 200 + 30)

    boxes = [box(2 * pairs, 8 // samples, samples) for pairs in range(1, pixels // 16 + 1) for samples in (1, 2, 4, 8)]
    boxes += [box(1, 16 * pairs, 1) for pairs in range(1, pixels // 16 + 1)]
    return min(filter(fits, boxes), key=cycles, default=None)
