"""Find the module calls that this thread is in, and learn when one returns.

Both come from Python's own stack. Hooks would have to be added to the user's model, and an interrupt skips them.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from ..torch_internals import MODULE_CALL

ModuleCall = Any  # the local variables of a call's frame; "self" is the module


class _Token:
    """Lies among a frame's variables, and so is freed when the frame returns."""


def module_call(depth: int = 0, other_than: object = None) -> ModuleCall | None:
    """The innermost running call of a module, from `depth` frames above the caller's on.

    Python makes an object for each frame that is looked at, so skipping those that cannot be it saves time.
    """
    try:
        frame: Any = sys._getframe(depth + 1)
    except ValueError:  # the stack is not so deep
        return None
    while frame is not None:
        if frame.f_code is MODULE_CALL and (call := frame.f_locals)["self"] is not other_than:
            return call
        frame = frame.f_back
    return None


def on_return(call: ModuleCall, callback: Callable[[Any], None]) -> "weakref.ref[Any]":
    """A reference that dies when `call` returns. If it is still held then, `callback` runs."""
    token = call.get("convkit token")
    if token is None:
        token = call["convkit token"] = _Token()
    return weakref.ref(token, callback)
