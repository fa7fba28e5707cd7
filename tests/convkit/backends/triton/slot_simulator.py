"""Run the source of the pointwise kernel on the CPU, as `simulator.py` does that of the halo kernels.

This kernel uses Gluon's own shared memory, barriers and wgmma, which are modelled here. A slot turns to NaN when it is
handed back, and wgmmas and TMA stores read as late as they may.
"""

import itertools
from collections import defaultdict
from functools import partial
from threading import get_ident
from types import SimpleNamespace

import numpy as np

from convkit.backends.triton.planning.launch import TensorMap
from tests.convkit.backends.triton import simulator
from tests.convkit.backends.triton.simulator import Block, Language, Memory, ignore, in_python, together, value


class Shared:
    layout = None

    def __init__(self, data, dtype):
        self.data, self.dtype = data, dtype

    def index(self, number):
        return Shared(self.data[int(number)], self.dtype)

    def slice(self, start, length):
        return Shared(self.data[start : start + length], self.dtype)

    def permute(self, order):
        return Shared(self.data.transpose(order), self.dtype)

    def _reinterpret(self, dtype, shape, layout):
        return Shared(self.data.reshape(shape), dtype)

    def load(self, layout):
        return value(self.data.astype(self.dtype))

    def store(self, tile):
        self.data[...] = tile


class Multiprocessor(Language):
    """`gl`, `mbarrier` and `sm90` for one block. A barrier's number is its slot's, plus some hundreds."""

    def __init__(self, index, count):
        super().__init__(Block([], 1, 0), index, count)
        self.buffers, self.first_barriers = [], itertools.count(0, 100)
        self.wgmmas, self.stores = defaultdict(list), defaultdict(list)  # that each thread has started
        self.MBarrierLayout = self.fence_async_shared = ignore

    def allocate_shared_memory(self, dtype, shape, layout):
        if dtype is np.int64:
            return Shared(np.arange(shape[0]) + next(self.first_barriers), dtype)
        self.buffers.append(np.full(shape, np.nan))
        return Shared(self.buffers[-1], dtype)

    def warp_specialize(self, roles, *_):
        together([partial(role, *args) for role, args in roles])

    def init(self, barrier, count):
        self.block.init_barrier(barrier.data, count)

    def wait(self, barrier, parity):
        self.block.wait(barrier.data, parity)

    def expect(self, barrier, size):
        self.block.expect(barrier.data, size)

    def arrive(self, barrier, pred):
        if pred:
            with self.block.changed:
                if self.block.barriers[int(barrier.data)].arrived:  # by the other warpgroup
                    self.buffers[0][barrier.data % 100] = np.nan
                self.block.signal(barrier.data, 1, 0)

    def tma_load(self, source, corner, barrier, target):
        assert target.data.shape == source.block
        row, column = map(int, corner)
        inside = source.matrix[row : row + source.block[0], column : column + source.block[1]]
        target.data[...] = 0
        target.data[: inside.shape[0], : inside.shape[1]] = inside
        self.block.signal(barrier.data, 0, -2 * target.data.size)

    def tma_store(self, target, corner, source):
        assert source.data.shape == target.block
        self.stores[get_ident()].append((target.matrix, *map(int, corner), source.data))

    def store_wait(self, left):
        for matrix, row, column, data in self.stores.pop(get_ident(), []):
            inside = matrix[row : row + data.shape[0], column : column + data.shape[1]]
            inside[...] = data[: inside.shape[0], : inside.shape[1]]

    def warpgroup_mma(self, a, b, total, is_async):
        self.wgmmas[get_ident()].append((a, b, total))
        return total

    def warpgroup_mma_wait(self, left, totals):
        while len(self.wgmmas[get_ident()]) > left:
            a, b, total = self.wgmmas[get_ident()].pop(0)
            np.add(total, a.data @ b.data, out=total)
        return totals[0] if len(totals) == 1 else totals


def execute(launch, buffers):
    """An executor for `fused_runner`. It leaves other kernels to `simulator.execute`."""
    if launch.kernel.fn.__name__ != "pointwise":
        return simulator.execute(launch, buffers)
    memory = Memory(buffers)

    def described(m):
        if isinstance(m, tuple):
            return getattr(m, "_make", tuple)(map(described, m))
        if not isinstance(m, TensorMap):
            return m
        base, block = memory.address(m.base), (m.box[0], m.box[1] * m.panels)
        matrix = np.lib.stride_tricks.as_strided(base.memory[base.offset :], m.shape, np.multiply(m.strides, 8))
        return SimpleNamespace(matrix=matrix, block=block, dtype=base.dtype.element_ty, layout=None)

    for index in range(launch.grid[0]):
        gl = Multiprocessor(index, launch.grid[0])
        replacements = dict.fromkeys(["gl", "tl", "mbarrier", "sm90", "tma"], gl)
        replacements |= {"tma_load": gl.tma_load, "tma_store": gl.tma_store}
        replacements |= {"narrow": gl.block.narrow, "sync_warps": ignore}
        convert = partial(in_python, replacements=simulator.ALWAYS_REPLACED | replacements, scopes={})
        for module in simulator.STEPS:
            convert(module)
        convert(launch.kernel)(**{name: memory.argument(described(arg), convert) for name, arg in launch.args.items()})
    memory.write_back()
