"""Notice that the tensors which a pack was made from have changed.

torch's version counter misses fused optimizers, collectives, running statistics and writes through `.data`. So
optimizer steps are followed, and values are compared too: on the CPU at every call, and on a GPU, where that means
waiting for the device, only after a collective.
"""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from functools import cache
from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..torch_internals import collective_count
from .swap import become

MAX_WHOLE_BYTES = 4096  # a larger weight is sampled; a vector is always compared whole
SAMPLES = 16
SAMPLE_BYTES = 64  # a cache line costs no more to read than one value in it

_version = attrgetter("_version")
_lock = threading.RLock()
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_collectives_seen: dict[torch.device, int] = {}


class UnwatchableError(Exception):
    """Changes to a tensor could not be noticed. The message says why."""


class Watch:
    """Remembers the identity of `objects`, and the state of the tensors among them."""

    def __init__(self, objects: Sequence[object]) -> None:
        self._objects, self.stale = objects, False
        tensors = [tensor for tensor in objects if isinstance(tensor, Tensor)]
        self.device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
        # A norm's count of batches only signals that its statistics changed. On the CPU we read the statistics.
        self.tensors = tensors = [tensor for tensor in tensors if self.device or tensor.dtype != torch.int64]
        vectors = [tensor for tensor in tensors if tensor.is_cpu and tensor.dim() <= 1]
        with _lock:
            self._versioned = [tensor for tensor in tensors if not tensor.is_cpu or tensor.dim() > 1]
            for tensor in filter(Tensor.is_inference, self._versioned):
                _add_version_counter(tensor)
            self._versions = list(map(_version, self._versioned))
            self._weights = [_fingerprint(tensor) for tensor in tensors if tensor.dim() > 1]
            self._aliases = [tensor.detach() for tensor in tensors]  # these keep the memory, whatever `.data` becomes
            self._addresses = list(map(Tensor.data_ptr, tensors))
            self._vectors = list(map(_memory, vectors))
            self._values = b"".join(self._vectors)
            self.heads = [_head(alias) for alias in self._aliases if alias.device == self.device and collective_count()]
            self.head_values = torch.cat(self.heads) if self.heads else None
            _follow_optimizers()
            _watches.add(self)

    def is_unchanged(self, objects: Sequence[object]) -> bool:
        """Whether these are still the same objects, with no change that can be detected."""
        if self.device and (count := collective_count()) and count != _collectives_seen.get(self.device):
            _compare_heads(self.device, count)
        if self.stale or len(objects) != len(self._objects) or not all(map(is_, objects, self._objects)):
            return False
        if list(map(Tensor.data_ptr, self.tensors)) != self._addresses:
            return False  # before the memory is read, since it may be gone
        if self._versioned and list(map(_version, self._versioned)) != self._versions:
            return False
        for weight, shape, strides, sample, values in self._weights:
            if weight.stride() != strides or weight.shape != shape or (sample and sample.tobytes() != values):
                return False
        return b"".join(self._vectors) == self._values


def _add_version_counter(tensor: Tensor) -> None:
    """Turn a tensor that was made in inference mode into an ordinary one over the same memory."""
    with torch.inference_mode(False):
        ordinary = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        ordinary.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
        ordinary.requires_grad_(tensor.requires_grad)
    if tensor.grad is not None or not become(tensor, ordinary):
        raise UnwatchableError("its weights were made in inference mode, where changes leave no trace")


def _extent(tensor: Tensor) -> int:
    """The number of elements from the tensor's first to its last in memory."""
    return sum(map(int.__mul__, tensor.shape, tensor.stride())) - sum(tensor.stride()) + 1 if tensor.numel() else 0


def _flat(tensor: Tensor) -> Tensor:
    return tensor.as_strided((_extent(tensor),), (1,))


def _memory(tensor: Tensor) -> Any:
    """A buffer over a CPU tensor's bytes. Comparing it as a tensor would cost ten times as much."""
    return (ctypes.c_char * (_extent(tensor) * tensor.itemsize)).from_address(tensor.data_ptr())


def _fingerprint(tensor: Tensor) -> tuple[Any, ...]:
    """Returns the weight with its shape and strides, and on the CPU a view and a copy of a sample of its bytes."""
    sample = memoryview(_memory(tensor)) if tensor.is_cpu else None
    if sample and len(sample) > MAX_WHOLE_BYTES:
        count = len(sample) // SAMPLE_BYTES
        pieces = sample.cast("B")[: count * SAMPLE_BYTES].cast("B", (count, SAMPLE_BYTES))
        step = count // SAMPLES | 1  # an odd step does not meet the same taps of every filter
        largest = int(_flat(tensor.detach()).abs().argmax()) * tensor.itemsize  # the others may be pruned zeros
        sample = pieces[largest // SAMPLE_BYTES % step :: step]
    return tensor, tensor.shape, tensor.stride(), sample, sample and sample.tobytes()


def _head(tensor: Tensor) -> Tensor:
    """Returns all bytes of a vector, or the first bytes of a weight. Those suffice: a collective rewrites all of it."""
    memory = _flat(tensor).view(torch.uint8)
    return memory if tensor.dim() <= 1 else memory[:MAX_WHOLE_BYTES]


def _compare_heads(device: torch.device, count: int) -> None:
    """Compare all that is watched on a GPU at once, so that a collective costs one wait and not one a layer."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return
    with _lock:
        watches = [watch for watch in _watches if watch.device == device and not watch.stale]
        for watch in watches:  # stale if it has no values to compare with, or if its memory has been freed
            watch.stale = watch.head_values is None or not all(head.untyped_storage().size() for head in watch.heads)
        watches = [watch for watch in watches if not watch.stale]
        then = [watch.head_values for watch in watches if watch.head_values is not None]
        if then and not torch.equal(torch.cat([head for watch in watches for head in watch.heads]), torch.cat(then)):
            for watch in watches:
                watch.stale = True
        _collectives_seen[device] = count


@cache
def _follow_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if torch.compiler.is_compiling() or not _watches:  # a compiled step raises the version counters
        return
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    stepped = {id(parameter) for parameter in parameters if parameter.requires_grad or parameter.grad is not None}
    with _lock:
        for watch in _watches:
            watch.stale |= not stepped.isdisjoint(map(id, watch.tensors))
