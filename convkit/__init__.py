"""PyTorch convolutions that know when they got slower."""

import importlib
from typing import TYPE_CHECKING

from . import nn
from .backends import UnsupportedError, available_backends
from .backends.triton.ahead import warm_up
from .blocks import compile_blocks
from .conversion import convert, refresh
from .explanation import explain
from .functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from .recording import capture
from .reversion import revert

__all__ = [
    "UnsupportedError",
    "available_backends",
    "capture",
    "compile_blocks",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "explain",
    "nn",
    "refresh",
    "revert",
    "warm_up",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """`convkit.track` is loaded on first use."""
        if name == "track":
            return importlib.import_module(".track", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
