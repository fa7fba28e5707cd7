"""A fused convolution in torch's own operators. These functions take tensors, or proxies that record a graph."""

from typing import Any

import torch
import torch.nn.functional as F

from ..backends.triton.config import Epilogue
from .spec import Spec


def channels_last(tensor: Any, rank: int) -> Any:
    if rank == 1:
        return tensor.transpose(1, 2).contiguous().transpose(1, 2)
    return tensor.contiguous(memory_format=torch.channels_last if rank == 2 else torch.channels_last_3d)


def lifted(tensor: Any, rank: int) -> Any:
    """Channels-last, and 1D as 2D of height 1: torch's 1D convolution would make its input contiguous."""
    return channels_last(tensor.unsqueeze(2), 2) if rank == 1 else channels_last(tensor, rank)


def padding(spec: Spec) -> list[int]:
    """The spec's padding, as `F.pad` takes it."""
    return [side for sides in zip(spec.padding[::-1], spec.padding_end[::-1], strict=True) for side in sides]


def convolve(spec: Spec, x: Any, w: Any, bias: Any, residual: Any) -> Any:
    """The result without its statistics."""
    if spec.uneven:
        x, spec = F.pad(x, padding(spec)), spec.unpadded
    x, w, residual = (None if tensor is None else lifted(tensor, spec.rank) for tensor in (x, w, residual))
    s = spec.lifted
    y = torch.convolution(x, w, bias, s.stride, s.padding, s.dilation, s.transposed, s.output_padding, s.groups)
    y = _epilogue(spec.epilogue, y, residual)
    return y.squeeze(2) if spec.rank == 1 else y


def gradients(s: Spec, tensors: list[Any], wanted: Any) -> Any:
    """Those of input, weight and bias, from the result's gradient, the input and the weight."""
    options = (s.stride, s.padding, s.dilation, s.transposed, s.output_padding, s.groups)
    return torch.ops.aten.convolution_backward(*tensors, [tensors[0].size(1)], *options, wanted)


def _epilogue(epilogue: Epilogue, y: Any, residual: Any) -> Any:
    if epilogue.residual == "before":
        y = y + residual
    if epilogue.activation == "gelu_tanh":
        y = F.gelu(y, approximate="tanh")
    elif epilogue.activation:
        y = getattr(F, epilogue.activation)(y, *epilogue.parameters)
    return y + residual if epilogue.residual == "after" else y
