"""Learn when a module that holds both convolutions and batch norms is called, and when it returns.

A norm is folded only within such a call, whose end turns every provisional result that is still there into a plain one.
Pickled models name the hooks `enter` and `leave`, so those must stay where they are.
"""

import threading
import weakref
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling

from . import shortcut
from .folding import HOOK, NO_NORM, norms_in
from .provisional import Provisional, Result, Trail


class Scope:
    """One running call of a module, with the provisional results that were handed out in it."""

    def __init__(self, module: nn.Module) -> None:
        self.module = weakref.ref(module)
        self.trails: list[Trail] = []

    def hand_out(self, result: Result) -> Tensor:
        self.trails.append(result.trail)
        return Provisional.of(result)

    def close(self, outer: "Scope | None", *, finished: bool) -> None:
        """Settle the results that are left. A call that has not `finished` says nothing of what may be folded."""
        module = self.module()
        for trail in self.trails:
            if trail.tensor and (tensor := trail.tensor()) is not None:
                if trail.norm is None and trail.other_use is None and outer is not None and outer._holds(module):
                    outer.trails.append(trail)  # the norm may be that module's
                    continue
                tensor.outlive()
            if trail.norm is None and trail.fold.norm is not None:
                shortcut.withdraw(trail.fold.norm)
            if trail.was_overwritten and trail.was_overwritten():
                trail.fold.is_overwritten = True
            if finished:
                trail.fold.learn(trail.norm, trail.other_use, module)

    def _holds(self, inner: Any) -> bool:
        """False for the scope of some other model, which Ctrl-C may have left open."""
        module = self.module()
        return module is not None and inner in module.modules()


class _Running(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


_running = _Running()


def innermost() -> Scope | None:
    scopes = _running.scopes
    return scopes[-1] if scopes else None


def is_needed(module: nn.Module) -> bool:
    """Whether the module holds a batch norm, and a frozen layer that one may follow."""
    hints = [getattr(part, "_convkit_hint", NO_NORM) for part in module.modules() if vars(part).get("frozen")]
    return any(hint != NO_NORM for hint in hints) and bool(norms_in(module))


def add_hooks(module: Any) -> None:
    module._forward_pre_hooks[HOOK] = enter
    module._forward_hooks[HOOK] = leave
    module._forward_hooks.move_to_end(HOOK, last=False)  # so that the user's hooks see plain tensors
    module._forward_hooks_always_called[HOOK] = True


def remove_hooks(module: Any) -> None:
    for name in ("_forward_pre_hooks", "_forward_hooks", "_forward_hooks_always_called"):
        vars(module).get(name, {}).pop(HOOK, None)


def enter(module: nn.Module, _args: Any) -> None:
    if not is_compiling() and HOOK in module._forward_hooks:  # which a user may have cleared
        _close(module, finished=False)  # after Ctrl-C torch calls no hook, so the last call may be open still
        _running.scopes.append(Scope(module))


def leave(module: nn.Module, _args: Any, output: Any) -> None:
    if not is_compiling():
        _close(module, finished=output is not None)  # None is what torch passes after an exception


def _close(module: nn.Module, *, finished: bool) -> None:
    """Close the module's scope, if it has one, and any that were left open inside it."""
    scopes = _running.scopes
    for depth, scope in enumerate(scopes):
        if scope.module() is module:
            while len(scopes) > depth:
                closing = scopes.pop()
                closing.close(innermost(), finished=finished and closing is scope)
            return
