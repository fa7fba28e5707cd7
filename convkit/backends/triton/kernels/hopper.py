"""The implicit GEMM for Hopper, in Gluon: one warp feeds TMA loads to the warps that run wgmma.

A tile of pixels is a box of samples × depth × height × width. A tap is the same box, shifted; TMA
fills what falls outside the input with zeros, which is the padding. Every size is a run-time
argument, so one compiled tile serves all layers. Blocks are persistent: the loads of the next tile
run while this one is stored. A tile of a transposed layer lies within one phase.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper as sm90
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .common import Ints, Tensor, await_inputs, prefetch_weight
from .hopper_tiles import begin, divide, finish, locate

# Both were renamed after Triton 3.6.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
sync_warps = getattr(gl, "barrier", None) or gl.thread_barrier


@gluon.jit
def hopper(
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    moments: Tensor,
    partial: Tensor,
    work: Ints,
    boxes: Ints,
    out: Ints,
    axes: Ints,
    prefetched: Ints,
    x_map: Tensor,
    w_map: Tensor,
    tail_map: Tensor,
    T: gl.constexpr,
    E: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Convolves tile after tile, from a box of the input for each tap.

    `boxes` and `axes` have an entry each for depth, height and width. A split reduction stores fp32 sums in `partial`,
    [splits, pixels, filters], and leaves `y` alone.
    """
    prefetch_weight(w, prefetched, OVERLAP)
    xs = gl.allocate_shared_memory(x_map.dtype, [T.stages, 1, 1, 1, T.pixels, T.depth], x_map.layout)
    ws = gl.allocate_shared_memory(w_map.dtype, [T.stages, 1, T.filters, T.depth], w_map.layout)
    if T.tail:
        tails = gl.allocate_shared_memory(w_map.dtype, [T.stages, 1, T.tail, T.depth], w_map.layout)
    else:
        tails = ws
        tail_map = w_map
    full = gl.allocate_shared_memory(gl.int64, [T.stages, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [T.stages, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(T.stages):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    sm90.fence_async_shared()

    # A tuple cannot hold None. `E` says which of these two exist.
    targets = (y, partial, y if operands is None else operands, partial if moments is None else moments)
    ring = (xs, ws, tails, full, empty)
    shape = (work, boxes, out, axes)
    gl.warp_specialize(
        [
            (_multiply, (ring, shape, bias, targets, T, E, OVERLAP)),
            (_load, (ring, shape, x_map, w_map, tail_map, T, OVERLAP)),
        ],
        [1],
        [T.loader_registers],
    )


@gluon.jit
def _load(
    ring: Ints, shape: Ints, x_map: Tensor, w_map: Tensor, tail_map: Tensor, T: gl.constexpr, OVERLAP: gl.constexpr
) -> None:
    xs, ws, tails, full, empty = ring
    work, axes = shape[0], shape[3]
    channels, filters = work.channels, work.filters
    chunks = gl.cdiv(channels, T.depth)
    slot = 0
    phase = 1  # a fresh barrier lets phase 1 pass: the ring starts empty
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        origin, group, k, walks, first, steps, _ = locate(item, shape, T)
        low, high = (walks[0][0], walks[1][0], walks[2][0]), (walks[0][1], walks[1][1], walks[2][1])
        k += group * filters
        tap, chunk = divide(first, chunks)
        tap, s = divide(tap, high[2] - low[2])
        t, r = divide(tap, high[1] - low[1])
        t, r, s = low[0] + t, low[1] + r, low[2] + s
        await_inputs(OVERLAP)
        for _step in range(steps):
            d, h, w = (
                walks[0][2] + t * axes[0].dilation,
                walks[1][2] + r * axes[1].dilation,
                walks[2][2] + s * axes[2].dilation,
            )
            c = chunk * T.depth
            index = _tap(t, walks[0], axes[0], T) * axes[1].kernel + _tap(r, walks[1], axes[1], T)
            index = index * axes[2].kernel + _tap(s, walks[2], axes[2], T)
            mbarrier.wait(empty.index(slot), phase)
            arrival = full.index(slot)
            mbarrier.expect(arrival, T.stage_bytes)
            tma_load(x_map, [origin[0], d, h, w, group * channels + c], arrival, xs.index(slot))
            tma_load(w_map, [k, index, c], arrival, ws.index(slot))
            if T.tail:
                tma_load(tail_map, [k + T.filters, index, c], arrival, tails.index(slot))

            chunk, carry = _count(chunk, 1, 0, chunks)
            s, carry = _count(s, carry, low[2], high[2])
            r, carry = _count(r, carry, low[1], high[1])
            t += carry
            slot, carry = _count(slot, 1, 0, T.stages)
            phase ^= carry


@gluon.jit
def _multiply(
    ring: Ints, shape: Ints, bias: Tensor, targets: Ints, T: gl.constexpr, E: gl.constexpr, OVERLAP: gl.constexpr
) -> None:
    xs, ws, tails, full, empty = ring
    work = shape[0]
    slot = 0
    phase = 0
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        origin, group, k, _, _, steps, split = locate(item, shape, T)
        await_inputs(OVERLAP)
        total = begin(bias, group, k, split, work.filters, T.filters, T)
        if T.tail:
            rest = begin(bias, group, k + T.filters, split, work.filters, T.tail, T)
        for step in range(steps):
            mbarrier.wait(full.index(slot), phase)
            x = xs.index(slot).reshape([T.pixels, T.depth])
            total = _mma(x, ws.index(slot).reshape([T.filters, T.depth]), total, T)
            # This step stays in flight while the one before it hands its slot back.
            if T.tail:
                rest = _mma(x, tails.index(slot).reshape([T.tail, T.depth]), rest, T)
                total, rest = sm90.warpgroup_mma_wait(2, (total, rest))
            else:
                total = sm90.warpgroup_mma_wait(1, (total,))
            _release_previous(empty, slot, step > 0, T)
            slot, carry = _count(slot, 1, 0, T.stages)
            phase ^= carry
        if T.tail:
            total, rest = sm90.warpgroup_mma_wait(0, (total, rest))
        else:
            total = sm90.warpgroup_mma_wait(0, (total,))
        _release_previous(empty, slot, steps > 0, T)

        finish(targets, total, (origin, group, k, split), shape, T, E)
        if T.tail:
            finish(targets, rest, (origin, group, k + T.filters, split), shape, T, E)


@gluon.jit
def _tap(number: Tensor, walk: Ints, axis: Ints, T: gl.constexpr) -> Tensor:
    """The tap of a step. A phase goes through its taps backwards, so that it goes through the input forwards."""
    if T.transposed:
        return walk[3] - number * axis.stride
    else:
        return number


@gluon.jit
def _mma(x: Tensor, w: Tensor, total: Tensor, T: gl.constexpr) -> Tensor:
    if T.swap:
        return sm90.warpgroup_mma(w, x.permute((1, 0)), total, is_async=True)
    else:
        return sm90.warpgroup_mma(x, w.permute((1, 0)), total, is_async=True)


@gluon.jit
def _release_previous(empty: Tensor, slot: Tensor, needed: Tensor, T: gl.constexpr) -> None:
    """Frees the slot before this one. One thread signals for all, so every warp must have finished reading the slot."""
    sync_warps()
    mbarrier.arrive(empty.index(gl.where(slot == 0, T.stages, slot) - 1), pred=needed)


@gluon.jit
def _count(value: Tensor, carry: Tensor, low: Tensor, high: Tensor) -> Ints:
    """Advances one digit of an odometer, which spares the loop its divisions."""
    wraps = value + carry == high
    return gl.where(wraps, low, value + carry), wraps.to(gl.int32)
