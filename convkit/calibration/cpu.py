"""The CPU's model: how long a backend takes for one pass over a layer, relative to torch's own choice."""

import contextlib
import functools
import platform
import re
from pathlib import Path

import torch

from ..torch_internals import has_amx

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = PASSES = ("forward", "input gradient", "weight gradient")


@functools.cache
def processor() -> str:
    """The processor's name, with its family and model: hypervisors give one name to several generations."""
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        if found := re.findall(r"^(?:model name|cpu family|model|CPU part)\s*: (.*)", first, re.MULTILINE):
            return "-".join(reversed(found))
    return platform.processor() or platform.machine()


def hardware() -> str:
    """The kind of CPU, such as "amd-avx2". oneDNN picks kernels by the instruction set, and MKL by the maker too."""
    maker = re.search("intel|amd", processor().lower())
    instructions = torch.backends.cpu.get_cpu_capability().lower()
    return re.sub(r"\W+", "-", f"{maker[0] if maker else platform.machine()} {'amx' if has_amx() else instructions}")
