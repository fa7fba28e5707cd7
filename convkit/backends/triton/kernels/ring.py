"""Rings of buffers in shared memory, which a loading warp fills and the multiplying warps drain.

A ring is the address of its first buffer, the bytes in each, their number, and the address of its first `full`
barrier. A buffer's `empty` barrier lies `EMPTY` bytes after its `full` one. A cursor is a buffer's index and the
parity of the lap.

The two blocks of a cluster can share a ring's contents. They then take turns to load a buffer into both, and it is free
once both have read it. `mate` is the distance to the other block's shared memory, or 0 for a ring that is not shared.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx
from .common import Ints, Tensor

BARRIER_BYTES = gl.constexpr(1024)
EMPTY = gl.constexpr(512)


@gluon.jit
def init(ring: Ints, reading_warps: Tensor) -> None:
    """Makes the ring's barriers. The first four warps share that work, since they are made one at a time."""
    for index in range(ptx.warp_id(), ring[2], 4):
        ptx.init_barrier(ring[3] + 8 * index, 1)
        ptx.init_barrier(ring[3] + 8 * index + EMPTY, reading_warps)


@gluon.jit
def start() -> Ints:
    return gl.to_tensor(0), gl.to_tensor(0)


@gluon.jit
def acquire(ring: Ints, cursor: Ints, size: Tensor) -> Ints:
    """Wait until a buffer is free. Returns its address, and the barrier that now expects `size` bytes."""
    full = ring[3] + 8 * cursor[0]
    ptx.wait(full + EMPTY, cursor[1] ^ 1)  # a fresh barrier lets parity 1 pass: the ring starts empty
    ptx.expect(full, size)
    return ring[0] + ring[1] * cursor[0], full


@gluon.jit
def load(target: Tensor, tensor_map: Tensor, full: Tensor, corner: Ints, cursor: Ints, mate: Tensor) -> None:
    """Loads a box into an acquired buffer, unless it is the other block's turn."""
    if mate == 0:
        ptx.tma_load(target, tensor_map, full, corner, False)
    elif (cursor[0] + cursor[1] + gl.program_id(0)) & 1 == 0:
        ptx.tma_load(target, tensor_map, full, corner, True)


@gluon.jit
def drain(ring: Ints, cursor: Ints, mate: Tensor) -> None:
    """Waits until a shared ring is empty: a block must not end while the other may still signal to it."""
    for _ in range(gl.where(mate == 0, 0, ring[2])):
        ptx.wait(ring[3] + 8 * cursor[0] + EMPTY, cursor[1] ^ 1)
        cursor = step(ring, cursor)


@gluon.jit
def receive(ring: Ints, cursor: Ints) -> Ints:
    """Wait until a buffer is full. Returns its address, and the barrier that frees it."""
    full = ring[3] + 8 * cursor[0]
    ptx.wait(full, cursor[1])
    return ring[0] + ring[1] * cursor[0], full + EMPTY


@gluon.jit
def step(ring: Ints, cursor: Ints) -> Ints:
    wraps = cursor[0] + 1 == ring[2]
    return gl.where(wraps, 0, cursor[0] + 1), cursor[1] ^ wraps.to(gl.int32)


@gluon.jit
def skip(ring: Ints, cursor: Ints, count: Tensor) -> Ints:
    laps, index = divide(cursor[0] + count, ring[2])
    return index, cursor[1] ^ laps & 1


@gluon.jit
def divide(value: Tensor, count: Tensor) -> Ints:
    quotient = (value.to(gl.uint32) // count.to(gl.uint32)).to(gl.int32)
    return quotient, value - quotient * count
