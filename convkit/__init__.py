"""PyTorch convolutions that know when they got slower."""

from . import nn
from .backends import UnsupportedError, available_backends
from .conversion import convert
from .functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from .recording import capture

__all__ = [
    "UnsupportedError",
    "available_backends",
    "capture",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "nn",
]
