"""The backends, by name. Each module has the functions of `call.Backend`."""

import torch

from . import cudnn, cutlass, mkldnn, thnn, triton
from .call import Backend, UnsupportedError

__all__ = ["BACKENDS", "UnsupportedError", "available_backends"]

BACKENDS: dict[str, Backend] = {"triton": triton, "cudnn": cudnn, "cutlass": cutlass, "mkldnn": mkldnn, "thnn": thnn}


def available_backends(device: torch.device | str) -> list[str]:
    """The names of the backends that can run on `device` on this machine."""
    return [name for name, backend in BACKENDS.items() if backend.missing(torch.device(device)) is None]
