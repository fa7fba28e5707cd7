"""A norm whose statistics are given, with the gradients that it would have if it took them itself."""

from typing import Any

import torch
from torch import Tensor

BATCH = 0  # in place of a number of groups. An instance norm has one for each channel.


class Normalization(torch.autograd.Function):
    """Normalizes with given statistics.

    In fp32. `mean` and `scale`, which is 1 / deviation, are [samples, channels], or one row for a batch norm.
    """

    @staticmethod
    def forward(
        ctx: Any, y: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int
    ) -> Tensor:
        ctx.groups = groups
        ctx.save_for_backward(y, mean, scale, weight)
        pixels = _pixels(y)
        result = (y.float() - mean[pixels]) * (scale if weight is None else scale * weight)[pixels]
        return result if bias is None else result + bias[pixels]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        y, mean, scale, weight = ctx.saved_tensors
        pixels, batch = _pixels(y), ctx.groups == BATCH
        centred, axes = y.float() - mean[pixels], [*[0] * batch, *range(2, y.dim())]
        shift, stretch = (part.sum(axes, keepdim=True).flatten(1) for part in (gradient, gradient * centred))
        stretch = stretch * scale
        gain, count = 1 if weight is None else weight, y.numel() // mean.numel()
        along_mean, along_y = (_shared(part * gain / count, ctx.groups) for part in (shift, stretch))
        dy = gradient * (scale * gain)[pixels] - (scale * along_mean)[pixels] - centred * (scale**2 * along_y)[pixels]
        found = (dy, None, None, stretch.sum(0), shift.sum(0), None)
        return tuple(part if want else None for part, want in zip(found, ctx.needs_input_grad, strict=True))


def _pixels(y: Tensor) -> tuple[Any, ...]:
    return (..., *[None] * (y.dim() - 2))


def _shared(values: Tensor, groups: int) -> Tensor:
    """Each channel gets the mean of its group."""
    if groups in (BATCH, values.size(1)):
        return values
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)
