"""NVIDIA's CUTLASS, compiled with nvcc on first use. For dense 2D forward calls on tensor cores."""

import torch

from ..call import Call, Runner, UnsupportedError
from . import toolchain

FORWARD_ONLY = True


def missing(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"it runs on CUDA devices, not on {device.type}"
    if reason := toolchain.missing():
        return reason
    if not torch.cuda.is_available() or torch.version.hip:
        return "torch sees no NVIDIA GPU"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs a GPU of compute capability 8.0 or more"
    return None


def prepare(call: Call) -> Runner:
    from .select import select_runner

    check_supported(call)
    return select_runner(call)


def check_supported(call: Call) -> None:
    p = call.problem
    if p.rank != 2 or p.groups > 1 or p.transposed or call.weight_gradient:
        raise UnsupportedError("it has only dense 2D forward kernels")
    if p.dtype == "float64" or (p.dtype == "float32" and not call.tf32):
        raise UnsupportedError("it takes float16, bfloat16, and float32 with TF32 allowed")
    if call.traced:
        raise UnsupportedError("a tracer or dispatch mode cannot see its kernels")
