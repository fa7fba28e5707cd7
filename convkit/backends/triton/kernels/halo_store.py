"""The halo kernel's accumulators: how they start, and how they reach the result.

A warpgroup has one accumulator for each block of pixels. Its rows are the pixels and its columns the filters, or with
`T.swap` the other way round.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx
from .common import Ints, Tensor
from .epilogue import store_moments, store_result, store_rows, store_whole_rows, tile_moments


@gluon.jit
def begin(bias: Tensor, k: Tensor, filters: Tensor, T: gl.constexpr) -> Ints:
    """Returns accumulators that start from the bias."""
    MMA: gl.constexpr = ptx.accumulator_layout(T.part_width)
    PIXEL_AXIS: gl.constexpr = 1 if T.swap else 0
    total: Ints = ()
    for part in gl.static_range(T.parts):
        start = gl.zeros([64, T.part_width], gl.float32, MMA)
        if bias is not None:
            if T.swap:
                index = k + gl.arange(0, 64, gl.SliceLayout(1, MMA))
            else:
                index = k + part * T.part_width + gl.arange(0, T.part_width, gl.SliceLayout(0, MMA))
            shift = gl.load(bias + index, index < filters, 0.0).to(gl.float32)
            start, _ = gl.broadcast(gl.expand_dims(shift, PIXEL_AXIS), start)
        total += (start,)
    totals: Ints = ()
    for _block in gl.static_range(T.blocks):
        totals += (ptx.pin(total),)
    return totals


@gluon.jit
def store(
    y: Tensor,
    operands: Ints,
    moments: Tensor,
    totals: Ints,
    place: Ints,
    patch: Ints,
    taps: Ints,
    out: Ints,
    T: gl.constexpr,
    E: gl.constexpr,
) -> None:
    """Finishes a tile and stores it.

    `place` is the tile's number, and its first filter, column, line, plane, sample and phase.
    """
    number, first_filter, w, h, d, sample, phase = place
    lines, columns = out.height, out.width  # of the phase
    if T.phased:
        lines, columns = gl.cdiv(lines - phase[0], taps.stride[0]), gl.cdiv(columns - phase[1], taps.stride[1])
        number = (number * taps.stride[0] + phase[0]) * taps.stride[1] + phase[1]
    LAYOUT: gl.constexpr = _store_layout(
        T.y_last, T.vector, 64 if T.swap else T.part_width, T.part_width if T.swap else 64
    )
    narrowed: Ints = ()  # all first, which frees half of the registers
    for block in gl.static_range(T.blocks):
        total = ptx.pin(totals[block])
        for part in gl.static_range(T.parts):
            tile = ptx.narrow(total[part], y)
            narrowed += (gl.permute(tile, (1, 0)) if T.swap else tile,)

    filters, plane = out.filters // T.vector * T.vector, out.depth * out.height * out.width
    pitches = (
        out.pitch // T.vector * T.vector,
        (out.operand_pitch if T.two_pitches else out.pitch) // T.vector * T.vector,
    )
    height = gl.minimum(patch.height, lines - h)
    width = gl.minimum(patch.width, columns - w)
    PIXELS: gl.constexpr = narrowed[0].shape[0]
    FILTERS: gl.constexpr = narrowed[0].shape[1]
    corner = (w, h, d, phase, height, width)
    if E.spans_channels:
        for piece in gl.static_range(T.pixels // PIXELS):
            pixel, inside = _locate_pixels(corner, patch, taps, out, piece, PIXELS, LAYOUT, T)
            panels: Ints = ()
            for panel in gl.static_range(T.filters // FILTERS):
                panels += (gl.convert_layout(narrowed[piece if T.swap else piece * T.parts + panel], LAYOUT),)
            k = gl.arange(0, FILTERS, gl.SliceLayout(0, LAYOUT))[None, :]
            store_whole_rows(y, operands, (sample * plane + pixel, inside), pitches, (k, filters), panels, E)
    else:
        for panel in gl.static_range(T.filters // FILTERS):
            k = first_filter + panel * FILTERS + gl.arange(0, FILTERS, gl.SliceLayout(0, LAYOUT))
            stored: Ints = ()
            insides: Ints = ()
            for piece in gl.static_range(T.pixels // PIXELS):
                pixel, inside = _locate_pixels(corner, patch, taps, out, piece, PIXELS, LAYOUT, T)
                tile = gl.convert_layout(narrowed[piece if T.swap else piece * T.parts + panel], LAYOUT)
                own = (k[None, :], (k < filters)[None, :])
                mask = inside[:, None] & own[1]
                if T.y_last:
                    stored += (store_rows(y, operands, sample * plane + pixel, pitches, own, tile, mask, E),)
                else:
                    planes = (sample * plane).to(gl.int64) * filters + k.to(gl.int64) * plane
                    stored += (store_result(y, operands, pixel[:, None] + planes[None, :], own, tile, mask, E),)
                insides += (inside,)
            if moments is not None:
                store_moments(moments, number, tile_moments(stored, insides), k, (k < filters, filters))


@gluon.jit
def _locate_pixels(
    corner: Ints,
    patch: Ints,
    taps: Ints,
    out: Ints,
    PIECE: gl.constexpr,
    PIXELS: gl.constexpr,
    LAYOUT: gl.constexpr,
    T: gl.constexpr,
) -> Ints:
    """The numbers in their sample of the pixels of one piece of a tile, and which of them are real.

    `corner` is the tile's first column, line, plane and phase, and its height and width.
    """
    w, h, d, phase, height, width = corner
    pixel = (PIECE * PIXELS if T.swap else 0) + gl.arange(0, PIXELS, gl.SliceLayout(1, LAYOUT))
    row = ptx.opaque(patch.block_rows[0 if T.swap else PIECE]) + (pixel >> 3) * patch.group_rows + (pixel & 7)
    down = row * patch.inverse_pitch >> 20
    along = row - down * patch.pitch
    inside = (down < height) & (along < width)
    if T.phased:
        line, column = (h + down) * taps.stride[0] + phase[0], (w + along) * taps.stride[1] + phase[1]
        pixel = (d * out.height + line) * out.width + column
    else:
        pixel = (d * out.height + h + down) * out.width + w + along
    return pixel, inside


@gluon.constexpr_function
def _store_layout(y_last: bool, vector: int, filters: int, pixels: int) -> gl.BlockedLayout:
    """For pixels × filters, such that a warp's lanes store neighbours."""
    if not y_last:
        lanes = min(32, pixels)
        return gl.BlockedLayout([1, 1], [lanes, 32 // lanes], [1, 4], [0, 1])
    lanes = min(32, filters // vector)
    return gl.BlockedLayout([1, vector], [32 // lanes, lanes], [4, 1], [1, 0])
