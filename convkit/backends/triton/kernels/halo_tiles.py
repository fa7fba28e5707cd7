"""The halo kernel's tiles: where each lies, and which planes of the input and taps of the weight it reads."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .common import Ints, Tensor
from .halo_patches import repeated
from .ring import divide


@gluon.jit
def locate(item: Tensor, shape: Ints, T: gl.constexpr) -> Ints:
    """A tile's number among those of its filters, its first filter, column, line, plane, sample and phase.

    In this order, tiles that run together find each other's input in the L2 cache. The planes rotate from one wave to
    the next, or some blocks would get only the outer ones, which have less to do.
    """
    work, patch = shape[0], shape[2]
    number, k = divide(item, work.filter_tiles)
    k, phase = filters_and_phase(k, shape, T)
    rest, d = divide(number, work.planes)
    if T.skips_planes:
        wave = divide(rest * work.planes * work.filter_tiles, gl.num_programs(0))[0]
        d = divide(d + wave, work.planes)[1]
    rest, w = divide(rest, work.across)
    sample, h = divide(rest, work.down)
    return number, k, w * patch.width, h * patch.height, d, sample, phase


@gluon.jit
def filters_and_phase(filter_tile: Tensor, shape: Ints, T: gl.constexpr) -> Ints:
    """The first filter, and the phase along lines and columns."""
    phase = (filter_tile * 0, filter_tile * 0)
    if T.phased:
        rest, column = divide(filter_tile, shape[1].stride[1])
        filter_tile, line = divide(rest, shape[1].stride[0])
        phase = (line, column)
    return filter_tile * T.filters, phase


@gluon.jit
def first_corner(item: Tensor, shape: Ints, T: gl.constexpr) -> Ints:
    """The column, line, plane and sample at which a tile's first patch starts."""
    taps = shape[1]
    _number, _k, w, h, d, sample, phase = locate(item, shape, T)
    if T.phased:
        h += divide(phase[0] + taps.cropped[0], taps.stride[0])[0]
        w += divide(phase[1] + taps.cropped[1], taps.stride[1])[0]
    return w - taps.padding[2], h - taps.padding[1], d - taps.padding[0], sample


@gluon.jit
def tap_of_weight(tap: Tensor, phase: Ints, taps: Ints, T: gl.constexpr) -> Tensor:
    """Where the weight has the tap that the kernel comes to as that number. A phase goes through its own backwards."""
    index = taps.first + tap * taps.direction
    if T.phased:
        line, column = divide(index, taps.kernel[2])  # the line counts on through the planes
        line = line * taps.stride[0] + divide(phase[0] + taps.cropped[0], taps.stride[0])[1]
        column = column * taps.stride[1] + divide(phase[1] + taps.cropped[1], taps.stride[1])[1]
        index = line * taps.kernel[2] * taps.stride[1] + column
    return index


@gluon.jit
def live_planes(item: Tensor, shape: Ints, T: gl.constexpr) -> Ints:
    """The first of the kernel's planes that meets the input, and how many do. A tile has one at least."""
    work, taps = shape[0], shape[1]
    first, count = gl.to_tensor(0), taps.kernel[0]
    if T.skips_planes:
        dilation = taps.dilation[0]
        above = taps.padding[0] - locate(item, shape, T)[4] + dilation - 1  # rounds the quotients up
        first = gl.minimum(divide(gl.maximum(above, 0), dilation)[0], taps.kernel[0] - 1)
        end = gl.minimum(divide(gl.maximum(above + work.input_planes, 0), dilation)[0], taps.kernel[0])
        count = gl.maximum(end - first, 1)
    return first, count


@gluon.jit
def plane_of_tap(first: Tensor, tap: Tensor, shape: Ints, T: gl.constexpr) -> Tensor:
    """The plane of the input that a tap reads."""
    plane = first + tap * shape[1].dilation[0]
    if T.border != 0:
        plane = repeated(plane, shape[0].input_planes, T)
    return plane
