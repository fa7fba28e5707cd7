"""Updates frozen models that earlier releases pickled. The module keeps its name since release 0.1's pickles use it."""

import weakref
from typing import Any

from torch import nn
from torch.compiler import is_compiling
from torch.nn import BatchNorm1d, BatchNorm2d, BatchNorm3d

from .frozen import scopes
from .frozen.folding import HOOK
from .torch_internals import global_pre_hooks

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "add_scopes_later", "remove_leftovers"]

FORMAT = 3  # of a converted layer. In earlier formats, the modules around a frozen layer had no hooks for `scopes`

_unscoped: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def add_scopes_later(layer: nn.Module) -> None:
    """Arranges for the modules around an unpickled layer to get their hooks when they are first called.

    It cannot be done at once, because a layer does not know its parents.
    """
    _unscoped.add(layer)
    global_pre_hooks[HOOK] = _add_scopes


def _add_scopes(module: nn.Module, args: Any) -> None:
    if is_compiling():
        return
    if layers := [part for part in module.modules() if part in _unscoped]:
        scopes.add_hooks_in(module)
        scopes.enter(module, args)  # torch has listed this call's hooks already
        for layer in layers:
            vars(layer)["_convkit_format"] = FORMAT
            _unscoped.discard(layer)
    if not _unscoped:
        global_pre_hooks.pop(HOOK, None)


def _enter(*_: Any) -> None:
    """Does nothing. Old pickles name it as a hook on the parent of a convolution and a batch norm."""


_leave = _enter


def remove_leftovers(module: nn.Module) -> None:
    """Removes the attributes and hooks that release 0.1 put on a module."""
    if vars(module).pop("_convkit_pairs", None):
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            for key in [key for key, hook in hooks.items() if hook is _enter]:
                del hooks[key]
                module._forward_hooks_always_called.pop(key, None)
