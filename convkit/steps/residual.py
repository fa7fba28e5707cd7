"""Adding a tensor of the same shape. Its gradient is the identity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.fx import Node

from .calls import bind
from .language import jit, tl
from .step import Step


@dataclass(frozen=True)
class Residual(Step):
    tensors = 1
    cost = 2

    @staticmethod
    def match(node: Node) -> tuple[Any, Any] | None:
        """The two terms, if the node is a plain addition."""
        given = bind(node, ("add",), input=None, other=None, alpha=1)
        return (given["input"], given["other"]) if given and given["alpha"] == 1 else None

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return x + operands[0]

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x + tensors[0]
