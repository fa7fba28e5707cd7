"""Learn when a module that holds both convolutions and batch norms is called, and when it returns.

A norm is folded only within such a call, whose end turns every provisional result that is still there into a plain one.
Pickled models name the hooks `enter` and `leave`, so those must stay where they are.
"""

import threading
import weakref
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling

from ..torch_internals import subclass_over
from . import shortcut
from .folding import HOOK, NO_NORM, is_norm
from .provisional import Provisional, Result, Trail


class Scope:
    """One running call of a module, with the provisional results that were handed out in it."""

    def __init__(self, module: nn.Module) -> None:
        self.module = weakref.ref(module)
        self.trails: list[Trail] = []

    def hand_out(self, result: Result) -> Tensor:
        tensor: Provisional = subclass_over(Provisional, result.memory, dispatch_sizes_strides_policy="sizes")
        tensor._result, result.trail.tensor = result, weakref.ref(tensor)
        self.trails.append(result.trail)
        return tensor

    def close(self, outer: "Scope | None", *, finished: bool) -> None:
        """Turns the remaining provisional results into plain tensors, and learns from them if the call `finished`."""
        module = self.module()
        for trail in self.trails:
            if trail.tensor and (tensor := trail.tensor()) is not None:
                if trail.norm is None and trail.other_use is None and outer is not None and outer._holds(module):
                    outer.trails.append(trail)  # the outer module may hold the norm
                    continue
                tensor.outlive()
            fold = trail.fold
            if trail.norm is None and fold.norm is not None:
                shortcut.withdraw(fold.norm)
            if trail.was_overwritten and trail.was_overwritten():
                fold.is_overwritten = True
            if finished and (trail.other_use or trail.norm is not fold.norm or not fold.proven):
                fold.learn(trail.norm, trail.other_use, module)

    def _holds(self, inner: Any) -> bool:
        """Whether this scope's module contains `inner`. It does not if Ctrl-C left another model's scope open."""
        module = self.module()
        return module is not None and inner in module.modules()


class _Running(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


_running = _Running()


def innermost() -> Scope | None:
    scopes = _running.scopes
    return scopes[-1] if scopes else None


def add_hooks_in(model: nn.Module) -> None:
    """Adds scope hooks to the model, and to each submodule that has a layer or norm which no inner scope covers.

    Hooks cost as much as a layer's call, so a submodule that only strings blocks together gets none.
    """
    for module in filter(_holds_both, model.modules()):
        if module is model or any(map(_has_loose_layer, module.children())):
            _add_hooks(module)


def _has_loose_layer(module: nn.Module) -> bool:
    """Whether the module is or holds a frozen layer or a norm that needs the scope of a module around it."""
    if getattr(type(module), "forward", None) is nn.Module.forward:  # it is never called, like a `ModuleList`
        return any(map(_has_loose_layer, module.children()))
    return not _holds_both(module) and any(_may_precede_norm(part) or is_norm(part) for part in module.modules())


def _holds_both(module: nn.Module) -> bool:
    """Whether the module holds a batch norm, and a frozen layer that one may follow."""
    return any(map(_may_precede_norm, module.modules())) and any(map(is_norm, module.modules()))


def _may_precede_norm(module: nn.Module) -> bool:
    return bool(vars(module).get("frozen")) and getattr(module, "_convkit_hint", NO_NORM) != NO_NORM


def _add_hooks(module: Any) -> None:
    module._forward_pre_hooks[HOOK] = enter
    module._forward_hooks[HOOK] = leave
    module._forward_hooks.move_to_end(HOOK, last=False)  # so that the user's hooks see plain tensors
    module._forward_hooks_always_called[HOOK] = True


def remove_hooks(module: Any) -> None:
    for name in ("_forward_pre_hooks", "_forward_hooks", "_forward_hooks_always_called"):
        vars(module).get(name, {}).pop(HOOK, None)


def enter(module: nn.Module, _args: Any) -> None:
    if not is_compiling() and HOOK in module._forward_hooks:  # a user may have cleared the hooks
        scopes = _running.scopes
        _close(scopes, module, False)  # after Ctrl-C torch calls no hook, so the last call may be open still
        scopes.append(Scope(module))


def leave(module: nn.Module, _args: Any, output: Any) -> None:
    if not is_compiling():
        _close(_running.scopes, module, output is not None)  # None is what torch passes after an exception


def _close(scopes: list[Scope], module: nn.Module, finished: bool) -> None:
    """Close the module's scope, if it has one, and any that were left open inside it."""
    for scope in scopes:
        if scope.module() is module:
            while (closing := scopes.pop()) is not scope:
                closing.close(scopes[-1], finished=False)
            if scope.trails:
                scope.close(scopes[-1] if scopes else None, finished=finished)
            return
