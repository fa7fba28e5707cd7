"""Compile a launch for a GPU, which need not be present.

Triton's own launcher would compile again for sizes that are 1 or multiples of 16. Here the plan
alone says what is compiled in.
"""

import hashlib
import importlib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from math import prod
from types import ModuleType
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from .... import steps
from ....files import source_hash
from ....problem import ITEM_BYTES
from ...call import UnsupportedError
from .. import kernels
from ..config import Gpu
from ..planning.launch import Launch, Pointer, RawTensorMap, TensorMap
from . import shelf
from .ptx_repair import repaired_cubin

_TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "int8": "i8"}
HIDDEN_PARAMETERS = 2  # Triton appends pointers to scratch memory that these kernels do not use


@dataclass(frozen=True)
class Variant:
    """What tells one compiled kernel from another. It can be pickled, for another process to compile."""

    module: str
    name: str
    signature: tuple[tuple[str, Any], ...]
    aligned: tuple[tuple[int, ...], ...]  # where the signature has pointers to a multiple of 16 bytes
    constants: tuple[tuple[str, Any], ...]
    options: tuple[tuple[str, Any], ...]
    gpu: Gpu

    @property
    def kernel(self) -> Any:
        return getattr(importlib.import_module(self.module), self.name)


@dataclass(frozen=True, eq=False)
class Binary:
    name: str
    cubin: bytes
    threads: int
    shared_bytes: int
    parameters: int


binaries: dict[Variant, Binary] = {}


class _Fields:
    """A dataclass as a compile-time argument. Triton needs each field that a kernel reads as a constexpr."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__dict__.get("_value"), name)
        if isinstance(value, tuple):
            return tuple(tl.constexpr(_constant(item)) for item in value)
        return tl.constexpr(_constant(value))

    def __repr__(self) -> str:
        """Names every field, since it is part of Triton's cache key and of the names of inlined functions.

        Triton does not see that a kernel calls the code of its steps, so that is part of it too.
        """
        steps_code = source_hash(steps) if isinstance(self._value, steps.Chain) else ""
        return hashlib.sha256((repr(self._value) + steps_code).encode()).hexdigest()[:24]


def _constant(value: Any) -> Any:
    return _Fields(value) if is_dataclass(value) else value


def variant(launch: Launch, gpu: Gpu) -> Variant:
    args = [(name, launch.args[name]) for name in launch.kernel.arg_names]
    constants = {name: value for name, value in args if name.isupper() or value is None}
    signature = tuple((name, "constexpr" if name in constants else _type(value)) for name, value in args)
    options = {"num_warps": launch.warps, "num_stages": launch.stages, "maxnreg": launch.max_registers}
    options["enable_fp_fusion"] = True  # no longer the default after Triton 3.9
    source = launch.kernel.fn
    aligned = tuple(_aligned_pointers(tuple(value for _, value in args)))
    settings = tuple(constants.items()), tuple(options.items())
    return Variant(source.__module__, source.__name__, signature, aligned, *settings, replace(gpu, calibration=None))


def _aligned_pointers(values: tuple[Any, ...]) -> Iterator[tuple[int, ...]]:
    for index, value in enumerate(values):
        if isinstance(value, tuple):
            yield from ((index, *path) for path in _aligned_pointers(value))
        elif isinstance(value, Pointer) and value.offset % 16 == 0:
            yield (index,)


def parameters(launch: Launch) -> Iterator[Pointer | TensorMap | int]:
    """The values that the compiled kernel takes, in order."""

    def flatten(value: Any) -> Iterator[Any]:
        if isinstance(value, tuple):
            for item in value:
                yield from flatten(item)
        elif value is not None:
            yield value
            if isinstance(value, TensorMap):  # Triton follows it with a shape and strides, unused here
                yield from [0] * (2 * len(_block(value)))

    yield from flatten(tuple(launch.args[name] for name in launch.kernel.arg_names if not name.isupper()))
    yield from [0] * HIDDEN_PARAMETERS


def _type(value: Any) -> Any:
    if isinstance(value, Pointer):
        return "*" + _TYPES[value.dtype]
    if isinstance(value, TensorMap):
        from triton.experimental.gluon.language import NVMMASharedLayout

        block, item_bytes = _block(value), ITEM_BYTES[value.base.dtype]
        layout = NVMMASharedLayout(block[-1] // value.panels * item_bytes, 8 * item_bytes, rank=len(block))
        return f"tensordesc<{_TYPES[value.base.dtype]}{block},{layout!r}>"
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_type, value))  # a named tuple keeps its fields in the kernel
    return "i32"


def _block(tensor_map: TensorMap) -> list[int]:
    """The box as Triton is told it."""
    box = tensor_map.box
    if isinstance(tensor_map, RawTensorMap):
        return [8, 32]
    return [1] * (len(box) - 2) + [prod(box[:-1]), box[-1] * tensor_map.panels]


def compile_with_triton(v: Variant) -> Any:
    """Triton's compiled kernel, with its PTX and metadata. Triton caches it on disk."""
    _hash_in_order(importlib.import_module(v.module))
    source = triton.compiler.ASTSource
    if v.kernel.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource

        source = GluonASTSource
    aligned = {path: [["tt.divisibility", 16]] for path in v.aligned}
    constants = {name: _constant(value) for name, value in v.constants}
    target = GPUTarget("cuda", v.gpu.capability, 32)
    return triton.compile(source(v.kernel, dict(v.signature), constants, aligned), target, dict(v.options))


@cache
def _hash_in_order(module: ModuleType) -> None:
    """Gives the functions of a module of kernels their cache keys, after those of the modules that it imports.

    Before 3.9, Triton's key depends on which callees were hashed first. A process that met the kernels in another
    order would compile them again.
    """
    for member in list(vars(module).values()):
        if (origin := inspect.getmodule(member)) is module:
            getattr(member, "cache_key", None)
        elif origin and origin.__package__ == kernels.__name__:
            _hash_in_order(origin)


def compile_variant(v: Variant) -> Binary:
    return find(v) or keep(v, _assemble(v))


def find(v: Variant) -> Binary | None:
    """The variant's binary, if it needs no compiling."""
    if v not in binaries and (fields := shelf.load(v)):
        binaries.setdefault(v, Binary(**fields))
    return binaries.get(v)


def keep(v: Variant, binary: Binary) -> Binary:
    if v not in binaries:
        shelf.store(v, binary)
    return binaries.setdefault(v, binary)


def _assemble(v: Variant) -> Binary:
    kernel = compile_with_triton(v)
    metadata = kernel.metadata
    if metadata.shared > v.gpu.shared_bytes:
        raise UnsupportedError(f"its tile needs {metadata.shared} bytes of shared memory")
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        raise UnsupportedError("Triton's instrumentation is switched on")
    count = len(re.findall(rf"\.param .*\b{metadata.name}_param_\d+", kernel.asm["ptx"]))
    cubin = repaired_cubin(kernel, dict(v.options))
    return Binary(metadata.name, cubin, 32 * metadata.num_warps, metadata.shared, count)


def compile_launch(launch: Launch, gpu: Gpu) -> Binary:
    binary = compile_variant(variant(launch, gpu))
    if binary.parameters != sum(1 for _ in parameters(launch)):
        raise UnsupportedError(f"Triton {triton.__version__} passes arguments in a way that convkit does not know")
    if launch.reserved_bytes is not None and binary.shared_bytes > launch.reserved_bytes:
        raise UnsupportedError(f"Triton {triton.__version__} takes {binary.shared_bytes} bytes of shared memory")
    return binary
