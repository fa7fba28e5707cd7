"""A 1×1 layer on Hopper with a prologue and an epilogue, in Gluon. Such a call is bound by memory.

One warp has TMA load everything, in the order in which it is needed: the input, the prologue's tensors, the weight and
the epilogue's tensors. All share one ring of slots of 16 KB, so whichever side has the most bytes gets the most in
flight.

A tile is 128 pixels × 128 filters. Two warpgroups each take half of the pixels. They never wait for
each other, so one can multiply while the other runs steps. Blocks are persistent and keep to their filters, so the sums
of the statistics stay in registers until the end.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper as sm90
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .common import Ints, Tensor, await_inputs
from .epilogue import add_terms, load_operands, merge_sums, rebuild, run_steps, store_moments
from .hopper import sync_warps, tma_load
from .ptx import narrow

SIDE = gl.constexpr(128)  # the pixels of a tile, and its filters
DEPTH = gl.constexpr(64)  # the channels of a step. A slot holds SIDE × DEPTH values, either way round
HALF = gl.constexpr(64)  # the pixels of a warpgroup
SLOTS = gl.constexpr(12)
_SLOT_BYTES = gl.constexpr(16384)
_MMA = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16]))
# In both of these a thread has eight neighbouring channels.
_INPUT_ROWS = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
_RESULT_ROWS = gl.constexpr(gl.BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0]))
_GROUP = gl.constexpr(8)  # the rows of the result that a warpgroup holds at once
_COLUMNS = gl.constexpr(gl.BlockedLayout([8, 1], [1, 32], [1, 4], [1, 0]))  # a thread has one filter of such a group

tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global  # renamed after Triton 3.7


@gluon.jit
def pointwise(
    inputs: Ints,
    w_map: Tensor,
    tensors: Ints,
    bias: Tensor,
    y: Tensor,
    rebuilt: Tensor,
    kept: Tensor,
    moments: Tensor,
    before: Ints,
    after: Ints,
    shape: Ints,
    P: gl.constexpr,
    E: gl.constexpr,
    SWAPPED: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """`inputs` are the maps of the input and of the prologue's tensors, and `tensors` those of the epilogue's.

    `before` and `after` are the vectors of prologue and epilogue. A SWAPPED weight is channels × filters. The
    prologue's result is also stored, if there is a map `kept`. Each warpgroup leaves one entry of `moments`.
    """
    slots = gl.allocate_shared_memory(inputs[0].dtype, [SLOTS, SIDE, DEPTH], inputs[0].layout)
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=2)
    sm90.fence_async_shared()
    ring = (slots, full, empty)
    gl.warp_specialize(
        [
            (_compute, (ring, shape, bias, y, rebuilt, kept, moments, before, after, 0, P, E, SWAPPED, OVERLAP)),
            (_compute, (ring, shape, bias, y, rebuilt, kept, moments, before, after, 1, P, E, SWAPPED, OVERLAP)),
            (_load, (ring, shape, inputs, w_map, tensors, E, SWAPPED, OVERLAP)),
        ],
        [4, 1],
        [232, 40],
    )


@gluon.jit
def _share(shape: Ints) -> Ints:
    """This block's first filter, its first pixel, and the distance between its tiles."""
    first_filter = gl.program_id(0) % shape.filter_tiles * SIDE
    return first_filter, gl.program_id(0) // shape.filter_tiles * SIDE, gl.num_programs(0) // shape.filter_tiles * SIDE


@gluon.jit
def _load(
    ring: Ints,
    shape: Ints,
    inputs: Ints,
    w_map: Tensor,
    tensors: Ints,
    E: gl.constexpr,
    SWAPPED: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    k, first_pixel, spacing = _share(shape)
    used = gl.to_tensor(0)  # counts slots, lap after lap
    await_inputs(OVERLAP)
    for pixel in range(first_pixel, shape.pixels, spacing):
        for channel in range(0, shape.channels, DEPTH):
            for n in gl.static_range(len(inputs)):
                used = _fill(ring, used, inputs[n], pixel, channel, False)
            if SWAPPED:
                used = _fill(ring, used, w_map, channel, k, True)
            else:
                used = _fill(ring, used, w_map, k, channel, False)
        for half in gl.static_range(2):
            for n in gl.static_range(E.tensors):
                used = _fill(ring, used, tensors[n], pixel + half * HALF, k, True)


@gluon.jit
def _fill(ring: Ints, used: Tensor, source: Tensor, row: Tensor, column: Tensor, WIDE: gl.constexpr) -> Tensor:
    _, full, empty = ring
    mbarrier.wait(empty.index(used % SLOTS), (used // SLOTS & 1) ^ 1)  # a fresh barrier lets phase 1 pass
    arrival = full.index(used % SLOTS)
    mbarrier.expect(arrival, _SLOT_BYTES)
    tma_load(source, [row, column], arrival, _slot(ring, used, WIDE))
    return used + 1


@gluon.jit
def _slot(ring: Ints, used: Tensor, WIDE: gl.constexpr) -> Tensor:
    slot = ring[0].index(used % SLOTS)
    if WIDE:
        return slot._reinterpret(slot.dtype, [DEPTH, SIDE], slot.layout)
    else:
        return slot


@gluon.jit
def _receive(ring: Ints, used: Tensor, WIDE: gl.constexpr) -> Tensor:
    mbarrier.wait(ring[1].index(used % SLOTS), used // SLOTS & 1)
    return _slot(ring, used, WIDE)


@gluon.jit
def _release(ring: Ints, first: Tensor, COUNT: gl.constexpr, needed: Tensor) -> None:
    """Hands some slots back. One thread signals for its warpgroup, so the warps must have met since they read them."""
    for n in gl.static_range(COUNT):
        mbarrier.arrive(ring[2].index((first + n + SLOTS) % SLOTS), pred=needed)


@gluon.jit
def _compute(
    ring: Ints,
    shape: Ints,
    bias: Tensor,
    y: Tensor,
    rebuilt: Tensor,
    kept: Tensor,
    moments: Tensor,
    before: Ints,
    after: Ints,
    ROLE: gl.constexpr,
    P: gl.constexpr,
    E: gl.constexpr,
    SWAPPED: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """ROLE says which half of the pixels this warpgroup has."""
    k, first_pixel, spacing = _share(shape)
    filters = shape.filters // 8 * 8
    stage = gl.allocate_shared_memory(ring[0].dtype, [HALF, SIDE], ring[0].layout)
    zeros = gl.zeros([_GROUP, SIDE], gl.float32, _RESULT_ROWS)
    state = (zeros, zeros, zeros)  # the two sums of the statistics, and their pivot
    rows = gl.to_tensor(0)  # of the result that it has stored
    used = gl.to_tensor(0)
    await_inputs(OVERLAP)
    for tile_pixel in range(first_pixel, shape.pixels, spacing):
        pixel = tile_pixel + ROLE * HALF
        total, used = _multiply(ring, used, pixel, shape, kept, before, ROLE, P, SWAPPED)
        if bias is not None:
            own = k + gl.arange(0, SIDE, gl.SliceLayout(0, _MMA))
            total += gl.load(bias + own, own < filters, 0.0).to(gl.float32)[None, :]
        stage.store(narrow(total, y))
        sync_warps()
        place = (pixel, k, shape.pixels, filters, shape.pitch // 8 * 8, tile_pixel == first_pixel)
        state = _finish(ring, used, stage, state, place, y, rebuilt, after, ROLE, E)
        used += 2 * E.tensors
        rows += gl.maximum(gl.minimum(shape.pixels - pixel, HALF), 0)

    if E.has_statistics:
        row = gl.arange(0, _GROUP, gl.SliceLayout(1, _COLUMNS))[:, None]
        counts = gl.zeros([_GROUP, SIDE], gl.float32, _COLUMNS) + ((rows - row + _GROUP - 1) // _GROUP).to(gl.float32)
        sums = (gl.convert_layout(state[0], _COLUMNS), gl.convert_layout(state[1], _COLUMNS))
        found = merge_sums(sums, gl.convert_layout(state[2], _COLUMNS), counts, E)
        columns = k + gl.arange(0, SIDE, gl.SliceLayout(0, _COLUMNS))
        store_moments(moments, first_pixel // HALF + ROLE, found, columns, (columns < filters, filters))


@gluon.jit
def _multiply(
    ring: Ints,
    used: Tensor,
    pixel: Tensor,
    shape: Ints,
    kept: Tensor,
    operands: Ints,
    ROLE: gl.constexpr,
    P: gl.constexpr,
    SWAPPED: gl.constexpr,
) -> Ints:
    """The sums of half a tile, and the count of slots after it.

    The fence after a prologue waits for all that the thread has asked of global memory. So the next step's vectors are
    loaded only after it, and TMA stores the prologue's result.
    """
    STEP: gl.constexpr = 2 + P.tensors  # slots
    total = gl.zeros([HALF, SIDE], gl.float32, _MMA)
    vectors = _load_vectors(operands, gl.to_tensor(0), shape, P)
    for channel in range(0, shape.channels, DEPTH):
        x = _receive(ring, used, False).slice(ROLE * HALF, HALF)
        if P.changes_values:  # while the step before still multiplies
            _run_prologue(ring, used, x, vectors, ROLE, P)
            total = sm90.warpgroup_mma_wait(0, (total,))
            if kept is not None:
                tma.store_wait(0)
            sm90.fence_async_shared()
            sync_warps()
            if kept is not None:
                tma_store(kept, [pixel, channel], x)
            vectors = _load_vectors(operands, channel + DEPTH, shape, P)
        w = _receive(ring, used + STEP - 1, SWAPPED)
        total = sm90.warpgroup_mma(x, w if SWAPPED else w.permute((1, 0)), total, is_async=True)
        total = sm90.warpgroup_mma_wait(1, (total,))
        if not P.changes_values:
            sync_warps()
        _release_step(ring, used - STEP, channel > 0, STEP)
        _release(ring, used + 1, P.tensors, True)
        used += STEP
    total = sm90.warpgroup_mma_wait(0, (total,))
    if kept is not None:
        tma.store_wait(0)
    sync_warps()
    _release_step(ring, used - STEP, True, STEP)
    return total, used


@gluon.jit
def _release_step(ring: Ints, first: Tensor, needed: Tensor, STEP: gl.constexpr) -> None:
    """Hands back the two slots that a step's wgmma read."""
    _release(ring, first, 1, needed)
    _release(ring, first + STEP - 1, 1, needed)


@gluon.jit
def _load_vectors(operands: Ints, channel: Tensor, shape: Ints, P: gl.constexpr) -> Ints:
    c = channel // DEPTH * DEPTH + gl.arange(0, DEPTH, gl.SliceLayout(0, _INPUT_ROWS))[None, :]
    return load_operands(operands, 0, P.vectors, c, c < shape.channels // 8 * 8)


@gluon.jit
def _run_prologue(ring: Ints, used: Tensor, x: Tensor, vectors: Ints, ROLE: gl.constexpr, P: gl.constexpr) -> None:
    """Changes `x` in place. Past the last channel it stays finite, and meets zeros of the weight."""
    tensors: Ints = ()
    for n in gl.static_range(P.tensors):
        tensors += (_receive(ring, used + 1 + n, False).slice(ROLE * HALF, HALF).load(_INPUT_ROWS).to(gl.float32),)
    tensors += (used,)
    x.store(run_steps(x.load(_INPUT_ROWS).to(gl.float32), tensors, vectors, P).to(x.dtype))


@gluon.jit
def _finish(
    ring: Ints,
    used: Tensor,
    stage: Tensor,
    state: Ints,
    place: Ints,
    y: Tensor,
    rebuilt: Tensor,
    operands: Ints,
    ROLE: gl.constexpr,
    E: gl.constexpr,
) -> Ints:
    """Runs the epilogue on what waits in `stage`, and stores it. Returns the new state of the statistics."""
    pixel, first_filter, pixels, filters, pitch, is_first = place
    k = first_filter + gl.arange(0, SIDE, gl.SliceLayout(0, _RESULT_ROWS))[None, :]
    row = gl.arange(0, _GROUP, gl.SliceLayout(1, _RESULT_ROWS))[:, None]
    vectors = load_operands(operands, 0, E.vectors, k, k < filters)
    y += pixel.to(gl.int64) * pitch + (row * pitch + k)
    sums, pivot = (state[0], state[1]), state[2]
    slots: Ints = (stage,)
    for n in gl.static_range(2 * E.tensors):  # the other half's too, so that no barrier's phase is missed
        slots += (_receive(ring, used + n, True),)
    if E.tensors > 0:
        sync_warps()
        _release(ring, used + (1 - ROLE) * E.tensors, E.tensors, True)
    for group in gl.static_range(HALF // _GROUP):
        inside = row < pixels - pixel - group * _GROUP
        tile = stage.slice(group * _GROUP, _GROUP).load(_RESULT_ROWS)
        tensors: Ints = ()
        for n in gl.static_range(E.tensors):
            slot = slots[1 + ROLE * E.tensors + n]
            tensors += (slot.slice(group * _GROUP, _GROUP).load(_RESULT_ROWS).to(gl.float32),)
        tensors += (k,)
        if E.changes_values:
            tile = narrow(run_steps(tile.to(gl.float32), tensors, vectors, E), y)
        gl.store(y + group * _GROUP * pitch, tile, inside & (k < filters))
        if E.rebuilds:
            own = (pixel + group * _GROUP).to(gl.int64) * filters + (row * filters + k)
            gl.store(rebuilt + own, narrow(rebuild(tensors, vectors, E), y), inside & (k < filters))
        if E.has_statistics:
            if group == 0:
                pivot = gl.where(is_first & inside, tile.to(gl.float32), pivot)
            sums = add_terms(sums, tile.to(gl.float32), pivot, inside, tensors, vectors, E)
    if E.tensors > 0:
        sync_warps()
        _release(ring, used + ROLE * E.tensors, E.tensors, True)
    return sums[0], sums[1], pivot
