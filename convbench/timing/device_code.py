"""A hash of what a call runs on a GPU, where Python's profiler cannot look."""

import hashlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any
from unittest import mock

from ..workloads.catalog import FUSED, Spec
from . import inspection
from .kernels import resources_module

_SECTION = struct.Struct("<IIQQQQ")  # of an ELF file: its name, type, flags, address, offset and size
# the sections that run. The others hold line numbers and paths, which any edit changes
_RUN = (b".text.", b".nv.constant")


def of_call(library: ModuleType | None, spec: Spec, call: Callable[[], object]) -> str | None:
    """Hashes the names of the kernels that the call launches, and for ours also their machine code, tile and grid.

    Returns None if it is not known beforehand which of our kernels run, as after tuning.
    """
    if spec.backend not in ("triton", "cudnn", FUSED):
        return None
    ours = of_plan(library, spec) if spec.backend == "triton" else ""
    return None if ours is None else _digest([ours, inspection.gpu_kernels(call)])


def of_plan(library: ModuleType | None, spec: Spec) -> str | None:
    """Hashes a case's untuned launches, compiled for sm_90. It needs no GPU."""
    if not library or not (resources := resources_module(library)) or not hasattr(resources, "compile_launch"):
        return None
    launched, compile_launch = [], resources.compile_launch

    def noting(launch: Any, gpu: Any) -> Any:
        binary = compile_launch(launch, gpu)
        launched.append((replace(launch, kernel=None), list(_machine_code(binary.cubin))))
        return binary

    try:
        with mock.patch.object(resources, "compile_launch", noting):  # so that it works on earlier commits too
            resources.of_call(spec.problem.given())
            if spec.group == "backward":
                resources.of_call(spec.problem.given(), backward=True)
    except library.UnsupportedError:  # on an H100, though this GPU may run it
        return None
    return _digest(launched) if launched else None


def _machine_code(cubin: bytes) -> Iterator[bytes]:
    (start,), (size, count, names) = struct.unpack_from("<Q", cubin, 0x28), struct.unpack_from("<HHH", cubin, 0x3A)
    sections = [_SECTION.unpack_from(cubin, start + index * size) for index in range(count)]
    for name, *_, offset, length in sections:
        if cubin.startswith(_RUN, sections[names][4] + name):
            yield cubin[offset : offset + length]


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]
