"""What a forward kernel can do to a tile on its way out. `E` is an `Epilogue`.

These functions make no tensor of their own, so Triton and Gluon kernels can both call them.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Tensor: TypeAlias = tl.tensor
Ints: TypeAlias = tl.tuple


@triton.jit
def store_result(y: Tensor, residual: Tensor, offset: Tensor, tile: Tensor, mask: Tensor, E: tl.constexpr) -> Tensor:
    """Finish a tile that has the result's type, store it, and return it. The residual is laid out as `y` is."""
    if E.changes_values:
        values = tile.to(tl.float32)
        if E.residual == "before":
            values += tl.load(residual + offset, mask, 0.0).to(tl.float32)
        values = _activate(values, E)
        if E.residual == "after":
            values += tl.load(residual + offset, mask, 0.0).to(tl.float32)
        tile = values.to(tile.dtype)
    tl.store(y + offset, tile, mask)
    return tile


@triton.jit
def _activate(x: Tensor, E: tl.constexpr) -> Tensor:
    """Applies the epilogue's activation. Each keeps a NaN, as torch's do."""
    if E.activation == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif E.activation == "leaky_relu":
        x = tl.where(x < 0, x * E.parameters[0], x)
    elif E.activation == "hardtanh":
        x = _clamp(x, E.parameters[0], E.parameters[1])
    elif E.activation == "hardswish":
        x = x * _clamp(x + 3, 0.0, 6.0) * (1 / 6)
    elif E.activation == "sigmoid":
        x = _sigmoid(x)
    elif E.activation == "silu":
        x = x * _sigmoid(x)
    elif E.activation == "gelu":
        x = x * _normal_cdf(x)
    elif E.activation == "gelu_tanh":
        x = x * _sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif E.activation == "tanh":
        square = x * x  # near zero the subtraction would cancel, so a series takes over
        series = x + x * square * (square * (2 / 15 - square * (17 / 315)) - 1 / 3)
        x = tl.where(square < 0.04, series, 2 * _sigmoid(2 * x) - 1)
    return x


@triton.jit
def _clamp(x: Tensor, LOW: tl.constexpr, HIGH: tl.constexpr) -> Tensor:
    return tl.where(x < LOW, LOW, tl.where(x > HIGH, HIGH, x))


@triton.jit
def _sigmoid(x: Tensor) -> Tensor:
    """The sigmoid, from `exp2` and `rsqrt`.

    `exp` and a division would each bring a correction of range, and take twice the instructions.
    """
    root = tl.rsqrt(1 + tl.exp2(x * -1.4426950408889634))
    return root * root


@triton.jit
def _normal_cdf(x: Tensor) -> Tensor:
    """The normal distribution function.

    Within 7e-7, in a third of the instructions of `erf`. The tail's logarithm is a minimax fit that only falls.
    """
    t = tl.abs(x)
    fit = -1.15107016 + t * (-0.459368185 + t * (-0.0523880636 + t * (0.00730067898 - t * 0.000502870667)))
    tail = tl.exp2(t * fit - 1)
    return tl.where(x < 0, tail, 1 - tail)


@triton.jit
def store_moments(moments: Tensor, index: Tensor, tiles: Ints, insides: Ints, k: Tensor, filters: Ints) -> None:
    """Stores entry `index` of [entries, 3, filters]: the count, mean and summed squared deviation of some pixels.

    They are those rows of `tiles`, each pixels × filters `k`, that are marked in `insides`. `filters` holds the mask of
    `k` and the number of all. Squares are taken about the mean, so a large mean costs no accuracy.
    """
    present = insides[0].to(tl.float32)
    total = tl.where(insides[0][:, None], tiles[0].to(tl.float32), 0.0)
    for n in tl.static_range(1, len(tiles)):
        present += insides[n].to(tl.float32)
        total += tl.where(insides[n][:, None], tiles[n].to(tl.float32), 0.0)
    count = tl.sum(present, 0)
    mean = tl.sum(total, 0) / tl.maximum(count, 1.0)
    for n in tl.static_range(len(tiles)):
        deviation = tl.where(insides[n][:, None], tiles[n].to(tl.float32) - mean[None, :], 0.0)
        total = deviation * deviation if n == 0 else total + deviation * deviation
    mask, width = filters
    moments += index.to(tl.int64) * 3 * width + k
    tl.store(moments, count, mask)
    tl.store(moments + width, mean, mask)
    tl.store(moments + 2 * width, tl.sum(total, 0), mask)
