"""The gradients of a dense layer's weight and bias on Hopper, in Gluon: `dy.T @ x` for several taps from one patch.

Warp roles. One warp loads a box of the result's gradient and its patch of the input by TMA. Up to three warpgroups
run wgmma, each on 64 filters × some *atoms*. An atom is a chunk of channels at one tap. In a 3×3 layer a warpgroup has
one column of the kernel, and its three atoms are the same patch, a line apart.

Pipeline. One ring. A block takes tiles of the weight, each with a share of the boxes. Several shares leave fp32
partial sums for `sum_gradients`. The warpgroups add up the bias's gradient while their wgmmas run.

Constraints. Half precision, since wgmma transposes no other type; one group; both tensors channels-last with rows of
whole vectors. Every size is a run-time argument.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx, ring
from .common import Ints, Tensor, await_inputs
from .ring import divide


@gluon.jit
def halo_gradient(
    x_map: Tensor,
    dy_map: Tensor,
    dy_right_map: Tensor,
    dy_bottom_map: Tensor,
    dy_corner_map: Tensor,
    dw: Tensor,
    db: Tensor,
    work: Ints,
    axes: Ints,
    stage: Ints,
    weight: Ints,
    T: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Sums tiles of the weight's gradient, several taps from each patch of the input.

    The planner's named tuples describe `work`, each of the `axes`, `stage` and `weight`. With `T.split`, `dw` and `db`
    are one buffer of partial sums, laid out as for the `gradient` kernel.
    """
    ring.init(_ring(stage, T), 4 * T.groups)
    ptx.fence_barriers()
    shape = (work, axes, stage, weight)
    if T.groups == 1:
        gl.warp_specialize([(_multiply, (dw, db, shape, 0, T, OVERLAP)), (_load, (shape, T, OVERLAP))], [1], [56])
    elif T.groups == 2:
        gl.warp_specialize(
            [
                (_multiply, (dw, db, shape, 0, T, OVERLAP)),
                (_multiply, (dw, db, shape, 1, T, OVERLAP)),
                (_load, (shape, T, OVERLAP)),
            ],
            [4, 1],
            [224, 56],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (dw, db, shape, 0, T, OVERLAP)),
                (_multiply, (dw, db, shape, 1, T, OVERLAP)),
                (_multiply, (dw, db, shape, 2, T, OVERLAP)),
                (_load, (shape, T, OVERLAP)),
            ],
            [4, 4, 1],
            [152, 152, 56],
        )


@gluon.jit
def _ring(stage: Ints, T: gl.constexpr) -> Ints:
    base = ptx.shared_base(T.reserved_bytes)
    return base + ring.BARRIER_BYTES, stage.bytes, stage.buffers, base


@gluon.jit
def _locate(item: Tensor, work: Ints, T: gl.constexpr) -> Ints:
    """A tile's first filter, channel and tap along each axis; its share; and that share's range of boxes."""
    item, k = divide(item, work.tiles[0])
    item, c = divide(item, work.tiles[1])
    item, t = divide(item, work.tiles[2])
    item, r = divide(item, work.tiles[3])
    split, s = divide(item, work.tiles[4])
    first = split * work.boxes_each + gl.minimum(split, work.boxes_over)
    last = first + work.boxes_each + (split < work.boxes_over).to(gl.int32)
    return (k * T.extent[0], c * T.extent[1], t, r * T.extent[3], s * T.extent[4]), split, first, last


@gluon.jit
def _load(shape: Ints, T: gl.constexpr, OVERLAP: gl.constexpr) -> None:
    work, axes, stage, _ = shape
    x_map = ptx.tensor_map("halo_gradient", 0)
    inner, right = ptx.tensor_map("halo_gradient", 1), ptx.tensor_map("halo_gradient", 2)
    bottom, corner = ptx.tensor_map("halo_gradient", 3), ptx.tensor_map("halo_gradient", 4)
    ptx.prefetch(x_map)
    ptx.prefetch(inner)
    stages, cursor = _ring(stage, T), ring.start()
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        origin, _split, first, last = _locate(item, work, T)
        k, c, t, r, s = origin
        await_inputs(OVERLAP)
        for box in range(first, last):
            rest, d = divide(box, axes[0].boxes)
            rest, column = divide(rest, axes[2].boxes)
            sample, line = divide(rest, axes[1].boxes)
            sample *= work.samples
            at_bottom, dy_h, x_h = _along(line, r, axes[1])
            at_right, dy_w, x_w = _along(column, s, axes[2])
            x_d = d * axes[0].stride + t * axes[0].dilation - axes[0].padding
            dy_map = gl.where(at_bottom, gl.where(at_right, corner, bottom), gl.where(at_right, right, inner))

            target, full = ring.acquire(stages, cursor, stage.loaded_bytes)
            for filters in gl.static_range(0, T.extent[0], 64):
                ptx.tma_load(target, dy_map, full, (k + filters, sample, dy_w, dy_h, d), False)
                target += stage.dy_bytes
            for channels in gl.static_range(0, T.extent[1], T.chunk):
                for phase in range(stage.phases):
                    ptx.tma_load(target, x_map, full, (c + channels, sample, x_w + phase, x_h, x_d), False)
                    target += stage.x_bytes
            cursor = ring.step(stages, cursor)


@gluon.jit
def _along(box: Tensor, tap: Tensor, axis: Ints) -> Ints:
    """Whether a box is the last of its axis, where it starts in its map of `dy`, and where its patch starts.

    Past the end of `dy` a zero would meet an input that the tap does not read, and 0 × inf is NaN. So the last box
    moves back to end with `dy`. Its map starts where the box before it ends, which makes their overlap zeros.
    """
    last = box == axis.boxes - 1
    start = gl.where(last, -axis.overhang, box * axis.side)
    place = box * axis.side - gl.where(last, axis.overhang, 0)
    return last, start, place * axis.stride + tap * axis.dilation - axis.padding


@gluon.jit
def _multiply(dw: Tensor, db: Tensor, shape: Ints, GROUP: gl.constexpr, T: gl.constexpr, OVERLAP: gl.constexpr) -> None:
    work, _, stage, weight = shape
    stages, cursor = _ring(stage, T), ring.start()
    dy_offset = stage.dy_bytes * (GROUP if T.group_step[0] else 0)
    own_row = dy_offset + ptx.row_offset()
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        origin, split, first, last = _locate(item, work, T)
        own = _moved(origin, GROUP, 0, T)
        sums_bias = own[1] + own[2] + own[3] + own[4] == 0
        total: Ints = ()
        for _atom in gl.static_range(T.atoms):
            total += (gl.zeros([64, T.chunk], gl.float32, ptx.accumulator_layout(T.chunk)),)
        total = ptx.pin(total)
        # The bias's sums, for even and odd filters. Rows are added a step after their load, which hides its latency.
        sums = (gl.zeros([16, 32], gl.float32, ptx.ROWS_LAYOUT), gl.zeros([16, 32], gl.float32, ptx.ROWS_LAYOUT))
        rows = gl.zeros([16, 32], gl.int32, ptx.ROWS_LAYOUT)
        held = gl.to_tensor(0)
        for _box in range(first, last):
            buffer, empty = ring.receive(stages, cursor)
            cursor = ring.step(stages, cursor)
            dy = ptx.descriptor(buffer + dy_offset, 1024, 16, 128)
            x = ptx.descriptor(buffer + stage.x_offsets[GROUP], stage.group_bytes, stage.atom_bytes, 2 * T.chunk)
            for step in range(stage.steps):
                ptx.begin_wgmmas()
                a, b = ptx.advance(dy, step * 2048), ptx.advance(x, step * 2 * stage.group_bytes)
                total = ptx.wgmma(total, a, b, T.kind, True)
                ptx.commit_wgmmas()
                if db is not None and sums_bias:
                    sums = _add_rows(sums, rows, T)
                    rows = ptx.load_rows(buffer + own_row + step * 2048)
                ptx.wait_for_earlier_wgmmas()
                ptx.arrive(gl.where(step == 0, held, 0))
            if db is not None and sums_bias:
                ptx.fence_reads()
            held = empty
        ptx.wait_for_wgmmas()
        ptx.arrive(held)

        await_inputs(OVERLAP)
        start = split * weight.split_size
        total = ptx.pin(total)
        for atom in gl.static_range(T.atoms):
            _store(dw + start // 8 * 8, total[atom], _moved(origin, GROUP, atom, T), weight, T)
        if db is not None and sums_bias:
            sums = _add_rows(sums, rows, T)
            for parity in gl.static_range(2):
                k = own[0] + parity + 2 * gl.arange(0, 32, gl.SliceLayout(0, ptx.ROWS_LAYOUT))
                bias = gl.sum(sums[parity], 0).to(db.dtype.element_ty)
                gl.store(db + start + weight.bias_start + k, bias, k < weight.filters)


@gluon.jit
def _add_rows(sums: Ints, rows: Tensor, T: gl.constexpr) -> Ints:
    even, odd = ptx.widen(rows, T.kind)
    return sums[0] + even, sums[1] + odd


@gluon.jit
def _moved(origin: Ints, GROUP: gl.constexpr, ATOM: gl.constexpr, T: gl.constexpr) -> Ints:
    moved: Ints = ()
    for axis in gl.static_range(5):
        moved += (origin[axis] + GROUP * T.group_step[axis] + ATOM * T.atom_step[axis],)
    return moved


@gluon.jit
def _store(dw: Tensor, tile: Tensor, origin: Ints, weight: Ints, T: gl.constexpr) -> None:
    """Stores one atom: 64 filters × a chunk of channels."""
    k, c, t, r, s = origin
    tile = ptx.narrow(tile, dw)
    if T.w_last and not T.split:  # a thread's two halves would fill no sector
        LANES: gl.constexpr = T.chunk // 8
        tile = gl.convert_layout(tile, gl.BlockedLayout([1, 8], [32 // LANES, LANES], [4, 1], [1, 0]))
    k += gl.arange(0, 64, gl.SliceLayout(1, tile.type.layout))
    c += gl.arange(0, T.chunk, gl.SliceLayout(0, tile.type.layout))
    channels, kernel = ptx.opaque(weight.channels) // 8 * 8, weight.kernel
    tap, taps = (t * kernel[1] + r) * kernel[2] + s, kernel[0] * kernel[1] * kernel[2]
    column = tap * channels + c if T.w_last else c * taps + tap
    mask = ((k < weight.filters) & (r < kernel[1]) & (s < kernel[2]))[:, None] & (c < channels)[None, :]
    gl.store(dw + (k * (taps * channels))[:, None] + column[None, :], tile, mask)
