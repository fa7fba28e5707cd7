"""`convkit.revert`, and the change of class that it undoes."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from . import folding
from .frozen import scopes

Model = TypeVar("Model", bound=nn.Module)

OPTIONS = ("backend", "frozen", "channels_last")
_ATTRIBUTES = (
    *OPTIONS,
    "_convkit",
    "_convkit_name",
    "_convkit_hint",
    "_convkit_format",
    "_packed",
)  # only old pickles have `_packed`


def revert(model: Model) -> Model:
    """Undo `convert`, in place, and return the model.

    Each layer gets back the class that it had. Layers that were built as `convkit.nn` modules become torch's too. A
    user's class that inherits from a `convkit.nn` module is left as it is.
    """
    for module in modules_of(model, "revert"):
        revert_layer(module)
        scopes.remove_hooks(module)
        folding.remove_leftovers(module)
    return model


def needs_revert(tool: str) -> RuntimeError:
    return RuntimeError(f"{tool} does not take the layers of convkit: call convkit.revert(model) first")


def modules_of(model: object, function: str) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{function} takes a torch.nn.Module, not {type(model).__name__}")
    return list(model.modules())


def is_converted(module: nn.Module) -> bool:
    return hasattr(final_class(module), "_convkit_original")


def revert_layer(module: nn.Module) -> None:
    if is_converted(module):
        change_class(module, lambda cls: vars(cls).get("_convkit_original", cls))
        for name in _ATTRIBUTES:
            if name != "backend" or not is_converted(module):
                vars(module).pop(name, None)


def final_class(module: nn.Module) -> type:
    """The module's class, or the one that a lazy module takes when it first runs."""
    return (isinstance(module, LazyModuleMixin) and module.cls_to_become) or type(module)


def change_class(module: Any, change: Callable[[type], type]) -> None:
    """Replaces the module's class by `change(cls)`, and keeps a lazy or parametrized module working."""
    cls = type(module)
    if final_class(module) is not cls:
        module.cls_to_become = change(module.cls_to_become)
        return
    vars(module).pop("cls_to_become", None)  # of a lazy module that has run since
    if parametrize.is_parametrized(module):
        # torch made this class for the module, and goes back to its first base when the parametrization is removed.
        module.__class__ = type(cls.__name__, (change(cls.__bases__[0]),), dict(vars(cls)))
    else:
        module.__class__ = change(cls)
