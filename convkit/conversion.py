"""`convkit.convert`."""

from functools import cache
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from . import folding
from . import nn as ours

Model = TypeVar("Model", bound=nn.Module)

_CLASSES: dict[Any, Any] = {getattr(nn, name): getattr(ours, name) for name in ours.__all__}


def convert(model: Model, *, frozen: bool = False, channels_last: bool = False) -> Model:
    """Make the model's convolution modules run on convkit, in place, and return the model.

    Only their class changes, so parameters, `state_dict`, hooks and parametrizations stay as they are.
    `frozen` is for inference: weights are packed once, with the batch norm after them folded in.
    `channels_last` lets activations stay in that layout.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert takes a torch.nn.Module, not {type(model).__name__}")
    converted = {module for module in model.modules() if _convert(module)}
    for module in converted:
        vars(module).update(frozen=frozen, channels_last=channels_last, _packed=None)
    for parent in model.modules() if frozen else ():
        folding.link(parent, converted)
    return model


def _convert(module: Any) -> bool:
    if isinstance(module, tuple(_CLASSES.values())):
        return True
    cls: Any = type(module)
    base = next((base for base in _CLASSES if isinstance(module, base)), None)
    if base is None or any(_has_its_own(module, base, name) for name in ("forward", "_conv_forward")):
        return False
    if getattr(module, "cls_to_become", None) is base:  # a lazy module changes its class when it first runs
        module.cls_to_become = _CLASSES[base]
    elif parametrize.is_parametrized(module):
        # torch made this class for the module, and goes back to its first base when the parametrization is removed.
        module.__class__ = type(cls.__name__, (_subclass(cls.__bases__[0]),), dict(vars(cls)))
    else:
        module.__class__ = _subclass(cls)
    return True


def _has_its_own(module: nn.Module, base: type, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method, None) is not getattr(base, method, None)


@cache
def _subclass(cls: type) -> type:
    """Our class for one of torch's, or for a user's subclass of it."""
    if cls in _CLASSES:
        return _CLASSES[cls]

    def reduce(module: Any, protocol: int) -> tuple[Any, ...]:
        return _blank, (cls,), module.__getstate__()  # pickle cannot find this class by its name

    our_class = next(our_class for base, our_class in _CLASSES.items() if issubclass(cls, base))
    return type(cls.__name__, (cls, our_class), {"__reduce_ex__": reduce, "__module__": cls.__module__})


def _blank(cls: type) -> Any:
    return object.__new__(_subclass(cls))
