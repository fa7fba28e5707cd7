"""The coordinates of a transposed layer: which taps reach an output, and from where."""

import triton
import triton.language as tl

from .common import Ints, Tensor


@triton.jit
def coordinates(pixel: Tensor, out: Ints, L: tl.constexpr) -> Ints:
    """The sample, depth, height and width of each pixel."""
    rest = pixel // out[2]
    w = pixel - rest * out[2]
    d = tl.zeros_like(pixel)
    h = tl.zeros_like(pixel)
    if L.rank >= 2:
        h = rest % out[1]
        rest = rest // out[1]
    if L.rank == 3:
        d = rest % out[0]
        rest = rest // out[0]
    return rest, d, h, w


@triton.jit
def first_sources(d: Tensor, h: Tensor, w: Tensor, L: tl.constexpr) -> Ints:
    """The first tap that reaches an output, along each axis, and the place in the input that it reads."""
    t, d = _first_source(d, 0, L)
    r, h = _first_source(h, 1, L)
    s, w = _first_source(w, 2, L)
    return (t, r, s), (d, h, w)


@triton.jit
def _first_source(output: Tensor, AXIS: tl.constexpr, L: tl.constexpr) -> Ints:
    """Solves input × stride + tap × dilation = output + padding. Without a solution the tap is past the last."""
    total = output + L.padding[AXIS]
    tap = total // L.common[AXIS] % L.tap_step[AXIS] * L.inverse[AXIS] % L.tap_step[AXIS]
    place = (total - tap * L.dilation[AXIS]) // L.stride[AXIS]
    if L.common[AXIS] > 1:
        tap = tl.where(total % L.common[AXIS] == 0, tap, L.kernel[AXIS])
    return tap, place


@triton.jit
def phase_tap(number: Tensor, first: Ints, L: tl.constexpr) -> Ints:
    """A phase's tap: its index in the kernel, whether it exists, and how far it lies from the first in the input."""
    d = number // (L.phase_kernel[1] * L.phase_kernel[2])
    h = number // L.phase_kernel[2] % L.phase_kernel[1]
    w = number % L.phase_kernel[2]
    t, r, s = first[0] + d * L.tap_step[0], first[1] + h * L.tap_step[1], first[2] + w * L.tap_step[2]
    exists = (t < L.kernel[0]) & (r < L.kernel[1]) & (s < L.kernel[2])
    return (t * L.kernel[1] + r) * L.kernel[2] + s, exists, (-d * L.reach[0], -h * L.reach[1], -w * L.reach[2])


@triton.jit
def phase_window(pixel: Tensor, phase: Tensor, batch: Tensor, out: Ints, L: tl.constexpr) -> Ints:
    """For pixels counted within one phase: `window`, their numbers in the whole result, and the first taps."""
    sizes = (tl.cdiv(out[0], L.stride[0]), tl.cdiv(out[1], L.stride[1]), tl.cdiv(out[2], L.stride[2]))
    sample, d, h, w = coordinates(pixel, sizes, L)
    start = (phase // (L.stride[1] * L.stride[2]), phase // L.stride[2] % L.stride[1], phase % L.stride[2])
    taps, places = first_sources(start[0], start[1], start[2], L)
    window = (sample, d + places[0], h + places[1], w + places[2])
    if L.phases > 1:
        d, h, w = d * L.stride[0] + start[0], h * L.stride[1] + start[1], w * L.stride[2] + start[2]
        within = (sample < batch) & (d < out[0]) & (h < out[1]) & (w < out[2])
        pixel = tl.where(within, ((sample * out[0] + d) * out[1] + h) * out[2] + w, batch * out[0] * out[1] * out[2])
    return window, pixel, taps
