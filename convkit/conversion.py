"""`convkit.convert`, which moves a model's convolution modules to convkit, and `convkit.refresh`."""

from typing import Any

from torch import jit, nn
from torch.nn.utils import parametrize

from . import folding
from .folding import FORMAT
from .frozen import scopes
from .frozen.folding import NO_NORM, NORM_LIKELY, NORM_POSSIBLE, is_norm
from .nn import drop_packs
from .reversion import OPTIONS, Model, change_class, final_class, is_converted, modules_of
from .subclasses import CLASSES, blank, converted_class, is_convolution

_blank = blank  # the name in pickles of release 0.1


def convert(model: Model, *, frozen: bool = False, channels_last: bool = False) -> Model:
    """Make the model's convolution modules run on convkit, in place, and return the model.

    Their class changes, while parameters, `state_dict`, the model's own hooks and parametrizations stay as they are.
    `frozen` is for inference: weights are packed once, with the batch norm after them folded in.
    `channels_last` lets activations stay in that layout. `explain` says what became of each layer.
    """
    modules = modules_of(model, "convert")
    hints = _norm_hints(modules)
    for name, module in model.named_modules():
        folding.remove_leftovers(module)
        if module in hints and not why_left_alone(module):
            if not is_converted(module):
                change_class(module, converted_class)
            vars(module).update(frozen=frozen, channels_last=channels_last)
            vars(module).update(_convkit=None, _convkit_name=name, _convkit_hint=hints[module], _convkit_format=FORMAT)
    for module in modules:
        scopes.remove_hooks(module)
    if frozen:
        scopes.add_hooks_in(model)
    return model


def refresh(model: Model) -> Model:
    """Make the model's frozen layers pack their weights again on their next call, and return the model.

    A frozen layer notices most changes to its weights by itself. Call this after a change that it cannot notice, such
    as a write to GPU memory through `.data`.
    """
    for module in modules_of(model, "refresh"):
        drop_packs(module)
    return model


def why_left_alone(module: nn.Module) -> str | None:
    """Returns the reason why `convert` skips this convolution module, or None if it converts it."""
    cls = final_class(module)
    if is_converted(module):
        return None
    if isinstance(module, jit.ScriptModule):
        return "it is TorchScript"
    if cls.__module__.startswith("torch.ao.") or getattr(module, "qconfig", None) is not None:
        return "it is quantized, or set up to be"
    if not issubclass(cls, tuple(CLASSES)):
        return "it inherits from none of torch's Conv1d to ConvTranspose3d"
    if taken := [name for name in OPTIONS if hasattr(module, name)]:
        return f"it has an attribute {taken[0]} of its own"
    try:
        converted_class(cls.__bases__[0] if parametrize.is_parametrized(module) else cls)
    except Exception as error:  # whatever its metaclass or `__init_subclass__` raises
        return f"its class cannot be subclassed: {error}"
    return None


def _norm_hints(modules: list[nn.Module]) -> dict[nn.Module, int]:
    """Guesses for each convolution whether a batch norm follows it.

    That is likely if the next layer in the model's order is a norm of the same width, and possible if the model has
    such a norm anywhere.
    """
    layers: list[Any] = [module for module in modules if is_convolution(module) or is_norm(module)]
    widths = [_width(layer) if is_norm(layer) else None for layer in layers]
    anywhere, hints = set(widths), dict[nn.Module, int]()
    for layer, following in zip(layers, [*widths[1:], None], strict=False):
        if is_convolution(layer):
            fitting = {layer.out_channels, 0}
            hints[layer] = NORM_LIKELY if following in fitting else NORM_POSSIBLE if fitting & anywhere else NO_NORM
    return hints


def _width(norm: Any) -> int:
    """The norm's channels, or 0 for a lazy one, which may turn out to have any."""
    return 0 if nn.parameter.is_lazy(norm.running_mean) else norm.running_mean.numel()
