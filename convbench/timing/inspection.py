"""What the library under test does for a call, apart from how long it takes."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler import profile  # torch.profiler takes seconds to import what it needs

from ..workloads.catalog import TUNED, Spec
from .kernels import resources_module

_COPIES = ("aten::copy_", "aten::cat")


def explain(library: ModuleType | None, spec: Spec, call: Callable[[], object]) -> dict[str, Any]:
    """Facts about one call. The profiler slows its process down, so time nothing after this."""
    on_gpu = spec.device == "cuda"
    events = _events(call, on_gpu)
    if on_gpu:
        kernels = [event.name[:80] for event in events if event.device_type == DeviceType.CUDA]
    else:
        kernels = [event.name for event in events if "conv" in event.name and not _calls_convolution(event)]
    facts: dict[str, Any] = {
        "kernels": ", ".join(f"{name} ×{n}" if n > 1 else name for name, n in Counter(kernels).items()),
        "launches": len(kernels),
        "copies": sum(event.name in _COPIES for event in events),
    }
    if not on_gpu:
        facts["oneDNN kernels"] = _onednn_kernels(call)
    if spec.backend in ("triton", TUNED) and (resources := resources_module(library)):
        launches = resources.of_call(spec.problem.given())
        launches += resources.of_call(spec.problem.given(), backward=True) if spec.group == "backward" else []
        seen: Counter[str] = Counter()
        for launch in launches:
            seen[kernel := launch.pop("kernel")] += 1
            if seen[kernel] > 1:
                kernel += f" {seen[kernel]}"
            facts |= {f"{kernel} {key.replace('_', ' ')}": value for key, value in launch.items() if value != ""}
    return facts


def gpu_kernels(call: Callable[[], object]) -> list[str]:
    """Returns the names of the kernels that a call launches. It uses the profiler, so time nothing after this."""
    return sorted(event.name for event in _events(call, on_gpu=True) if event.device_type == DeviceType.CUDA)


def _events(call: Callable[[], object], on_gpu: bool) -> Any:
    with profile(use_device="cuda" if on_gpu else None, use_kineto=True) as profiler:
        call()
        if on_gpu:
            torch.cuda.synchronize()
    return profiler.function_events


def _onednn_kernels(call: Callable[[], object]) -> str:
    """The implementations that oneDNN picks for the call, which it tells only by printing them."""
    if not torch.backends.mkldnn.is_available():
        return ""
    with tempfile.TemporaryFile("w+") as file:
        stdout = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
                call()
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        file.seek(0)
        return ", ".join(dict.fromkeys(re.findall(r",exec,cpu,(?:de)?convolution,([^,]+)", file.read())))


def _calls_convolution(event: Any) -> bool:
    return any("conv" in child.name or _calls_convolution(child) for child in event.cpu_children)
