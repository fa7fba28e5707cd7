"""Multiplying by a constant, and adding one. A factor for each channel is a `Normalize`."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from .language import jit, tl
from .step import Step


@dataclass(frozen=True)
class Affine(Step):
    scale: float = 1.0
    shift: float = 0.0
    cost = 1

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return x * self.scale + self.shift

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x * S.scale + S.shift
