"""The backend of `torch.compile(model, backend="convkit")`: it rewrites Dynamo's graph, and Inductor compiles that."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..backends.triton import ahead
from ..torch_internals import inductor_backend, inductor_workers
from .rewrite import rewrite

__all__ = ["backend"]


def _has_weights(graph: GraphModule) -> bool:
    return next(graph.parameters(), None) is not None


class _Backend:
    __name__ = "convkit"

    def __call__(
        self, graph: GraphModule, inputs: Sequence[Any], mode: str | None = None, options: dict[str, Any] | None = None
    ) -> Any:
        inductor = inductor_backend(mode, options)
        # Inductor freezes the weights that the graph holds. Without the global setting, Dynamo makes them inputs.
        frozen = inductor.get_compiler_config()["freezing"] and not torch.is_grad_enabled() and _has_weights(graph)
        # Our kernels compile while Inductor works. In threads, a third of that time would hold Inductor up by the GIL.
        with ahead.compiling(submit) if (submit := inductor_workers()) else ahead.warm_up():
            rewrite(graph, frozen)
            return inductor(graph, inputs)

    def reset(self) -> None:
        """Frees Inductor's CUDA graphs. `torch.compiler.reset` calls it."""
        inductor_backend("reduce-overhead", None).reset()


backend = _Backend()
