"""A fused convolution in torch's own operators."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.access import Border
from .spec import Spec


def channels_last(tensor: Tensor) -> Tensor:
    if tensor.dim() == 3:
        turned = tensor.transpose(1, 2)
        return tensor if turned.is_contiguous() else turned.contiguous().transpose(1, 2)
    return tensor.contiguous(memory_format=torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d)


def in_format(tensor: Tensor, form: torch.memory_format) -> Tensor:
    """Returns a copy in that memory format. For a 1D layer's tensor, 2D's channels-last stands for its own."""
    if tensor.dim() == 3 and form == torch.channels_last:
        return channels_last(tensor).clone()
    return tensor.clone(memory_format=form)


def lifted(tensor: Tensor) -> Tensor:
    """Returns the tensor channels-last, with 1D as 2D of height 1, since torch's 1D convolution would copy it back."""
    return channels_last(tensor.unsqueeze(2) if tensor.dim() == 3 else tensor)


def padding(spec: Spec) -> list[int]:
    """The spec's padding, as `F.pad` takes it."""
    return [side for sides in zip(spec.padding[::-1], spec.padding_end[::-1], strict=True) for side in sides]


def convolve(
    spec: Spec, x: Tensor, w: Tensor, bias: Tensor | None, operands: Sequence[Tensor] = ()
) -> tuple[Tensor, Any]:
    """The convolution and its epilogue. Returns the result, and the vectors of its statistics or None."""
    if spec.access.history:
        x, operands = torch.cat([operands[-1], x], 2), operands[:-1]
    if spec.uneven or spec.access.border is not Border.CONSTANT:
        x, spec = F.pad(x, padding(spec), spec.access.border.name.lower()), spec.unpadded
    s = spec.lifted
    options = (s.stride, s.padding, s.dilation, s.transposed, s.output_padding, s.groups)
    tensors, others = operands[: spec.epilogue.tensors], operands[spec.epilogue.tensors :]
    y = torch.convolution(lifted(x), lifted(w), bias, *options)
    y, statistics = spec.epilogue.reference(y, [*map(lifted, tensors), *others])
    return y.squeeze(2) if spec.rank == 1 else y, statistics


def gradients(spec: Spec, dy: Tensor, x: Tensor, w: Tensor, wanted: Sequence[bool]) -> list[Any]:
    """Returns the wanted gradients of input, weight and bias. Both sides of each axis must have the same padding."""
    s = spec.lifted
    options = (s.stride, s.padding, s.dilation, s.transposed, s.output_padding, s.groups)
    found = torch.ops.aten.convolution_backward(lifted(dy), lifted(x), lifted(w), [dy.size(1)], *options, wanted)
    return [t.squeeze(2) if spec.rank == 1 and t is not None and t.dim() > 1 else t for t in found]
