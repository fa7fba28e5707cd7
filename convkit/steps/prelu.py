"""PReLU: a leaky ReLU with a learned slope for each channel."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .language import jit, tl
from .step import ChannelwiseStep


@dataclass(frozen=True)
class Prelu(ChannelwiseStep):
    """Multiplies negative values by its vector, the slope."""

    vectors = 1
    cost = 3

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return torch.where(x > 0, x, x * operands[0])

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return tl.where(x > 0, x, x * vectors[0])
