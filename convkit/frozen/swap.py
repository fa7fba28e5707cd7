"""Replaces a tensor's contents in place, so that everyone who holds the tensor sees the change."""

import torch
from torch import Tensor

from ..torch_internals import disable_subclass_functions


def become(tensor: Tensor, other: Tensor) -> bool:
    """Moves the contents of `other` into `tensor`, and returns whether torch allowed that.

    `tensor` keeps its class and attributes. torch refuses a tensor that C++ holds, or that has a weak reference.
    """
    other.__class__, other.__dict__ = type(tensor), tensor.__dict__  # torch swaps these too, even where it then refuses
    try:
        with disable_subclass_functions():
            torch.utils.swap_tensors(tensor, other)
    except Exception:  # not always a RuntimeError, if it looks for the gradient of an inference tensor
        return False
    return True
