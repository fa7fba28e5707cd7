"""Launch compiled kernels through the CUDA driver.

Triton's launcher packs every argument and encodes every tensor map again for each call, and its
tensor maps have no strides and no run-time box. Here all that is done once; a call sets addresses.
"""

import ctypes
import threading
from collections.abc import Sequence
from ctypes import addressof, byref, c_int, c_uint, c_uint64, c_void_p
from functools import cache
from math import prod
from typing import Any

from ....problem import CONTIGUOUS, ITEM_BYTES, dense_strides
from ..config import Gpu
from ..planning.launch import Launch, Plan, Pointer, TensorMap
from .compiler import Binary, compile_launch, parameters

# Values from cuda.h.
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6
_MAP_TYPES = {"float16": 6, "float32": 7, "bfloat16": 9, "tf32": 11}
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_L2_PROMOTION_128B = 2


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_int * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", c_uint),
    )


@cache
def _cuda() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        _cuda().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'unknown').decode()}")


@cache
def _driver_version() -> int:
    version = c_int()
    _check(_cuda().cuDriverGetVersion(byref(version)))
    return version.value


@cache
def _context(device_index: int) -> c_void_p:
    """The primary context, which is the one that torch uses."""
    device, context = c_int(), c_void_p()
    _check(_cuda().cuDeviceGet(byref(device), device_index))
    _check(_cuda().cuDevicePrimaryCtxRetain(byref(context), device))
    return context


@cache
def _function(binary: Binary, gpu: Gpu, device_index: int) -> c_void_p:
    """Load `binary` into the current context, which must be the device's."""
    module, function = c_void_p(), c_void_p()
    _check(_cuda().cuModuleLoadData(byref(module), binary.cubin))
    _check(_cuda().cuModuleGetFunction(byref(function), module, binary.name.encode()))
    _check(_cuda().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, gpu.shared_bytes))
    return function


class _Map:
    """The 128 bytes of a tensor map. They are encoded on first use; after that only the address changes."""

    def __init__(self, spec: TensorMap) -> None:
        self._spec = spec
        self._storage = ctypes.create_string_buffer(256)
        self.pointer = c_void_p(-(-addressof(self._storage) // 128) * 128)
        self._buffer, self._offset = int(spec.base.buffer), spec.base.offset
        self._starts_with_address = False
        self._words = (c_uint64 * 16).from_address(self.pointer.value or 0)
        # Drivers up to CUDA 13.1 set a bit that is wrong for a tensor under 128 KiB.
        # CUTLASS and Triton clear it in the same way.
        small = prod(spec.shape) * ITEM_BYTES[spec.base.dtype] <= 128 * 1024
        self._kept_bits = ~(1 << 21) if small and _driver_version() <= 13010 else -1

    def point_into(self, addresses: Sequence[int]) -> None:
        """Sets the address. Writing it in place, as PTX's `tensormap.replace` does, spares a call to the driver."""
        address = addresses[self._buffer] + self._offset
        if self._starts_with_address:
            self._words[0] = address
        else:
            self._encode(address)
            self._words[1] &= self._kept_bits
            self._starts_with_address = self._words[0] == address

    def _encode(self, address: int) -> None:
        m = self._spec
        rank, item_bytes = len(m.shape), ITEM_BYTES[m.base.dtype]
        strides = [stride * item_bytes for stride in (m.strides or dense_strides(m.shape, CONTIGUOUS))[:-1]]
        box = [side * step for side, step in zip(m.box, m.steps, strict=True)]
        status = _cuda().cuTensorMapEncodeTiled(
            self.pointer,
            _MAP_TYPES["tf32" if m.tf32 else m.base.dtype],
            rank,
            c_void_p(address),
            (c_uint64 * rank)(*reversed(m.shape)),  # the driver takes the innermost axis first
            (c_uint64 * rank)(*reversed(strides)),
            (c_uint * rank)(*reversed(box)),
            (c_uint * rank)(*reversed(m.steps)),
            0,  # no interleaving
            _SWIZZLES[m.box[-1] * item_bytes],
            _L2_PROMOTION_128B,
            0,  # zeros outside the tensor
        )
        _check(status)


class _Kernel:
    """One launch, with its arguments laid out as the driver takes them."""

    def __init__(self, launch: Launch, gpu: Gpu, device_index: int) -> None:
        binary = compile_launch(launch, gpu)
        self._function = _function(binary, gpu, device_index)
        values = list(parameters(launch))
        self._slots = (c_uint64 * len(values))()  # little-endian, so a slot serves for 32 bits too
        self._table = (c_void_p * len(values))()
        self._pointers: list[tuple[int, int, int]] = []
        self._maps: list[_Map] = []
        for index, value in enumerate(values):
            self._table[index] = addressof(self._slots) + 8 * index
            if isinstance(value, Pointer):
                self._pointers.append((index, int(value.buffer), value.offset))
            elif isinstance(value, TensorMap):
                self._maps.append(_Map(value))
                self._table[index] = self._maps[-1].pointer
            else:
                self._slots[index] = value
        attributes = []
        if launch.args["OVERLAP"]:
            attributes.append(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, (1,)))
        if launch.cluster > 1:
            attributes.append(_Attribute(_CLUSTER_DIMENSION, (launch.cluster, 1, 1)))
        self._config = _LaunchConfig(
            (*launch.grid, 1),
            (binary.threads, 1, 1),
            max(binary.shared_bytes, launch.min_shared_bytes),
            None,
            (_Attribute * len(attributes))(*attributes),
            len(attributes),
        )
        self._config_pointer = byref(self._config)
        self._launch = _cuda().cuLaunchKernelEx

    def launch(self, addresses: Sequence[int], stream: int) -> None:
        slots = self._slots
        for index, buffer, offset in self._pointers:
            slots[index] = addresses[buffer] + offset
        for tensor_map in self._maps:
            tensor_map.point_into(addresses)
        self._config.stream = stream
        if status := self._launch(self._config_pointer, self._function, self._table, None):
            _check(status)


class Program:
    """A plan, compiled and loaded on a device. Any thread may launch it, whichever device is current."""

    def __init__(self, plan: Plan, gpu: Gpu, device_index: int) -> None:
        self._context = _context(device_index)
        self._push, self._pop = _cuda().cuCtxPushCurrent_v2, _cuda().cuCtxPopCurrent_v2
        self._get_current, self._current = _cuda().cuCtxGetCurrent, c_void_p()
        self._current_pointer = byref(self._current)
        self._lock = threading.Lock()  # the argument slots are shared
        _check(self._push(self._context))
        try:
            self._kernels = [_Kernel(launch, gpu, device_index) for launch in plan.launches]
        finally:
            self._pop(self._current_pointer)

    def launch(self, addresses: Sequence[int], stream: int) -> None:
        """Launches the plan's kernels on `stream`. `addresses` has one entry for each `Buffer`."""
        with self._lock:
            self._get_current(self._current_pointer)
            is_elsewhere = self._current.value != self._context.value
            if is_elsewhere:
                self._push(self._context)
            try:
                for kernel in self._kernels:
                    kernel.launch(addresses, stream)
            finally:
                if is_elsewhere:
                    self._pop(self._current_pointer)
