"""2D max pooling of a channels-last tensor and its gradient. Which tap won is kept in one byte."""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs


@triton.jit
def max_pool(x: Tensor, y: Tensor, winners: Tensor, shape: Ints, T: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    """Takes each window's maximum. The first of equal values wins, and a NaN beats all, as in torch."""
    sample, h, w, k, mask, channels = _locate(shape.out_height, shape.out_width, shape, T)
    best = tl.full((T.pixels, T.channels), float("-inf"), tl.float32)
    winner = tl.full((T.pixels, T.channels), -1, tl.int32)
    await_inputs(OVERLAP)
    for tap in tl.static_range(T.kernel[0] * T.kernel[1]):
        down = h * T.stride[0] - T.padding[0] + tap // T.kernel[1]
        along = w * T.stride[1] - T.padding[1] + tap % T.kernel[1]
        inside = mask & (down >= 0) & (down < shape.height) & (along >= 0) & (along < shape.width)
        offset = ((sample * shape.height + down) * shape.width + along).to(tl.int64) * channels + k
        value = tl.load(x + offset, inside, 0.0).to(tl.float32)
        wins = inside & ((value > best) | (value != value) | (winner < 0))
        best, winner = tl.where(wins, value, best), tl.where(wins, tap, winner)
    offset = ((sample * shape.out_height + h) * shape.out_width + w).to(tl.int64) * channels + k
    tl.store(y + offset, best.to(y.dtype.element_ty), mask)
    tl.store(winners + offset, winner.to(tl.int8), mask)


@triton.jit
def max_pool_gradient(
    dy: Tensor, winners: Tensor, dx: Tensor, shape: Ints, T: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """Each pixel adds up the gradients of the windows in which it won.

    A thread takes a cell of the padded input, one stride high and wide. Its pixels lie in the same few windows, each at
    a tap that is known at compile time.
    """
    rows, columns = tl.cdiv(shape.height + T.padding[0], T.stride[0]), tl.cdiv(shape.width + T.padding[1], T.stride[1])
    sample, row, column, k, mask, channels = _locate(rows, columns, shape, T)
    await_inputs(OVERLAP)
    windows: Ints = ()
    for back in tl.static_range(T.windows[0] * T.windows[1]):
        down, along = row - back // T.windows[1], column - back % T.windows[1]
        inside = mask & (down >= 0) & (down < shape.out_height) & (along >= 0) & (along < shape.out_width)
        offset = ((sample * shape.out_height + down) * shape.out_width + along).to(tl.int64) * channels + k
        windows += ((tl.load(winners + offset, inside, -1), tl.load(dy + offset, inside, 0.0).to(tl.float32)),)
    for r in tl.static_range(T.stride[0]):
        for s in tl.static_range(T.stride[1]):
            total = tl.zeros((T.pixels, T.channels), tl.float32)
            for up in tl.static_range((T.kernel[0] - r + T.stride[0] - 1) // T.stride[0]):
                for left in tl.static_range((T.kernel[1] - s + T.stride[1] - 1) // T.stride[1]):
                    winner, gradient = windows[up * T.windows[1] + left]
                    tap = (r + up * T.stride[0]) * T.kernel[1] + s + left * T.stride[1]
                    total += tl.where(winner == tap, gradient, 0.0)
            h, w = row * T.stride[0] + r - T.padding[0], column * T.stride[1] + s - T.padding[1]
            inside = mask & (h >= 0) & (h < shape.height) & (w >= 0) & (w < shape.width)
            offset = ((sample * shape.height + h) * shape.width + w).to(tl.int64) * channels + k
            tl.store(dx + offset, total.to(dx.dtype.element_ty), inside)


@triton.jit
def _locate(height: Tensor, width: Tensor, shape: Ints, T: tl.constexpr) -> Ints:
    """This block's tile, in a tensor of that height and width."""
    channels = shape.channels // T.align * T.align
    channel_tiles = tl.cdiv(channels, T.channels)
    pixel = tl.program_id(0) // channel_tiles * T.pixels + tl.arange(0, T.pixels)[:, None]
    k = tl.program_id(0) % channel_tiles * T.channels + tl.arange(0, T.channels)[None, :]
    line = pixel // width
    return line // height, line % height, pixel % width, k, (line < shape.samples * height) & (k < channels), channels
