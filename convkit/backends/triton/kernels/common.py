"""Pieces that the kernels share: pixel coordinates, bounds, and the store of a finished tile."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .epilogue import store_result, store_rows

Tensor: TypeAlias = tl.tensor
Ints: TypeAlias = tl.tuple

# When no axis of a tile is provably contiguous, Triton lays a warp's threads along this one.
LANE_AXIS = tl.constexpr(0 if triton.__version__.startswith("3.6.") else 1)
_MAX_SHARES = tl.constexpr(1024)
_PREFETCH = tl.constexpr(
    "{ .reg .pred p; mov.u32 $0, %tid.x; setp.eq.u32 p, $0, 0; setp.gt.and.s32 p, $2, 0, p; "
    "@p cp.async.bulk.prefetch.L2.global [$1], $2; }"
)


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    """Waits for the kernel before this one. It must come before any access to global memory.

    With programmatic dependent launch a kernel starts while the one before it still runs, which
    hides its launch and its index arithmetic.
    """
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def prefetch_weight(w: Tensor, prefetched: Ints, OVERLAP: tl.constexpr) -> None:
    """Prefetches a block's share of the weight into the L2 cache, where a model's input already is.

    It may come before `await_inputs`, since that cache is coherent.
    """
    if OVERLAP:
        start = tl.minimum(tl.program_id(0), _MAX_SHARES) * prefetched.share
        size = tl.where(tl.program_id(1) == 0, tl.minimum(prefetched.share, prefetched.size - start), 0)
        tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", (w.to(tl.int64) + start, size), tl.int32, False, 1)


@triton.jit
def prefetch_to_cache(address: Tensor, wanted: Tensor) -> None:
    """Prefetches the cache line at each address into the L2 cache."""
    ASM: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; }"
    tl.inline_asm_elementwise(ASM, "=r,l,r", (address, wanted.to(tl.int32)), tl.int32, False, 1)


@triton.jit
def only_if(mask: Tensor, value: Tensor, limit: Tensor) -> Tensor:
    """`mask & (value < limit)` for scalars, in a form that Triton 3.9's interpreter takes as a mask."""
    return mask & (tl.zeros(mask.shape, tl.int32) + value < limit)


@triton.jit
def window(pixel: Tensor, out: Ints, L: tl.constexpr) -> Ints:
    """The sample of each output pixel, and the input coordinates of its first tap."""
    rest = pixel // out[2]
    w = (pixel - rest * out[2]) * L.stride[2] - L.padding[2]
    d = tl.zeros_like(pixel)
    h = tl.zeros_like(pixel)
    if L.rank >= 2:
        h = rest % out[1] * L.stride[1] - L.padding[1]
        rest = rest // out[1]
    if L.rank == 3:
        d = rest % out[0] * L.stride[0] - L.padding[0]
        rest = rest // out[0]
    return rest, d, h, w


@triton.jit
def tap_shift(tap: Tensor, L: tl.constexpr) -> Ints:
    """How far a tap lies from the first, along each axis."""
    d = tap // (L.kernel[1] * L.kernel[2]) * L.dilation[0]
    h = tap // L.kernel[2] % L.kernel[1] * L.dilation[1]
    return d, h, tap % L.kernel[2] * L.dilation[2]


@triton.jit
def inside(mask: Tensor, d: Tensor, h: Tensor, w: Tensor, size: Ints, L: tl.constexpr) -> Tensor:
    """Returns `mask` without the padding. One unsigned comparison tests both ends of an axis."""
    if L.padded[0]:
        mask = mask & (d.to(tl.uint32) < size[0].to(tl.uint32))
    if L.padded[1]:
        mask = mask & (h.to(tl.uint32) < size[1].to(tl.uint32))
    if L.padded[2]:
        mask = mask & (w.to(tl.uint32) < size[2].to(tl.uint32))
    return mask


@triton.jit
def x_offset(channel: Tensor, d: Tensor, h: Tensor, w: Tensor, size: Ints, L: tl.constexpr) -> Tensor:
    """Where an element lies within its sample. Linear, so the offsets of parts add up."""
    if L.wide:
        channel, d, h, w = channel.to(tl.int64), d.to(tl.int64), h.to(tl.int64), w.to(tl.int64)
    place = (d * size[1] + h) * size[2] + w
    if L.x_last:
        return place * L.x_pitch + channel
    else:
        return channel * (size[0] * size[1] * size[2]) + place


@triton.jit
def sample_offset(sample: Tensor, size: Ints, L: tl.constexpr) -> Tensor:
    return (sample * (size[0] * size[1] * size[2])).to(tl.int64) * L.x_pitch


@triton.jit
def store_tile(
    y: Tensor, operands: Ints, tile: Tensor, place: Ints, batch: Tensor, out: Ints, L: tl.constexpr, E: tl.constexpr
) -> None:
    """Store a [pixels, filters] tile in the result's layout. `place` is its pixels, its filters and their mask."""
    K: tl.constexpr = L.groups * L.filters
    pixel, k, k_mask = place
    tile = tile.to(y.dtype.element_ty)
    plane = out[0] * out[1] * out[2]
    if L.y_last:
        mask = (pixel < batch * plane)[:, None] & k_mask[None, :]
        store_rows(y, operands, pixel, (L.y_pitch, L.operand_pitch), (k[None, :], k_mask[None, :]), tile, mask, E)
    elif plane % 8 == 0:
        # A branch, not a second kernel: `// 8 * 8` proves to the compiler that 16-byte stores are safe.
        _store_planes(y, operands, tile, place, batch, plane // 8 * 8, K, E)
    else:
        _store_planes(y, operands, tile, place, batch, plane, K, E)


@triton.jit
def _store_planes(
    y: Tensor,
    operands: Ints,
    tile: Tensor,
    place: Ints,
    batch: Tensor,
    plane: Tensor,
    K: tl.constexpr,
    E: tl.constexpr,
) -> None:
    pixel, k, k_mask = place
    start = (pixel // plane * plane).to(tl.int64) * K + pixel % plane
    offset = tl.expand_dims(start, 1 - LANE_AXIS) + tl.expand_dims(k.to(tl.int64) * plane, LANE_AXIS)
    mask = tl.expand_dims(pixel < batch * plane, 1 - LANE_AXIS) & tl.expand_dims(k_mask, LANE_AXIS)
    filters = (tl.expand_dims(k, LANE_AXIS), tl.expand_dims(k_mask, LANE_AXIS))
    store_result(y, operands, offset, filters, pixels_first(tile, LANE_AXIS), mask, E)


@triton.jit
def pixels_first(tile: Tensor, PIXEL_AXIS: tl.constexpr) -> Tensor:
    """Turn a tile whose pixels lie along PIXEL_AXIS so that they lie along axis 0, or back."""
    return tl.trans(tile) if PIXEL_AXIS == 1 else tile


@triton.jit
def round_to_tf32(value: Tensor) -> Tensor:
    """Rounds to the nearest TF32 value.

    Tensor cores cut the low bits off, which has over twice the error of cuDNN's rounding.
    """
    return tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [value], tl.float32, True, 1)
