"""A kernel launch as data, so that one plan can be compiled, run on a GPU or interpreted."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ....problem import Shape


class Buffer(IntEnum):
    X = 0
    W = 1
    BIAS = 2
    Y = 3
    SCRATCH = 4
    STATISTICS = 5
    KEPT = 6  # the prologue's result
    REBUILT = 7  # the tensor that the statistics rebuild
    OPERANDS = 8  # the first of the steps' operands. The others follow


@dataclass(frozen=True)
class Pointer:
    """A place in one of a call's buffers, which are aligned to 16 bytes."""

    buffer: int  # a `Buffer`, or a later operand
    dtype: str
    offset: int = 0  # in bytes


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor of a dense tensor. Every tuple has the outermost axis first.

    A kernel depends only on the number of rows in the box and on their width, so the box's
    shape is chosen for each launch.
    """

    base: Pointer
    shape: Shape
    box: Shape  # the elements loaded along each axis
    steps: Shape  # the distance between them
    tf32: bool  # round while loading
    strides: Shape | None = None  # in elements, if the tensor is not dense
    panels: int = 1  # boxes that lie side by side in the kernel's block, since a swizzled row has at most 128 bytes


@dataclass(frozen=True)
class RawTensorMap(TensorMap):
    """A tensor map that the kernel uses by address, in inline PTX. No field of it is compiled in."""


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, int]
    args: dict[str, Any]  # by parameter name: Pointer, TensorMap, int, tuple of ints, None or a constant
    warps: int
    stages: int = 1
    max_registers: int | None = None
    min_shared_bytes: int = 0  # asking for more than it needs keeps a block alone on its multiprocessor
    reserved_bytes: int | None = None  # the shared memory left to Triton, in a kernel that lays out the rest itself
    cluster: int = 1  # blocks that run together, and can reach each other's shared memory


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...]
    scratch_bytes: int
    packing: "Plan | None" = None  # a plan to run once beforehand; its scratch memory is then this plan's weight
    weight_strides: Shape = ()  # in a packing: the strides at which the copy can be viewed as the 3D weight, if it can
