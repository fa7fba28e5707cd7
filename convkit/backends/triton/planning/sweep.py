"""How the rolling kernels sweep down a strip of the result, as tables that they are compiled with.

A *strip* is a few neighbouring columns of one plane of the result. Each *step* down a strip loads the next lines of
the input once, and adds them to every line of the result that they reach. Those lines are the *slots* of a window,
which then moves on. Strides, dilations and transposition change only the tables.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd

from ....problem import Shape
from ..config import Layer
from .geometry import MAX_INDEX, Geometry, ceil_div, power_of_two

WARP_FILTERS = 16  # in a grouped layer: the smallest side of a product on tensor cores


@dataclass(frozen=True)
class Sweep:
    layer: Layer
    length: int  # columns in a strip
    strips: int  # in a block
    warps: int
    planes: int  # of the filter, that one sweep covers
    lines: int
    # A depthwise layer runs on plain multiply-adds, with a strip to each thread.
    vector: int = 1  # neighbouring channels in a thread
    x_run: int = 1  # columns of a contiguous input that load as one vector
    y_run: int = 1
    lookahead: int = 0  # steps by which the L2 cache is filled ahead
    # A grouped one runs on tensor cores, with `WARP_FILTERS` filters to each warp.
    merge: int = 1  # groups that run as one

    @property
    def grouped(self) -> bool:
        return not self.layer.is_depthwise

    @property
    def stages(self) -> int:
        """The steps in Triton's pipeline through shared memory. With one, a kernel loads a step ahead by itself."""
        return 3 if self.grouped and self.layer.x_last else 1

    @property
    def depth(self) -> int:
        """The channels of a warp."""
        return power_of_two(self.merge * self.layer.channels, 16)

    @property
    def filter_tiles(self) -> int:
        """The warps that share a merged group."""
        return ceil_div(self.merge * self.layer.filters, WARP_FILTERS)

    @property
    def channel_blocks(self) -> int:
        """The blocks that share a strip, if each has channels of its own."""
        layer = self.layer
        if self.grouped:
            return ceil_div(layer.groups // self.merge * self.filter_tiles, self.warps)
        return ceil_div(layer.groups * layer.filters, self.lanes * self.vector)

    @property
    def lanes(self) -> int:
        """The threads of a depthwise block that share a strip."""
        return 32 * self.warps // self.strips

    @property
    def taps(self) -> int:
        return self.planes * self.lines * self.layer.kernel[2]

    @property
    def parts(self) -> int:
        """The sweeps that cover the whole filter."""
        return self.layer.kernel[0] // self.planes * ceil_div(self.layer.kernel[1], self.lines)

    # Down the strip. Step n loads the input from line n × `lines_in` + `first_in` on, and its window starts at line
    # n × `lines_out` + `first_out` of the result. The first `lines_out` slots are then complete.

    @property
    def lines_in(self) -> int:
        return self.layer.input_stride[1]

    @property
    def lines_out(self) -> int:
        return self.layer.output_stride[1]

    @property
    def first_in(self) -> int:
        return 0 if self.layer.transposed else -self.layer.padding[1]

    @property
    def first_out(self) -> int:
        return -self.layer.padding[1] if self.layer.transposed else 1 - self.slots

    @property
    def slots(self) -> int:
        return max((self.lines - 1) * self.layer.dilation[1] // self.lines_in + 1, self.lines_out)

    @cached_property
    def line_sources(self) -> Shape:
        """For each line of the filter, which of a step's lines it reads."""
        return tuple(line * self.layer.dilation[1] % self.lines_in for line in range(self.lines))

    @cached_property
    def line_slots(self) -> Shape:
        """For each line of the filter, the slot that it adds to."""
        reaches = (line * self.layer.dilation[1] // self.lines_in for line in range(self.lines))
        return tuple(reach if self.layer.transposed else self.slots - 1 - reach for reach in reaches)

    @property
    def padded_slots(self) -> int:
        """The slots that can have entered the window during steps that meet only padding."""
        return min(self.slots - 1, -self.first_in // self.lines_in)

    # Across the strip. Strip n has its origin at column n × `advance` of the input.

    @property
    def advance(self) -> int:
        return self.length * self.layer.input_stride[2] // self.layer.output_stride[2]

    @cached_property
    def _reads(self) -> list[tuple[int, int, int]]:
        """Each column, counted from the origin, with an output that reads it and the tap through which it does."""
        layer = self.layer
        reads = []
        for output, tap in product(range(self.length), range(layer.kernel[2])):
            shift = tap * layer.dilation[2] - layer.padding[2]
            if not layer.transposed:
                reads.append((output * layer.stride[2] + shift, output, tap))
            elif (output - shift) % layer.stride[2] == 0:
                reads.append(((output - shift) // layer.stride[2], output, tap))
        return reads

    @cached_property
    def loaded(self) -> list[int]:
        return sorted({column for column, _, _ in self._reads})

    @cached_property
    def tap_of(self) -> Shape:
        """For each loaded column and each output, the tap between them, or -1 for none."""
        taps = {(column, output): tap for column, output, tap in self._reads}
        return tuple(taps.get(pair, -1) for pair in product(self.loaded, range(self.length)))

    @cached_property
    def output_of(self) -> Shape:
        """For each loaded column and each tap, the output that they make, or -1 for none."""
        outputs = {(column, tap): output for column, output, tap in self._reads}
        return tuple(outputs.get(pair, -1) for pair in product(self.loaded, range(self.layer.kernel[2])))

    @cached_property
    def x_runs(self) -> Shape:
        return _runs(self.loaded, self.x_run)

    @cached_property
    def y_runs(self) -> Shape:
        return _runs(list(range(self.length)), self.y_run)

    @property
    def step_values(self) -> int:
        """The columns that a step loads, over all its lines."""
        return self.planes * self.lines_in * len(self.loaded)


def count_strips(g: Geometry, length: int) -> int:
    return g.batch * g.out[0] * ceil_div(g.out[2], length)


def _runs(columns: list[int], longest: int) -> Shape:
    """The columns as aligned vectors: the first column and the size of each, in turn."""
    runs: list[int] = []
    while columns:
        size = gcd(columns[0], longest)
        while columns[:size] != list(range(columns[0], columns[0] + size)):
            size //= 2
        runs += [columns[0], size]
        columns = columns[size:]
    return tuple(runs)


def can_sweep(g: Geometry) -> bool:
    """Whether the rolling kernels can run the layer, given the registers."""
    layer = g.layer
    meets_input = layer.padding[1] <= (layer.kernel[1] - 1) * layer.dilation[1]  # in every line of the result
    countable = g.batch * g.out[0] * g.out[2] * g.all_filters < MAX_INDEX
    alike = layer.x_last == layer.y_last
    return layer.groups > 1 and layer.taps > 1 and max(layer.stride[1:]) <= 4 and meets_input and countable and alike
