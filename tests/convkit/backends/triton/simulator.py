"""Run the source of the halo and banded kernels on the CPU, which Triton's interpreter cannot.

Clusters run one after the other. Each role is a thread, `gl` is numpy, and `ptx` is a model of the instructions. Shared
memory has one number for each element, and no swizzle. TMA loads land at once and wgmmas read as late as they may, so a
buffer that is handed back too early gives a wrong result. Memory that nothing wrote holds NaN.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace

import numpy as np
import torch

from convkit.backends.triton.planning.launch import Pointer, RawTensorMap
from convkit.backends.triton.runtime.runner import interpret
from convkit.problem import CONTIGUOUS, ITEM_BYTES, dense_strides
from convkit.steps import Chain, Step, activations, affine, normalization, pixel_norm, residual, snake

PATIENCE = 20  # seconds
MATE, ROLES = 2**24, 5


class Value(np.ndarray):
    """As a Triton tensor, it is never changed in place."""

    type = SimpleNamespace(layout=None)
    __iadd__, __imul__, __ixor__ = np.ndarray.__add__, np.ndarray.__mul__, np.ndarray.__xor__

    def to(self, dtype):
        return self.astype(dtype)


def value(data):
    return np.asarray(data).view(Value)


def ignore(*_):
    return None


def together(jobs):
    """A thread that fails leaves the others waiting, so their timeouts are reported last."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(np.errstate(all="ignore")(job)) for job in jobs]
    for error in sorted(filter(None, (future.exception() for future in futures)), key=lambda e: "hangs" in str(e)):
        raise error


class Address:
    def __init__(self, memory, offset, element_ty):
        self.memory, self.offset, self.dtype = memory, offset, SimpleNamespace(element_ty=element_ty)

    def __add__(self, offset):
        return Address(self.memory, self.offset + offset, self.dtype.element_ty)

    def indices(self, mask):
        offset, mask = np.broadcast_arrays(self.offset, mask)
        assert (offset[mask] >= 0).all()
        return offset[mask], mask


class Language:
    int32 = uint32 = int64 = np.int64
    float32 = np.float64
    static_range = range

    def __init__(self, block, index, grid):
        for name in (
            "where",
            "minimum",
            "expand_dims",
            "sum",
            "exp2",
            "abs",
            "floor",
            "sqrt",
            "reshape",
            "min",
            "max",
        ):
            setattr(self, name, lambda *args, name=name: value(getattr(np, name)(*args)))
        self.block, self.to_tensor, self.permute = block, value, np.transpose
        self.PropagateNan, self.maximum = SimpleNamespace(ALL=None), lambda a, b, *_: value(np.maximum(a, b))
        self.rsqrt = lambda x: x**-0.5
        self.BlockedLayout = self.SliceLayout = self.NVMMADistributedLayout = self.DotOperandLayout = ignore
        self.cdiv, self.zeros_like, self.gather = lambda a, b: -(-a // b), np.zeros_like, np.take_along_axis
        self.zeros = lambda shape, dtype, _: value(np.zeros(shape, dtype))
        self.arange = lambda start, end, _: value(np.arange(start, end))
        self.broadcast = lambda a, b: (value(a + np.zeros_like(b)), b)
        self.convert_layout = lambda tile, _: tile
        self.program_id = lambda axis: value(np.atleast_1d(index)[axis])
        self.num_programs = lambda axis: value(np.atleast_1d(grid)[axis])

    def load(self, address, mask, other):
        indices, mask = address.indices(mask)
        loaded = np.full(mask.shape, other)
        loaded[mask] = address.memory[indices]
        return value(loaded)

    def store(self, address, values, mask):
        indices, mask = address.indices(mask)
        address.memory[indices] = np.broadcast_to(values, mask.shape)[mask]

    def warp_specialize(self, roles, *_):
        if self.block.warp == 3:  # the four warps of the prologue have run, one after the other
            together([partial(role, *args) for role, args in roles])


class Block:
    """The instructions of `ptx.py`, for one block."""

    ROWS_LAYOUT = None

    def __init__(self, maps, item_bytes, shared_bytes):
        self.maps, self.item_bytes = maps, item_bytes
        self.shared = np.full(shared_bytes // item_bytes, np.nan)
        self.changed, self.barriers, self.wgmmas, self.warp = threading.Condition(), {}, {}, 0
        self.prefetch = self.fence_reads = self.fence_barriers = self.begin_wgmmas = self.accumulator_layout = ignore
        self.mate, self.ended = None, False
        self.distance_to_mate = lambda address: value(MATE)
        self.opaque = self.widen_vectors = lambda number, *_: number
        self.narrow = lambda tile, y: tile.astype(y.dtype.element_ty)
        self.row_offset = lambda: 0
        self.warp_id = lambda: value(self.warp)
        self.tensor_map = lambda _, index: value(index)
        self.shared_base = lambda reserved: value(-(-reserved // 1024) * 1024)
        self.pin = lambda total: tuple(part.copy() for part in total)
        self.descriptor = lambda address, *strides: (address, strides)
        self.swizzled, self.publish, self.wait_for_copies, self.consume = (
            lambda offset, _: offset,
            self.arrive,
            ignore,
            ignore,
        )
        self.advance = lambda operand, size: (operand[0] + size, operand[1])

    def init_barrier(self, address, arrivals):
        self.barriers[int(address)] = SimpleNamespace(count=arrivals, arrived=0, bytes=0, parity=0)

    def signal(self, address, arrivals, size):
        with self.changed:
            assert not self.ended
            barrier = self.barriers[int(address)]
            barrier.arrived, barrier.bytes = barrier.arrived + arrivals, barrier.bytes + int(size)
            assert barrier.arrived <= barrier.count
            if barrier.arrived == barrier.count and not barrier.bytes:
                barrier.arrived, barrier.parity = 0, barrier.parity ^ 1
                self.changed.notify_all()

    def wait(self, address, parity):
        with self.changed:
            assert self.changed.wait_for(lambda: self.barriers[int(address)].parity != parity, PATIENCE), "it hangs"

    def arrive(self, address):
        if address:
            self.signal(address, 4, 0)

    def arrive_in_pair(self, address, mate):
        self.arrive(address)
        if mate:
            self.mate.arrive(address)

    def expect(self, address, size):
        self.signal(address, 1, size)

    def tma_load(self, target, index, barrier, corner, multicast):
        if multicast:
            self.mate.tma_load(target, index, barrier, corner, False)
        m, tensor = self.maps[int(index)]
        assert target % (8 * m.box[-1] * self.item_bytes) == 0 and max(np.multiply(m.box, m.steps)) <= 256
        place, inside = np.array(tensor.offset), np.array(True)
        strides = m.strides or dense_strides(m.shape, CONTIGUOUS)
        for start, side, step, size, stride in zip(corner[::-1], m.box, m.steps, m.shape, strides, strict=True):
            along = int(start) + step * np.arange(side)
            place, inside = place[..., None] + along * stride, inside[..., None] & (along >= 0) & (along < size)
        box = np.zeros(place.shape)
        box[inside] = tensor.memory[place[inside]]
        self.shared[target // self.item_bytes :][: box.size] = box.ravel()
        self.signal(barrier, 0, -box.size * self.item_bytes)

    def load_rows(self, source):
        return value(self.shared[source // 2 :][: 16 * 64].reshape(16, 64).copy().view(complex))

    def load_vectors(self, address):
        return value(self.shared[address // 2 + np.arange(address.shape[1]) % 8])

    def store_vectors(self, address, values, wanted, _):
        place, wanted = np.broadcast_arrays(address // 2 + np.arange(address.shape[1]) % 8, wanted != 0)
        self.shared[place[wanted]] = values.astype(np.float16)[wanted]

    def copy_vectors(self, target, source, wanted):
        indices, wanted = source.indices(wanted)
        self.shared[target[wanted][:, None] // 2 + np.arange(8)] = source.memory[indices[:, None] + np.arange(8)]

    def widen(self, pairs, _):
        return pairs.real, pairs.imag

    def _operand(self, operand, count, transposed):
        address, group_bytes, atom_bytes, row_bytes = map(int, (operand[0], *operand[1]))
        row, column = np.ogrid[:16, : 2 * count : 2] if transposed else np.ogrid[:count, : 32 : self.item_bytes]
        place = address + row // 8 * group_bytes + row % 8 * row_bytes + column // row_bytes * atom_bytes
        matrix = self.shared[(place + column % row_bytes) // self.item_bytes]
        return matrix.T if transposed else matrix

    def wgmma(self, total, a, b, _, transposed):
        self.wgmmas.setdefault(threading.get_ident(), [[]])[-1].append((total, a, b, transposed))
        return total

    def commit_wgmmas(self):
        self.wgmmas[threading.get_ident()].append([])

    def wait_for_wgmmas(self, left=0):
        groups = self.wgmmas.get(threading.get_ident(), [])
        while len(groups) > left + 1:
            for total, a, b, transposed in groups.pop(0):
                width = total[0].shape[1]
                product = self._operand(a, 64, transposed) @ self._operand(b, len(total) * width, transposed).T
                for n, part in enumerate(total):
                    np.add(part, product[:, n * width :][:, :width], out=part)

    def wait_for_earlier_wgmmas(self):
        self.wait_for_wgmmas(1)


def _is_device_code(module):
    return ".kernels." in module or ".steps." in module


def in_python(thing, replacements, scopes):
    """A kernel, a module of device functions or a constant, as plain Python that uses the `replacements`."""
    if isinstance(thing, ModuleType) and _is_device_code(thing.__name__):
        if thing not in scopes:
            scope = scopes[thing] = dict(replacements)
            others = {name: member for name, member in vars(thing).items() if name not in replacements}
            scope |= {name: in_python(member, replacements, scopes) for name, member in others.items()}
        return SimpleNamespace(**scopes[thing])
    if isinstance(getattr(thing, "fn", None), FunctionType) and _is_device_code(thing.fn.__module__):
        module = sys.modules[thing.fn.__module__]
        in_python(module, replacements, scopes)
        return FunctionType(thing.fn.__code__, scopes[module])
    return thing.value if type(thing).__name__ == "constexpr" else thing


class StepInPython:
    """A chain or a step whose kernel code has gone through `convert`."""

    def __init__(self, step, convert):
        self.step, self.convert = step, convert

    def __getattr__(self, name):
        return self.member(getattr(self.step, name))

    def member(self, found):
        if isinstance(found, tuple):
            return tuple(map(self.member, found))
        return StepInPython(found, self.convert) if isinstance(found, Step) else self.convert(found)


class Memory:
    """A launch's buffers, in fp64."""

    def __init__(self, buffers):
        self.buffers, self.views = buffers, {}

    def address(self, p):
        key, buffer = (p.buffer, p.dtype), self.buffers[p.buffer]
        if key not in self.views:
            span = 1 + sum((size - 1) * stride for size, stride in zip(buffer.shape, buffer.stride(), strict=True))
            flat = buffer.as_strided([span], [1]).view(getattr(torch, p.dtype))
            wide = flat.double().numpy()
            self.views[key] = flat, wide, wide.copy()
        return Address(self.views[key][1], p.offset // ITEM_BYTES[p.dtype], getattr(np, p.dtype, np.float32))

    def argument(self, arg, convert):
        if isinstance(arg, tuple):
            return getattr(arg, "_make", tuple)(self.argument(item, convert) for item in arg)
        if isinstance(arg, Chain):
            return StepInPython(arg, convert)
        return self.address(arg) if isinstance(arg, Pointer) else value(arg) if isinstance(arg, int) else arg

    def write_back(self):
        for flat, wide, before in self.views.values():
            written = torch.from_numpy(wide.view(np.int64) != before.view(np.int64))
            flat[written] = torch.from_numpy(wide)[written].to(flat.dtype)


# Converted before the roles start, which would race to do it.
STEPS = (activations, affine, normalization, pixel_norm, residual, snake)
ALWAYS_REPLACED = {"await_inputs": ignore, "prefetch_weight": ignore, "range": lambda *args: map(value, range(*args))}


def execute_banded(launch, buffers):
    """These kernels have no roles and no shared memory of their own, so only their arithmetic is left to check."""
    memory = Memory(buffers)
    plain = {"prefetch": ignore, "to_words": lambda halves: halves, "to_halves": lambda words, _: words}
    plain |= ALWAYS_REPLACED | {"mma_v2": lambda a, b, total: total + a @ b}
    for index in np.ndindex(launch.grid):
        language = Language(None, index, launch.grid)
        convert = partial(in_python, replacements=plain | {"gl": language, "tl": language}, scopes={})
        with np.errstate(all="ignore"):
            convert(launch.kernel)(**{name: memory.argument(arg, convert) for name, arg in launch.args.items()})
    memory.write_back()


def execute(launch, buffers):
    """An executor for `interpreted_runner` and `fused_runner`. It leaves the portable kernels to the interpreter."""
    if launch.kernel.fn.__name__.startswith("banded"):
        return execute_banded(launch, buffers)
    if launch.reserved_bytes is None:
        return interpret(launch, buffers)
    memory = Memory(buffers)
    maps = [(m, memory.address(m.base)) for m in launch.args.values() if isinstance(m, RawTensorMap)]

    def run(block, index):
        language = Language(block, index, launch.grid)
        replacements = ALWAYS_REPLACED | {"gl": language, "tl": language, "ptx": block}
        convert = partial(in_python, replacements=replacements, scopes={})
        with converting:
            kernel, args = (
                convert(launch.kernel),
                {name: memory.argument(a, convert) for name, a in launch.args.items()},
            )
            for module in STEPS:
                convert(module)
        for block.warp in range(4):
            kernel(**args)
        block.ended = True

    converting = threading.Lock()
    assert launch.grid[0] % launch.cluster == 0
    for first in range(0, launch.grid[0], launch.cluster):
        item_bytes, meeting = ITEM_BYTES[maps[0][0].base.dtype], threading.Barrier(2 * ROLES, timeout=PATIENCE)
        blocks = [Block(maps, item_bytes, launch.min_shared_bytes) for _ in range(launch.cluster)]
        for block, mate in zip(blocks, blocks[::-1], strict=True):
            block.mate, block.meet_cluster = mate, meeting.wait
        together([partial(run, block, index) for index, block in enumerate(blocks, first)])
    memory.write_back()
