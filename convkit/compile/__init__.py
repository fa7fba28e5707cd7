"""The backend of `torch.compile(model, backend="convkit")`.

It rewrites Dynamo's graph and has Inductor compile that. Once autograd has made the forward and backward graphs,
it merges its own operators in them.
"""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from ..backends import triton
from ..backends.triton import ahead
from ..backends.triton.runtime import shelf
from ..files import source_hash
from ..torch_internals import (
    after_autograd,
    asks_dynamo_to_restart,
    before_partition,
    copy_of_graph,
    inductor_backend,
    inductor_cache_folder,
    inductor_workers,
    introduce_operators,
)
from . import casts, floats, merging, recomputation, slices, views
from . import options as own_options
from .library import unlist_results, warn_of_failure
from .post_ops import keep_nans
from .rewrite import guard_only, rewrite

__all__ = ["backend"]

# The passes over the graphs that autograd made, in order. Each key is the option that switches the pass off.
_PASSES = {"merging": merging.merge, "views": views.copy_small, "concatenation": slices.place, "casts": casts.batch}


class _Backend:
    __name__ = "convkit"

    def __call__(
        self, graph: GraphModule, inputs: Sequence[Any], mode: str | None = None, options: dict[str, Any] | None = None
    ) -> Any:
        off, options = own_options.split(options)
        floats.fix(graph)
        keep_nans(inductor := inductor_backend(mode, options))
        # Inductor freezes the weights that the graph holds. Without the global setting, Dynamo makes them inputs.
        frozen = inductor.get_compiler_config()["freezing"] and not torch.is_grad_enabled() and _has_weights(graph)
        shelf.folder = inductor_cache_folder() / "convkit"
        originals = {part: copy_of_graph(part.graph) for part in graph.modules() if isinstance(part, GraphModule)}
        try:
            with _compiling_kernels():
                if rewrite(graph, inputs, frozen, off, tuned=inductor.get_compiler_config()["max_autotune"]):
                    _finish_after_autograd(inductor, off)
                return inductor(graph, inputs)
        except Exception as error:
            if asks_dynamo_to_restart(error):
                raise
            failure = error
        for part, original in originals.items():
            part.graph = original
        keep_nans(inductor := inductor_backend(mode, options))
        if guard_only(graph, inputs, f"compiling its rewritten graph failed with {type(failure).__name__}"):
            _finish_after_autograd(inductor, off)
        compiled = inductor(graph, inputs)  # if this fails too, the fault was not ours
        warn_of_failure("a graph", failure)
        return compiled

    def reset(self) -> None:
        """Frees Inductor's CUDA graphs. `torch.compiler.reset` calls it."""
        inductor_backend("reduce-overhead", None).reset()


def _has_weights(graph: GraphModule) -> bool:
    return next(graph.parameters(), None) is not None


def _compiling_kernels() -> AbstractContextManager[None]:
    """Compiles our kernels in the background while Inductor works.

    Inductor's worker processes are preferred, since a thread holds the GIL for a third of its compile time.
    """
    return ahead.compiling(submit) if (submit := inductor_workers()) else ahead.warm_up()


def _finish_after_autograd(inductor: Any, off: frozenset[str]) -> None:
    """Adds the passes that merge our operators. Our source goes into the cache key, since it decides the gradients."""

    def finish(graph: Graph) -> None:
        for kind, run in _PASSES.items():
            try:
                if kind not in off:
                    run(graph)
            # the graph is right without these passes, and a backward graph cannot be retried
            except Exception as error:
                warn_of_failure(f"the {kind} in a graph", error)
        if ahead.is_compiling_ahead():
            merging.request_kernels(graph)
        else:  # the backward graph is compiled when it is first needed
            with _compiling_kernels():
                merging.request_kernels(graph)
        if inductor.get_compiler_config()["cpp_wrapper"]:
            unlist_results(graph)
        introduce_operators(graph)

    key = f"{source_hash(sys.modules['convkit'])} {sorted(off)} {triton.choice_key()}"
    after_autograd(inductor, finish, key)
    if "recomputation" not in off:
        before_partition(inductor, recomputation.mark, key)


backend = _Backend()
