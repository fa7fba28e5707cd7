"""Change what a tensor is, for everyone who holds it."""

import torch
from torch import Tensor

from ..torch_internals import disable_subclass_functions


def become(tensor: Tensor, other: Tensor) -> bool:
    """Make `tensor` stand for `other`, which is used up, and say whether torch allowed that.

    It keeps its class and attributes. torch refuses a tensor that C++ holds, or that has a weak reference.
    """
    other.__class__, other.__dict__ = type(tensor), tensor.__dict__  # torch swaps these too, even where it then refuses
    try:
        with disable_subclass_functions():
            torch.utils.swap_tensors(tensor, other)
    except Exception:  # not always a RuntimeError, if it looks for the gradient of an inference tensor
        return False
    return True
