"""Collect the launches of one call and their scratch memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import inf, prod
from typing import Any, NamedTuple

from ....problem import Shape
from ....steps import PLAIN, Chain, Step
from ...call import UnsupportedError
from ..config import Gpu
from ..kernels.pack import pack
from .geometry import Geometry, ceil_div, power_of_two, round_up
from .launch import Buffer, Launch, Plan, Pointer

SPARE_SCRATCH_BYTES = 64 * 10**6  # allowed beyond the size of input, weight and result
_MIN_REDUCTION_FOR_MOMENTS = 512
_MAX_PREFETCHED_BYTES = 64 * 1024  # by one block, whose own loads queue behind them


@dataclass(frozen=True)
class Packing:
    """How the pack kernel copies one argument."""

    channels: int  # in a row of the source
    width: int  # of a row of the copy
    last: bool  # the source is channels-last
    tf32: bool
    merge: int
    swapped: bool  # the source is a transposed layer's weight
    elements: int  # of a tile

    @property
    def columns(self) -> int:
        return power_of_two(self.width, most=64)

    @property
    def rows(self) -> int:
        return min(512, self.elements // self.columns)


class Prefetched(NamedTuple):
    size: int  # of the weight, in bytes
    share: int  # of a block


@dataclass(frozen=True)
class Operands:
    """How a kernel reads its input and weight."""

    packed: bool = True  # as channels-last rows of whole vectors
    merge: int = 1  # groups that run as one, with block-diagonal weights
    gathered: bool = False  # through pointers, and not by TMA


def packed_channels(g: Geometry, operands: Operands) -> int:
    """The channels in a group as the main kernel sees them."""
    channels = g.layer.channels * operands.merge
    if not operands.packed or g.layer.groups > 1 or g.gradient:
        return channels
    return 4 if channels <= 4 and operands.gathered else round_up(channels, g.vector)


def intermediate(target: Pointer) -> dict[str, Any]:
    """Returns the arguments that replace `Builder.result` for a kernel whose sums another kernel finishes."""
    return {"y": target, "operands": None, "E": PLAIN}


def scratch_limit(g: Geometry) -> int:
    prologues_result = g.input_bytes if g.prologue.steps and not g.keeps else 0
    return g.input_bytes + g.weight_bytes + g.result_bytes + prologues_result + SPARE_SCRATCH_BYTES


def is_prefetched(g: Geometry, blocks: int) -> bool:
    """Whether the weight is small enough for this many blocks to prefetch."""
    return g.weight_bytes <= blocks * _MAX_PREFETCHED_BYTES


def takes_moments_by_tile(g: Geometry) -> bool:
    """Whether the main kernel should take each tile's statistics. After a short reduction, a pass costs less."""
    statistics = None if g.epilogue.spans_channels else g.epilogue.statistics
    return bool(statistics and statistics.centred) and g.layer.phase_reduction >= _MIN_REDUCTION_FOR_MOMENTS


class Pointers(NamedTuple):
    """Where the operands of a chain are."""

    tensors: tuple[Pointer, ...]
    vectors: tuple[Pointer, ...]
    parameters: tuple[Pointer, ...] = ()

    @classmethod
    def of(cls, chain: Chain, dtype: str, shape: Shape, first: int = Buffer.OPERANDS) -> "Pointers":
        """Locates a chain's operands, from buffer `first` on. `shape` is the samples and channels of its values."""
        buffers, (samples, channels) = count(first), shape
        tensors = tuple(Pointer(next(buffers), dtype) for _ in range(chain.tensors))
        vectors: list[Pointer] = []
        for step in chain:
            table, size = next(buffers) if step.vectors else None, 4 * channels * (samples if step.by_sample else 1)
            kind = dtype if step.has_narrow_vector else "float32"
            vectors += [Pointer(table, kind, n * size) for n in range(step.vectors)] if table else []
        kinds = [dtype if step.has_narrow_parameters else "float32" for step in chain for _ in range(step.parameters)]
        return cls(tensors, tuple(vectors), tuple(Pointer(next(buffers), kind) for kind in kinds))

    @property
    def all(self) -> tuple[Pointer, ...] | None:
        """The tensors and vectors together, as a kernel that runs the steps takes them."""
        return self.tensors + self.vectors or None

    def of_first(self, steps: Sequence[Step]) -> "Pointers":
        """Returns the operands of `steps`, which are the first steps of the chain."""
        first = Chain(tuple(steps))
        return Pointers(self.tensors[: first.tensors], self.vectors[: first.vectors])

    def after(self, steps: Sequence[Step]) -> "Pointers":
        first = Chain(tuple(steps))
        return Pointers(self.tensors[first.tensors :], self.vectors[first.vectors :], self.parameters)


class Launches:
    """The launches so far, and their scratch memory."""

    def __init__(self, gpu: Gpu, scratch_limit: float = inf) -> None:
        self.gpu = gpu
        self.launches: list[Launch] = []
        self._scratch_bytes, self._limit = 0, scratch_limit

    def add(self, launch: Launch) -> None:
        self.launches.append(replace(launch, args=launch.args | {"OVERLAP": self.gpu.overlaps_launches}))

    def scratch(self, size: int, dtype: str) -> Pointer:
        pointer = Pointer(Buffer.SCRATCH, dtype, self._scratch_bytes)
        self._scratch_bytes += round_up(size, 256)
        if self._scratch_bytes > self._limit:
            raise UnsupportedError(f"it needs {self._scratch_bytes} bytes of scratch memory")
        return pointer

    def spreading(self, blocks: int) -> int:
        """Returns how much shared memory to ask for, so that the blocks spread evenly over the multiprocessors.

        Otherwise, blocks that start while the previous kernel still runs would crowd onto the first ones that it frees.
        """
        return self.gpu.shared_bytes // (ceil_div(blocks, self.gpu.multiprocessors) + 1) + 1024

    def plan(self) -> Plan:
        return Plan(tuple(self.launches), self._scratch_bytes)


class Builder(Launches):
    """Builds a convolution's plan. It tracks where the input and weight are after each launch, and in what form."""

    def __init__(self, g: Geometry, gpu: Gpu) -> None:
        super().__init__(gpu, scratch_limit(g))
        self.g = g
        self.x = Pointer(Buffer.X, g.dtype)
        self.w = Pointer(Buffer.W, g.dtype)
        self.bias = Pointer(Buffer.BIAS, g.dtype) if g.bias else None
        self.y = Pointer(Buffer.Y, g.dtype)
        self.kept = Pointer(Buffer.KEPT, g.dtype)
        self.prologue_operands = Pointers.of(g.prologue, g.dtype, (g.batch, g.layer.groups * g.layer.channels))
        first = Buffer.OPERANDS + g.prologue.operands
        self.epilogue_operands = Pointers.of(g.epilogue, g.dtype, (g.batch, g.all_filters), first)
        self.history = Pointer(first + g.epilogue.operands, g.dtype)
        # The arguments of whichever kernel stores the result. One that also leaves moments says so itself.
        operands = self.epilogue_operands.of_first(g.epilogue.steps).all
        self.result: dict[str, Any] = {"y": self.y, "operands": operands, "E": Chain(g.epilogue.steps)}
        self.moments: Pointer | None = None
        self.moment_entries = 0
        self._once = Builder(replace(g, frozen=False), gpu) if g.frozen else None  # packs the weight
        self._weight_strides: Shape = ()

    @property
    def tensors(self) -> dict[str, Any]:
        """The arguments of a kernel that goes from the input to the result by itself."""
        return {"x": self.x, "w": self.w, "bias": self.bias} | self.result

    def partial_sums(self, sums: int) -> Pointer:
        if 4 * sums >= 2**31:
            raise UnsupportedError("it counts partial sums in 32 bits")
        return self.scratch(4 * sums, "float32")

    def reserve_moments(self, entries: int) -> Pointer:
        """Room for that many entries of moments in each sample."""
        self.moment_entries = self.g.batch * entries
        self.moments = self.scratch(12 * self.moment_entries * self.g.all_filters, "float32")
        return self.moments

    def prefetching(self, blocks: int) -> dict[str, Any]:
        """The arguments of `prefetch_weight`. A weight that was just packed is in the cache already."""
        blocks = min(blocks, self.gpu.multiprocessors)
        share = round_up(ceil_div(self.g.weight_bytes, blocks), 1024)
        size, wanted = self.g.weight_bytes // 16 * 16, self.w.buffer is Buffer.W and is_prefetched(self.g, blocks)
        return {"w": self.w, "prefetched": Prefetched(size, share) if wanted else Prefetched(0, 0)}

    def pack(self, operands: Operands) -> None:
        """Make input and weight channels-last with rows of whole vectors, where the kernel needs that."""
        g, layer, merge = self.g, self.g.layer, operands.merge
        channels = packed_channels(g, operands)
        args: dict[str, Any] = {"x": self.x, "w": self.w, "X": None, "W": None, "L": layer}
        changes: dict[str, Any] = {"groups": layer.groups // merge, "filters": layer.filters * merge}
        x_blocks = w_blocks = 0
        if copies_input(g, operands):
            width = channels * layer.groups // merge
            args["X"] = Packing(layer.groups * layer.channels, width, layer.x_last, False, 1, False, 4096)
            self.x, x_blocks = self._copy(args["X"], g.batch * prod(g.size))
            changes["x_last"] = True
        if not g.gradient and copies_weight(g, operands):
            last, rounds = layer.w_last and not layer.w_swapped, _must_round(g, operands)
            packing = Packing(layer.channels, channels, last, rounds, merge, layer.w_swapped, 2048)
            if self._once:
                self._once.pack_weight(packing, g)
            else:
                args["W"], (self.w, w_blocks) = packing, self._copy(packing, g.all_filters * layer.taps)
            changes |= {"w_last": True, "w_swapped": False}
        if x_blocks + w_blocks:
            args |= {"packed_x": self.x, "packed_w": self.w, "batch": g.batch, "plane": prod(g.size)}
            self.add(Launch(pack, (x_blocks + w_blocks, 1), args | {"w_blocks": w_blocks}, warps=4))
        self.g = replace(g, layer=replace(layer, channels=channels, **changes))

    def pack_weight(self, packing: Packing, g: Geometry) -> None:
        packed, blocks = self._copy(packing, g.all_filters * g.layer.taps)
        args: dict[str, Any] = {"x": self.w, "packed_x": packed, "batch": 0, "plane": 0, "X": None}
        args |= {"w": self.w, "packed_w": packed, "w_blocks": blocks, "W": packing}
        args["L"] = replace(g.layer, pitches=(0, 0, 0), wide=False)  # it serves wherever the other tensors lie
        self.add(Launch(pack, (blocks, 1), args, warps=4))
        is_own_layer = g.layer.filters == self.g.layer.filters  # and not `products`, with a filter for every tap
        if is_own_layer and g.layer.groups == 1 and not packing.tf32:
            filters, *taps = (prod(g.layer.kernel[axis:]) * packing.width for axis in range(4))
            self._weight_strides = (1, filters, *taps) if packing.swapped else (filters, 1, *taps)

    def put_taps_first(self) -> None:
        """Copy a depthwise weight to taps × channels. To the pack kernel it is one sample of an input."""
        layer = self.g.layer
        packing = Packing(layer.groups, layer.groups, False, False, 1, False, 1024)
        (self._once or self)._pack_weight_as_input(packing, 1, layer.taps)

    def pack_result_gradient(self) -> int:
        """Packs the result's gradient, which stands in the weight's place, into channels-last rows of whole vectors.

        Returns the length of a row.
        """
        g = self.g
        width = round_up(g.all_filters, g.vector)
        if width > g.all_filters or not g.layer.y_last:
            packing = Packing(g.all_filters, width, g.layer.y_last, False, 1, False, 4096)
            self._pack_weight_as_input(packing, g.batch, prod(g.out))
        return width

    def _pack_weight_as_input(self, packing: Packing, batch: int, plane: int) -> None:
        source = self.w
        self.w, blocks = self._copy(packing, batch * plane)
        args: dict[str, Any] = {"x": source, "packed_x": self.w, "batch": batch, "plane": plane, "X": packing}
        args |= {"w": source, "packed_w": self.w, "w_blocks": 0, "W": None, "L": self.g.layer}
        self.add(Launch(pack, (blocks, 1), args, warps=4))

    def _copy(self, packing: Packing, rows: int) -> tuple[Pointer, int]:
        blocks = ceil_div(rows, packing.rows) * ceil_div(packing.width, packing.columns)
        return self.scratch(rows * packing.width * self.g.item_bytes, self.g.dtype), blocks

    def plan(self) -> Plan:
        packing = self._once.plan() if self._once and self._once.launches else None
        return Plan(tuple(self.launches), self._scratch_bytes, packing, self._weight_strides)


def copies_input(g: Geometry, operands: Operands) -> bool:
    return operands.packed and (_must_pad(g, operands) or not g.layer.x_last)


def copies_weight(g: Geometry, operands: Operands) -> bool:
    misfits = _must_pad(g, operands) or _must_round(g, operands) or operands.merge > 1 or not g.layer.w_last
    return (operands.packed and misfits) or _must_transpose(g, operands)


def _must_pad(g: Geometry, operands: Operands) -> bool:
    return packed_channels(g, operands) != g.layer.channels * operands.merge


def _must_round(g: Geometry, operands: Operands) -> bool:
    """TMA rounds to TF32 as it loads. A kernel that gathers can round only its input for free, and not the weight."""
    return g.layer.tf32 and operands.gathered


def _must_transpose(g: Geometry, operands: Operands) -> bool:
    """Whether the weight's channels and filters must change places.

    Only a kernel that gathers reads a swapped weight, if that is a plain matrix of halves: wgmma cannot transpose fp32.
    """
    layer = g.layer
    return layer.w_swapped and not (operands.gathered and layer.pointwise and g.item_bytes == 2)
