"""The names that pickles of release 0.1's frozen models refer to. Folding is now in `convkit.frozen`."""

from typing import Any

from torch import nn
from torch.nn import BatchNorm1d, BatchNorm2d, BatchNorm3d

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "remove_leftovers"]


def _enter(*_: Any) -> None:
    """Was a hook on the parent of a convolution and a batch norm."""


_leave = _enter


def remove_leftovers(module: nn.Module) -> None:
    """Take off a module what that release had put on it."""
    if vars(module).pop("_convkit_pairs", None):
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            for key in [key for key, hook in hooks.items() if hook is _enter]:
                del hooks[key]
                module._forward_hooks_always_called.pop(key, None)
