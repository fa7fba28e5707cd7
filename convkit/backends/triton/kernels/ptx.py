"""Hopper's asynchronous instructions as inline PTX, on plain addresses in shared memory.

Gluon's own wrappers take only shapes that are powers of two, and wgmma operands that start at a multiple of eight
rows. The hardware takes any first row and any distance between groups of eight rows, since the swizzle depends on
the address alone. Reusing a halo needs just that.

An accumulator is a tuple of [64, width] tensors that lie side by side, so that its columns need not be a power of two.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .common import Ints, Tensor

ROWS_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0]))
_ELECTED = gl.constexpr("{ .reg .pred p; elect.sync _|p, 0xffffffff; ")


@gluon.jit
def _run(ASM: gl.constexpr, CONSTRAINTS: gl.constexpr, args: Ints) -> Tensor:
    """Runs inline PTX.

    Triton's inline assembly must have a result, which is $0. Most instructions here leave it unset.
    """
    return gl.inline_asm_elementwise(ASM, "=r" + CONSTRAINTS, args, gl.int32, False, 1)


@gluon.jit
def shared_base(RESERVED: gl.constexpr) -> Tensor:
    """The first address past the RESERVED bytes that Triton may use, aligned for the widest swizzle."""
    return (
        gl.inline_asm_elementwise("mov.u32 $0, global_smem;", "=r", (), gl.int32, True, 1) + RESERVED + 1023
    ) & -1024


@gluon.jit
def thread_id() -> Tensor:
    return gl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", (), gl.int32, True, 1)


@gluon.jit
def warp_id() -> Tensor:
    """This warp's number, through a shuffle, which tells ptxas that its threads agree on it."""
    return _run("shfl.sync.idx.b32 $0, $1, 0, 31, 0xffffffff;", ",r", (thread_id() >> 5,))


@gluon.jit
def opaque(value: Tensor) -> Tensor:
    """Returns `value` such that nothing computed from it is hoisted out of a loop, where it would occupy registers."""
    return _run("mov.b32 $0, $1;", ",r", (value,))


@gluon.constexpr_function
def _parameter_address(kernel: str, index: int) -> str:
    return f"mov.b64 $0, {kernel}_param_{5 * index}; cvta.param.u64 $0, $0;"


@gluon.jit
def tensor_map(KERNEL: gl.constexpr, INDEX: gl.constexpr) -> Tensor:
    """The address of a kernel's `RawTensorMap`. Those must be its first arguments, and each is five parameters."""
    return gl.inline_asm_elementwise(_parameter_address(KERNEL, INDEX), "=l", (), gl.int64, True, 1)


@gluon.jit
def prefetch(tensor_map: Tensor) -> None:
    _run(_ELECTED + "@p prefetch.tensormap [$1]; }", ",l", (tensor_map,))


@gluon.jit
def init_barrier(barrier: Tensor, arrivals: Tensor) -> None:
    _run(_ELECTED + "@p mbarrier.init.shared::cta.b64 [$1], $2; }", ",r,r", (barrier, arrivals))


@gluon.jit
def fence_barriers() -> None:
    """Make new barriers visible to TMA."""
    _run("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;", "", ())


@gluon.jit
def fence_reads() -> None:
    """Finish this thread's loads from shared memory. Without it, TMA can refill a freed buffer before they run."""
    _run("fence.proxy.async.shared::cta;", "", ())


@gluon.jit
def wait(barrier: Tensor, parity: Tensor) -> None:
    ASM: gl.constexpr = "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$1], $2; @!p bra again; }"
    _run(ASM, ",r,r", (barrier, parity))


@gluon.jit
def arrive(barrier: Tensor) -> None:
    """Arrives at a barrier, once for each warp. Address 0 stands for no barrier."""
    ASM: gl.constexpr = "setp.ne.and.u32 p, $1, 0, p; @p mbarrier.arrive.shared::cta.b64 _, [$1]; }"
    _run(_ELECTED + ASM, ",r", (barrier,))


@gluon.jit
def arrive_in_pair(barrier: Tensor, mate: Tensor) -> None:
    """As `arrive`, and at the other block's barrier too, unless `mate`, the distance to that, is 0."""
    HERE: gl.constexpr = "setp.ne.and.u32 p, $1, 0, p; @p mbarrier.arrive.shared::cta.b64 _, [$1]; "
    THERE: gl.constexpr = "setp.ne.and.u32 p, $2, 0, p; @p mbarrier.arrive.shared::cluster.b64 _, [$3]; }"
    _run(_ELECTED + HERE + THERE, ",r,r,r", (barrier, mate, barrier + mate))


@gluon.jit
def distance_to_mate(address: Tensor) -> Tensor:
    """From this block's shared memory to that of the other block in a cluster of two."""
    ASM: gl.constexpr = "mapa.shared::cluster.u32 $0, $1, $2;"
    return gl.inline_asm_elementwise(ASM, "=r,r,r", (address, ~gl.program_id(0) & 1), gl.int32, True, 1) - address


@gluon.jit
def meet_cluster() -> None:
    """Waits until every warp of the cluster has called this."""
    _run("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", "", ())


@gluon.jit
def expect(barrier: Tensor, size: Tensor) -> None:
    _run(_ELECTED + "@p mbarrier.arrive.expect_tx.shared::cta.b64 _, [$1], $2; }", ",r,r", (barrier, size))


@gluon.constexpr_function
def _tma_load(rank: int, multicast: bool) -> str:
    corner = ", ".join(f"${4 + axis}" for axis in range(rank))
    copy = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    operands = f"[$1], [$2, {{{corner}}}], [$3]"
    if multicast:
        return f".reg .b16 both; mov.b16 both, 3; @p {copy}.multicast::cluster {operands}, both; }}"
    return f"@p {copy} {operands}; }}"


@gluon.jit
def tma_load(target: Tensor, tensor_map: Tensor, barrier: Tensor, corner: Ints, MULTICAST: gl.constexpr) -> None:
    """Starts to load a box, with MULTICAST into both blocks of a cluster. `corner` has the innermost axis first."""
    args = (target, tensor_map, barrier) + corner  # noqa: RUF005 (Triton has no unpacking)
    _run(_ELECTED + _tma_load(len(corner), MULTICAST), ",r,l,r" + ",r" * len(corner), args)


@gluon.jit
def descriptor(address: Tensor, group_bytes: Tensor, atom_bytes: Tensor, ROW_BYTES: gl.constexpr) -> Ints:
    """The two words that describe a wgmma operand whose swizzled rows have ROW_BYTES.

    Groups of eight rows lie `group_bytes` apart. A transposed operand has its rows along the reduction, and is made
    of atoms of ROW_BYTES that lie `atom_bytes` apart.
    """
    SWIZZLE: gl.constexpr = 1 << 30 if ROW_BYTES == 128 else -(1 << 31) if ROW_BYTES == 64 else -(1 << 30)
    return (address >> 4 & 0x3FFF) + (atom_bytes << 12), (group_bytes >> 4) + SWIZZLE


@gluon.jit
def advance(operand: Ints, size: Tensor) -> Ints:
    return operand[0] + (size >> 4), operand[1]


@gluon.constexpr_function
def accumulator_layout(width: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, 16])


@gluon.constexpr_function
def _wgmma(parts: int, width: int, kind: str, transposed: bool) -> str:
    each = width // 2  # registers of a part, and copies of each scalar argument
    count = parts * each
    a, a_high, b, b_high = (f"${2 * count + n * each}" for n in range(4))
    shape = f"m64n{parts * width}k{8 if kind == 'tf32' else 16}"
    registers = ", ".join(f"${n}" for n in range(count))
    flags = "" if kind == "tf32" else ", 1, 1" if transposed else ", 0, 0"
    return (
        f"{{ .reg .b64 a, b; mov.b64 a, {{{a}, {a_high}}}; mov.b64 b, {{{b}, {b_high}}}; "
        f"wgmma.mma_async.sync.aligned.{shape}.f32.{kind}.{kind} {{{registers}}}, a, b, 1, 1, 1{flags}; }}"
    )


@gluon.constexpr_function
def _in_place(parts: int, width: int, scalars: int) -> str:
    count = parts * width // 2
    return ",".join(["=f"] * count + [str(n) for n in range(count)] + ["r"] * (scalars * width // 2))


@gluon.jit
def wgmma(total: Ints, a: Ints, b: Ints, KIND: gl.constexpr, TRANSPOSED: gl.constexpr) -> Ints:
    """Start `total += a @ b.T` over 32 bytes of each row, or if TRANSPOSED, `a.T @ b` over 16 rows."""
    PARTS: gl.constexpr = len(total)
    WIDTH: gl.constexpr = total[0].shape[1]
    ASM: gl.constexpr = _wgmma(PARTS, WIDTH, KIND, TRANSPOSED)
    return gl.inline_asm_elementwise(ASM, _in_place(PARTS, WIDTH, 4), total + a + b, _floats(PARTS), False, WIDTH // 2)


@gluon.constexpr_function
def _floats(count: int) -> tuple[gl.dtype, ...]:
    return (gl.float32,) * count


@gluon.jit
def begin_wgmmas() -> None:
    _run("wgmma.fence.sync.aligned;", "", ())


@gluon.jit
def commit_wgmmas() -> None:
    _run("wgmma.commit_group.sync.aligned;", "", ())


@gluon.jit
def wait_for_earlier_wgmmas() -> None:
    """Waits for all but those committed last."""
    _run("wgmma.wait_group.sync.aligned 1;", "", ())


@gluon.jit
def wait_for_wgmmas() -> None:
    _run("wgmma.wait_group.sync.aligned 0;", "", ())


@gluon.jit
def pin(total: Ints) -> Ints:
    """Keeps the compiler from moving a read or write of `total` across a fence or a wait. It is no instruction."""
    PARTS: gl.constexpr = len(total)
    WIDTH: gl.constexpr = total[0].shape[1]
    return gl.inline_asm_elementwise("", _in_place(PARTS, WIDTH, 0), total, _floats(PARTS), False, WIDTH // 2)


@gluon.jit
def narrow(total: Tensor, y: Tensor) -> Tensor:
    """Convert in pairs. After single conversions ptxas waits for each wgmma before it starts the next."""
    if y.dtype.element_ty == gl.float32:
        return total
    else:
        HALF: gl.constexpr = y.dtype.element_ty == gl.float16
        ASM: gl.constexpr = "cvt.rn.f16x2.f32 $0, $2, $1;" if HALF else "cvt.rn.bf16x2.f32 $0, $2, $1;"
        return gl.inline_asm_elementwise(ASM, "=r,r,r", [total], y.dtype.element_ty, True, 2)


@gluon.jit
def row_offset() -> Tensor:
    """This thread's place in sixteen swizzled rows of 128 bytes."""
    offset = (thread_id() & 127) * 16
    return opaque(offset ^ (offset >> 3 & 112))


@gluon.jit
def load_rows(source: Tensor) -> Tensor:
    """Loads sixteen rows of 32 pairs of halves. `source` includes `row_offset`."""
    address = gl.zeros([16, 32], gl.int32, ROWS_LAYOUT) + source
    ASM: gl.constexpr = "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];"
    return gl.inline_asm_elementwise(ASM, "=r,=r,=r,=r,r,r,r,r", (address,), gl.int32, False, 4)


@gluon.jit
def widen(pairs: Tensor, KIND: gl.constexpr) -> Ints:
    """The first and the second half of each pair, in fp32."""
    F16: gl.constexpr = "{ .reg .b16 a, b; mov.b32 {a, b}, $2; cvt.f32.f16 $0, a; cvt.f32.f16 $1, b; }"
    ASM: gl.constexpr = F16 if KIND == "f16" else "shl.b32 $0, $2, 16; and.b32 $1, $2, 0xffff0000;"
    return gl.inline_asm_elementwise(ASM, "=f,=f,r", (pairs,), _floats(2), False, 1)


@gluon.jit
def swizzled(offset: Tensor, ROW_BYTES: gl.constexpr) -> Tensor:
    """Where TMA puts the byte at that offset of a buffer whose rows have ROW_BYTES."""
    return offset ^ (offset >> 3 & ROW_BYTES - 16)


@gluon.jit
def load_vectors(address: Tensor) -> Tensor:
    """Loads halves from shared memory. Eight neighbours have one address, and the first four of them get the words."""
    ASM: gl.constexpr = "ld.shared.v4.b32 {$0, $1, $2, $3}, [$8];"
    return gl.inline_asm_elementwise(ASM, "=r," * 8 + "r," * 7 + "r", (address,), gl.int32, False, 8)


@gluon.constexpr_function
def _widen_vector(kind: str) -> str:
    f16 = "mov.b32 {{a, b}}, w{0}; cvt.f32.f16 ${1}, a; cvt.f32.f16 ${2}, b; "
    widening = f16 if kind == "f16" else "shl.b32 ${1}, w{0}, 16; and.b32 ${2}, w{0}, 0xffff0000; "
    copies = "".join(f"mov.b32 w{n}, ${8 + n}; " for n in range(4))
    return (
        "{ .reg .b32 w<4>; .reg .b16 a, b; "
        + copies
        + "".join(widening.format(n, 2 * n, 2 * n + 1) for n in range(4))
        + "}"
    )


@gluon.jit
def widen_vectors(words: Tensor, KIND: gl.constexpr) -> Tensor:
    """What `load_vectors` gave, in fp32."""
    return gl.inline_asm_elementwise(_widen_vector(KIND), "=f," * 8 + "r," * 7 + "r", (words,), gl.float32, False, 8)


@gluon.constexpr_function
def _store_vector(kind: str) -> str:
    words = "".join(f"cvt.rn.{kind}x2.f32 w{n}, ${17 + 2 * n}, ${16 + 2 * n}; " for n in range(4))
    store = "setp.ne.b32 p, $24, 0; @p st.shared.v4.b32 [$8], {w0, w1, w2, w3}; }"
    return "{ .reg .b32 w<4>; .reg .pred p; " + words + store


@gluon.jit
def store_vectors(address: Tensor, values: Tensor, wanted: Tensor, KIND: gl.constexpr) -> None:
    """Stores fp32 values as halves, eight at one address, where `wanted` is not 0."""
    CONSTRAINTS: gl.constexpr = "=r," * 8 + "r," * 8 + "f," * 8 + "r," * 7 + "r"
    args = (address, values, wanted)
    gl.inline_asm_elementwise(_store_vector(KIND), CONSTRAINTS, args, gl.int32, False, 8)


@gluon.jit
def copy_vectors(target: Tensor, source: Tensor, wanted: Tensor) -> None:
    """Starts to copy 16 bytes from each pointer to shared memory."""
    ASM: gl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $3, 0; @p cp.async.cg.shared.global [$1], [$2], 16; }"
    _run(ASM, ",r,l,r", (target, source.to(gl.int64), wanted.to(gl.int32)))


@gluon.jit
def wait_for_copies() -> None:
    _run("cp.async.wait_all;", "", ())


@gluon.jit
def publish(barrier: Tensor) -> None:
    """Arrives at a barrier, once wgmma would see what this warp wrote to shared memory."""
    _run("fence.proxy.async.shared::cta; bar.warp.sync 0xffffffff;", "", ())
    arrive(barrier)


@gluon.jit
def consume(value: Tensor) -> None:
    """Makes the load of `value` happen. ptxas would drop one that nothing depends on."""
    _run("{ .reg .pred p; setp.eq.f32 p, $1, 0f00000001; @p nanosleep.u32 0; }", ",f", (value,))
