"""Define the operators that the backend puts into graphs."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from ..problem import CHANNELS_LAST, dense_strides
from ..torch_internals import bypass_dispatcher, disable_autocast

_library = torch.library.Library("convkit", "FRAGMENT")
_unlisted: dict[Any, Any] = {}  # for each operator that returns a list, a variant that returns the list's only tensor


def define_opaque(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Defines an operator that Inductor calls as it is."""
    name = _library.define(schema, tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"convkit::{name}", fake, lib=_library)
    operator = getattr(torch.ops.convkit, name).default
    bypass_dispatcher(operator, run)  # a training step often waits for the host
    if schema.endswith("Tensor[]"):
        twin = schema.replace("(", "_unlisted(", 1).removesuffix("[]")
        _unlisted[operator] = define_opaque(twin, lambda *given: run(*given)[0], lambda *given: fake(*given)[0])
    return operator


def unlist_results(graph: Graph) -> None:
    """Replaces lists of one result by bare tensors, since Inductor's C++ wrapper crashes on such a list."""
    for node in list(graph.nodes):
        if node.target in _unlisted and len(node.meta["val"]) == 1:
            node.target, node.meta["val"] = _unlisted[node.target], node.meta["val"][0]
            for item in list(node.users):
                item.replace_all_uses_with(node)
                graph.erase_node(item)


def define_traced(schema: str, run: Callable[..., Any]) -> Any:
    """Defines an operator that AOTAutograd traces through, forward and backward, so that Inductor never sees it.

    The compile caches take such an operator, where they would refuse an `autograd.Function`. Its arguments say which
    types to use, so autocast is off inside it.
    """

    @functools.wraps(run)
    def without_autocast(*arguments: Any) -> Any:
        with disable_autocast():
            return run(*arguments)

    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, without_autocast, "CompositeImplicitAutograd")
    return getattr(torch.ops.convkit, name).default


def empty_channels_last(like: Tensor, shape: Sequence[Any], dtype: torch.dtype | None = None) -> Tensor:
    """Returns an empty tensor with the exact strides that our operators promise the compiler."""
    return like.new_empty_strided(shape, dense_strides(tuple(shape), CHANNELS_LAST), dtype=dtype)


def warn_of_failure(what: object, error: Exception) -> None:
    """Tells the user that a fault of ours costs them speed."""
    reason = str(error).partition("\n")[0]
    warnings.warn(f"convkit leaves {what} to torch, after {type(error).__name__}: {reason}", RuntimeWarning, 2)
