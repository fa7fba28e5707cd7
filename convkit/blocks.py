"""`convkit.compile_blocks`, which compiles a model one block at a time."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from .backends.call import CHANNELS_LAST_FORMATS
from .reversion import Model, modules_of
from .subclasses import is_convolution
from .torch_internals import compile_in_place

_LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
# Dynamo counts the compiles of all blocks of one class together. This is about how many each block may have.
_COMPILES_PER_BLOCK = 32


def compile_blocks(model: Model, **options: Any) -> Model:
    """Compiles each block of the model by itself, in place, and returns the model.

    It is for a model that `torch.compile` cannot take whole, such as a video decoder that keeps frames between calls.
    The weights become channels-last, so that activations stay so between blocks. `options` are `torch.compile`'s, and
    default to `backend="convkit", dynamic=False`.
    """
    for module in modules_of(model, "compile_blocks"):
        weight = dict(module.named_parameters(recurse=False)).get("weight")
        if is_convolution(module) and weight is not None and weight.dim() in CHANNELS_LAST_FORMATS:
            weight.data = weight.data.to(memory_format=CHANNELS_LAST_FORMATS[weight.dim()])
    # Where Dynamo cannot follow a block, its parts are still compiled.
    parts = {part for block in _blocks(model) for part in block.modules() if part is block or _count_convolutions(part)}
    for part in parts:
        compile_in_place(part, _COMPILES_PER_BLOCK * len(parts), {"backend": "convkit", "dynamic": False} | options)
    return model


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yields the largest submodules that have parameters and are not stacks of smaller blocks.

    A module is such a stack if a list in it has an item with several convolutions.
    """
    listed = [item for inner in module.modules() if isinstance(inner, _LISTS) for item in inner.children()]
    can_be_called = not isinstance(module, nn.ModuleList | nn.ModuleDict)
    if not can_be_called or any(_count_convolutions(item) > 1 for item in listed):
        for child in module.children():
            yield from _blocks(child)
    elif next(module.parameters(), None) is not None:
        yield module


def _count_convolutions(module: nn.Module) -> int:
    return sum(map(is_convolution, module.modules()))
