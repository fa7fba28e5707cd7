"""Dense layers of stride 1 on Hopper, in Gluon: a patch of the input is loaded once, with its halo, for all its taps.

Warp roles. One warp loads patches by TMA, whose zero fill is the padding, and one loads the weights a tap at a time.
Two warpgroups run wgmma. They take tiles in turns, so that one multiplies while the other stores. If there is a
prologue, or padding other than zeros, a third warpgroup prepares each patch for them.

Pipeline. Blocks are persistent, and patches and weights each have a ring. A patch holds one chunk of channels at one
depth, a pixel to a row of shared memory, so a tap is the same operand moved by some rows. Weights that fit in their
ring are loaded only once. Two blocks with the same pixels may form a cluster, and share their patches by multicast.
Patches at a depth that is all padding are skipped. The first planes may come from a second tensor, the history.

A strided transposed layer runs by phases, each a plain layer on some of the taps. They count as tiles of filters.

Constraints. Input and weight are channels-last with rows of whole vectors, and there is one group. Every size is a
run-time argument, so one compiled tile serves all layers.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import halo_patches, ptx, ring
from .common import Ints, Tensor, await_inputs, prefetch_weight
from .halo_store import begin, store
from .halo_tiles import filters_and_phase, first_corner, live_planes, locate, plane_of_tap, tap_of_weight
from .ring import divide

MAX_PATCHES = gl.constexpr(8)  # their barriers come first, then the weights', and last the two for taking turns
MAX_WEIGHTS = gl.constexpr(54)  # prepared patches have a second barrier each, in place of the last weights'
PREPARED_REGISTERS = gl.constexpr(200)  # what is then left for a thread that multiplies


@gluon.jit
def halo(
    x_map: Tensor,
    w_map: Tensor,
    history_map: Tensor,
    x: Tensor,
    vectors: Ints,
    source: Ints,
    w: Tensor,
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    moments: Tensor,
    work: Ints,
    taps: Ints,
    patch: Ints,
    memory: Ints,
    out: Ints,
    prefetched: Ints,
    T: gl.constexpr,
    P: gl.constexpr,
    E: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Convolves tile after tile, each from one patch of the input.

    The named tuples of `planning/halo.py` describe `source`, `work`, `taps`, `patch`, `memory` and `out`. `vectors`
    are those of the prologue `P`.
    """
    prefetch_weight(w, prefetched, OVERLAP)
    patches, weights = _rings(memory, T)
    ring.init(patches, 4 * memory.cluster)
    ring.init(weights, 4)
    if ptx.warp_id() >= 2:
        ptx.init_barrier(_turn(ptx.warp_id() - 2, T), 4)
    if T.prepares:
        for index in range(ptx.warp_id(), memory.patches, 4):
            ptx.init_barrier(_prepared(index, T), 4)
    ptx.fence_barriers()
    shape = (work, taps, patch, memory, out)
    if T.prepares:
        gl.warp_specialize(
            [
                (_multiply, (bias, y, operands, moments, shape, 0, T, E, OVERLAP)),
                (_multiply, (bias, y, operands, moments, shape, 1, T, E, OVERLAP)),
                (_prepare_patches, (x, vectors, source, shape, T, P, OVERLAP)),
                (_load_patches, (shape, T, OVERLAP)),
                (_load_weights, (shape, T, OVERLAP)),
            ],
            [4, 4, 1, 1],
            [PREPARED_REGISTERS, 80, 32, 32],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (bias, y, operands, moments, shape, 0, T, E, OVERLAP)),
                (_multiply, (bias, y, operands, moments, shape, 1, T, E, OVERLAP)),
                (_load_patches, (shape, T, OVERLAP)),
                (_load_weights, (shape, T, OVERLAP)),
                (_meet, (memory,)),
            ],
            [4, 1, 1, 2],
            [232, 40, 40, 40],
        )


@gluon.jit
def _rings(memory: Ints, T: gl.constexpr) -> Ints:
    base = ptx.shared_base(T.reserved_bytes)
    first = base + ring.BARRIER_BYTES
    patches = (first, memory.patch_bytes, memory.patches, base)
    weights = (first + memory.patch_bytes * memory.patches, T.weight_bytes, memory.weights, base + 8 * MAX_PATCHES)
    return patches, weights


@gluon.jit
def _join(memory: Ints, T: gl.constexpr) -> Tensor:
    """Waits until the cluster's barriers are made, and returns the `mate` of the patches' ring."""
    _meet(memory)
    return ptx.distance_to_mate(ptx.shared_base(T.reserved_bytes)) * (memory.cluster - 1)


@gluon.jit
def _meet(memory: Ints) -> None:
    """Waits for the whole cluster. Every warp must call this, so it is also the role of the two idle warps."""
    if memory.cluster > 1:
        ptx.meet_cluster()


@gluon.jit
def _turn(group: Tensor, T: gl.constexpr) -> Tensor:
    """The barrier that lets a warpgroup start on its next tile."""
    return ptx.shared_base(T.reserved_bytes) + 8 * (MAX_PATCHES + MAX_WEIGHTS + group)


@gluon.jit
def _prepared(index: Tensor, T: gl.constexpr) -> Tensor:
    """The barrier that says that a patch is prepared."""
    return ptx.shared_base(T.reserved_bytes) + 8 * (MAX_WEIGHTS + index)


@gluon.jit
def _load_patches(shape: Ints, T: gl.constexpr, OVERLAP: gl.constexpr) -> None:
    work, _, patch, memory, _ = shape
    x_map = ptx.tensor_map("halo", 0)
    ptx.prefetch(x_map)
    patches, cursor = _rings(memory, T)[0], ring.start()
    mate = _join(memory, T)
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        w, h, d, sample = first_corner(item, shape, T)
        first, count = live_planes(item, shape, T)
        await_inputs(OVERLAP)
        for t in range(first, first + count):
            plane, plane_map = plane_of_tap(d, t, shape, T), x_map
            if T.has_history:
                is_past = plane < work.history
                plane_map = gl.where(is_past, ptx.tensor_map("halo", 2), x_map)
                plane = gl.where(is_past, plane, plane - work.history)
            for chunk in range(work.chunks):
                target, full = ring.acquire(patches, cursor, patch.boxes * patch.box_rows * T.row_bytes)
                for box in range(patch.boxes):
                    corner = (chunk * T.depth, w + box * patch.box_rows, h, plane, sample)
                    ring.load(target + box * patch.box_rows * T.row_bytes, plane_map, full, corner, cursor, mate)
                cursor = ring.step(patches, cursor)
    ring.drain(patches, cursor, mate)


@gluon.jit
def _prepare_patches(
    x: Tensor, vectors: Ints, source: Ints, shape: Ints, T: gl.constexpr, P: gl.constexpr, OVERLAP: gl.constexpr
) -> None:
    work, _, patch, memory, _ = shape
    patches, cursor = _rings(memory, T)[0], ring.start()
    fetched = gl.to_tensor(-1)
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        w, h, d, sample = first_corner(item, shape, T)
        first, count = live_planes(item, shape, T)
        own = sample * source.channels * P.by_sample  # where its vectors start
        await_inputs(OVERLAP)
        if P.vectors > 0:  # noqa: SIM102 (the outer test is made at compile time)
            if own != fetched:
                halo_patches.fetch_vectors(vectors, own, source.channels, P)
                fetched = own
        real = halo_patches.real_rows((0, w, h), patch, source, T)
        for t in range(first, first + count):
            plane = plane_of_tap(d, t, shape, T)
            rows = gl.where((plane >= 0) & (plane < source.depth), patch.rows, 0)
            for chunk in range(work.chunks):
                loaded = halo_patches.load_vectors(vectors, own, chunk * T.depth, source.channels, T, P)
                target = ring.receive(patches, cursor)[0]
                if T.border != 0:
                    halo_patches.fill_border(target, x, (chunk * T.depth, w, h, plane, sample), patch, source, T)
                if P.changes_values:
                    halo_patches.run_prologue(target, loaded, rows, real, T, P)
                ptx.publish(_prepared(cursor[0], T))
                cursor = ring.step(patches, cursor)


@gluon.jit
def _load_weights(shape: Ints, T: gl.constexpr, OVERLAP: gl.constexpr) -> None:
    work, taps, _, memory, _ = shape
    w_map = ptx.tensor_map("halo", 1)
    ptx.prefetch(w_map)
    weights, cursor = _rings(memory, T)[1], ring.start()
    _meet(memory)
    plane = taps.kernel[1] * taps.kernel[2]
    end = gl.where(memory.resident != 0, gl.program_id(0) + 1, work.items)
    for item in range(gl.program_id(0), end, gl.num_programs(0)):
        k, phase = filters_and_phase(divide(item, work.filter_tiles)[1], shape, T)
        first, count = gl.to_tensor(0), taps.kernel[0]
        if memory.resident == 0:
            first, count = live_planes(item, shape, T)
        await_inputs(OVERLAP)
        for t in range(first, first + count):
            for chunk in range(work.chunks):
                for tap in range(t * plane, (t + 1) * plane):
                    target, full = ring.acquire(weights, cursor, T.weight_bytes)
                    corner = (chunk * T.depth, tap_of_weight(tap, phase, taps, T), k)
                    ptx.tma_load(target, w_map, full, corner, False)
                    cursor = ring.step(weights, cursor)
    if T.skips_planes:  # the block must not end while weights that none of its tiles needs are on their way
        for index in range(memory.resident * memory.weights):
            ring.receive(weights, (index, gl.to_tensor(0)))


@gluon.jit
def _multiply(
    bias: Tensor,
    y: Tensor,
    operands: Ints,
    moments: Tensor,
    shape: Ints,
    GROUP: gl.constexpr,
    T: gl.constexpr,
    E: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Computes every other tile of the block. Its cursors skip the buffers of the tiles between."""
    work, taps, patch, memory, out = shape
    patches, weights = _rings(memory, T)
    x_cursor, w_cursor = ring.start(), ring.start()
    mate = _join(memory, T)
    plane = taps.kernel[1] * taps.kernel[2]
    turn_parity = gl.to_tensor(1 - GROUP)
    if GROUP == 1:
        skipped = live_planes(gl.program_id(0), shape, T)[1] * work.chunks
        x_cursor, w_cursor = ring.skip(patches, x_cursor, skipped), ring.skip(weights, w_cursor, skipped * plane)

    for item in range(gl.program_id(0) + GROUP * gl.num_programs(0), work.items, 2 * gl.num_programs(0)):
        place = locate(item, shape, T)
        first, count = live_planes(item, shape, T)
        skipped = live_planes(item + gl.num_programs(0), shape, T)[1] * work.chunks
        if T.skips_planes:
            w_cursor = (gl.where(memory.resident != 0, first * work.chunks * plane, w_cursor[0]), w_cursor[1])
        await_inputs(OVERLAP)
        totals = begin(bias, place[1], out.filters, T)
        ptx.wait(_turn(GROUP, T), turn_parity)
        turn_parity ^= 1
        # A step stays in flight while the one before it hands its buffers back.
        x_held, w_held = gl.to_tensor(0), gl.to_tensor(0)
        for _load in range(count * work.chunks):
            if T.prepares:
                ptx.wait(_prepared(x_cursor[0], T), x_cursor[1])
            pixels, x_empty = ring.receive(patches, x_cursor)
            x_cursor = ring.step(patches, x_cursor)
            for r in range(taps.kernel[1]):
                for s in range(taps.kernel[2]):
                    # Resident weights stay in their first lap.
                    filters, w_empty = ring.receive(weights, (w_cursor[0], w_cursor[1] & ~memory.resident))
                    w_cursor = ring.step(weights, w_cursor)
                    shift = (r * taps.dilation[1] * patch.pitch + s * taps.dilation[2]) * T.row_bytes
                    totals = _add_tap(totals, pixels + shift, filters, patch, T)
                    ptx.wait_for_earlier_wgmmas()
                    ptx.arrive(w_held)
                    ptx.arrive_in_pair(gl.where(r + s == 0, x_held, 0), mate)
                    w_held = gl.where(memory.resident != 0, 0, w_empty)
            x_held = x_empty
        ptx.arrive(_turn(1 - GROUP, T))
        x_cursor, w_cursor = ring.skip(patches, x_cursor, skipped), ring.skip(weights, w_cursor, skipped * plane)
        ptx.wait_for_wgmmas()
        ptx.arrive(w_held)
        ptx.arrive_in_pair(x_held, mate)
        store(y, operands, moments, totals, place, patch, taps, out, T, E)


@gluon.jit
def _add_tap(totals: Ints, pixels: Tensor, filters: Tensor, patch: Ints, T: gl.constexpr) -> Ints:
    x = ptx.descriptor(pixels, patch.group_rows * T.row_bytes, 16, T.row_bytes)
    w = ptx.descriptor(filters, 8 * T.row_bytes, 16, T.row_bytes)
    ptx.begin_wgmmas()
    for column in gl.static_range(0, T.row_bytes, 32):
        added: Ints = ()
        for block in gl.static_range(T.blocks):
            rows, columns = ptx.advance(x, patch.block_rows[block] * T.row_bytes + column), ptx.advance(w, column)
            if T.swap:
                rows, columns = columns, rows
            added += (ptx.wgmma(totals[block], rows, columns, T.kind, False),)
        totals = added
    ptx.commit_wgmmas()
    return totals
