"""PyTorch convolutions that know when they got slower."""

from .backends import UnsupportedError, available_backends
from .functional import conv1d, conv2d, conv3d

__all__ = ["UnsupportedError", "available_backends", "conv1d", "conv2d", "conv3d"]
