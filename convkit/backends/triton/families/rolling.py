"""Depthwise layers and their gradients on the rolling kernels, in either layout."""

from dataclasses import dataclass
from math import gcd
from typing import Self

from ..config import Gpu
from ..planning.geometry import Geometry, power_of_two, round_up
from ..planning.sweep import Sweep, can_sweep, count_strips
from .family import Verdict
from .sweeping import SweepCosts, Sweeping, blocks_by_registers, filter_parts

_WARPS, _THREADS = 4, 128
_LOOKAHEAD = 3
_MAX_REGISTERS = 255
_MAX_PRODUCTS, _MAX_LOADS = 400, 56  # in a step, all of which are unrolled: more take too long to compile


@dataclass(frozen=True)
class RollingCosts(SweepCosts):
    pass


@dataclass(frozen=True)
class RollingGradientCosts(SweepCosts):
    pass


@dataclass(frozen=True)
class Rolling(Sweeping):
    name = "rolling"
    costs = RollingCosts

    vector: int = 1  # neighbouring channels in a thread
    lookahead: int = 0  # steps by which the L2 cache is filled ahead

    @classmethod
    def menu(cls, g: Geometry) -> list[Self]:
        layer = g.layer
        if not (layer.is_depthwise and can_sweep(g)) or (layer.transposed and layer.filters > 1):
            return []
        lookahead = _LOOKAHEAD if _needs_lookahead(g) else 0
        tiles = [cls(length, g.out[1], vector, lookahead) for length, vector in _shapes(g)]
        return [tile for tile in tiles if _fits(tile, g)]

    def sweep(self, g: Geometry) -> Sweep:
        planes, lines, _ = g.layer.kernel
        runs = _runs(g, self.length)
        return Sweep(g.layer, self.length, _THREADS, _WARPS, planes, lines, self.vector, *runs, self.lookahead)

    def resident(self, g: Geometry, gpu: Gpu) -> int:
        return blocks_by_registers(_registers(self.sweep(g), g), _WARPS)

    def tallest(self, g: Geometry) -> int:
        """Limits a small filter to short pieces.

        Its blocks then work on neighbouring lines, which memory serves faster.
        """
        return 16 if g.layer.taps <= 9 else super().tallest(g)

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        return Verdict.WINS


@dataclass(frozen=True)
class RollingGradient(Sweeping):
    name = "rolling_gradient"
    costs = RollingGradientCosts
    weight_gradient = True

    vector: int  # neighbouring channels in a thread
    lanes: int  # threads that share a strip
    planes: int  # of the filter, that one block sums
    lines: int
    warps: int
    lookahead: int = 0  # steps by which the L2 cache is filled ahead
    splits: int = 1

    @classmethod
    def menu(cls, g: Geometry) -> list[Self]:
        """For each shape of a strip, the largest part of the filter that fits. Long strips in few parts come first."""
        if not (g.layer.is_depthwise and can_sweep(g)):
            return []
        menu = []
        for length, vector in _shapes(g):
            lanes = _lanes(g, vector)
            # A contiguous block has a single channel, which may have too few strips for several warps.
            warps = _WARPS if g.layer.x_last or count_strips(g, length) >= 3 * _THREADS else 1
            # A prefetch brings a whole cache line, which other blocks ask for too if they have a share in it.
            row_bytes = lanes * vector * g.item_bytes
            alone = not g.layer.x_last or lanes * vector >= g.all_filters or row_bytes >= 128
            prefetch_pays = alone or (row_bytes >= 64 and g.layer.taps > 9)
            lookahead = _LOOKAHEAD if prefetch_pays and _needs_lookahead(g) else 0
            tiles = (cls(length, g.out[1], vector, lanes, *part, warps, lookahead) for part in filter_parts(g))
            menu += [tile for tile in tiles if _fits(tile, g)][:1]
        return sorted(menu, key=lambda tile: (-tile.length, -tile.lines))

    def sweep(self, g: Geometry) -> Sweep:
        shape = (self.length, 32 * self.warps // self.lanes, self.warps, self.planes, self.lines, self.vector)
        return Sweep(g.layer, *shape, *_runs(g, self.length), self.lookahead)

    def resident(self, g: Geometry, gpu: Gpu) -> int:
        return blocks_by_registers(_registers(self.sweep(g), g), self.warps)

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        """Expects to win, except on small contiguous fp16 images with too few strips to fill a warp.

        cuDNN is good at those.
        """
        tailored = not g.layer.x_last and g.dtype == "float16" and g.layer.rank == 2 and not g.bias
        is_small = g.out[2] < 14 and count_strips(g, self.length) < 32
        return Verdict.LOSES if tailored and is_small else Verdict.WINS


def _shapes(g: Geometry) -> list[tuple[int, int]]:
    """The lengths of a strip and the channels of a thread that suit the call, best first."""
    layer, width = g.layer, g.out[2]
    if layer.x_last:
        lengths = [min((7, 8), key=lambda length: round_up(width, length)), 4] if width > 4 else [4]
        in_pairs = g.item_bytes == 2 and layer.filters == 1 and layer.groups % 2 == 0
    else:  # neighbouring threads' strips lie a length apart, so long ones must load as vectors
        lengths = [g.vector, 4, 2] if gcd(g.size[2], width, 4) == 4 else [4, 2] if width > 16 else [2]
        in_pairs = False
    whole_phases = dict.fromkeys(round_up(length, layer.output_stride[2]) for length in lengths)
    return [(length, vector) for length in whole_phases for vector in ((2, 1) if in_pairs else (1,))]


def _runs(g: Geometry, length: int) -> tuple[int, int]:
    """The columns of a contiguous input and result that make a vector. Few pairs occur, so few kernels are compiled."""
    layer = g.layer
    if layer.x_last:
        return 1, 1
    common = gcd(g.size[2], g.out[2], 4)
    longest = g.vector if common == 4 else common
    advance = length * layer.input_stride[2] // layer.output_stride[2]
    return gcd(g.size[2], advance, longest), gcd(g.out[2], length, longest)


def _lanes(g: Geometry, vector: int) -> int:
    """The threads that share a strip in a weight's gradient: up to a warp, as long as few are left without channels."""
    if not g.layer.x_last:
        return 1
    needed = g.all_filters // vector
    widths = [power_of_two(needed, most=most) for most in (32, 16, 8)]
    return next((lanes for lanes in widths if round_up(needed, lanes) <= 1.15 * needed), widths[-1])


def _needs_lookahead(g: Geometry) -> bool:
    """Whether to prefetch. A strided step over channels-last lines has enough loads in flight without that."""
    return g.out[1] > 1 and not (g.layer.x_last and g.layer.input_stride[1] > 1)


def _registers(t: Sweep, g: Geometry) -> int:
    """Estimates a thread's registers: filter, window, one step's loads as they arrive and in fp32, and addresses."""
    loaded = t.step_values + (t.length if g.gradient else 0)
    values = t.vector * (t.taps + t.slots * t.length + loaded) + loaded
    return values + (40 if g.layer.x_last else 22)


def _fits(tile: Sweeping, g: Geometry) -> bool:
    t = tile.sweep(g)
    products = t.vector * t.taps * t.length // g.layer.output_stride[2]
    return _registers(t, g) <= _MAX_REGISTERS and products <= _MAX_PRODUCTS and t.step_values <= _MAX_LOADS
