"""torch's native im2col and GEMM kernels, forced for the call."""

import torch
from torch import Tensor

from ..problem import Problem, Shape, dense_strides
from ..torch_internals import thnn_ops, without_python
from . import aten
from .call import Call, Runner, in_layout

_raw_backward = without_python(torch.ops.aten._slow_conv2d_backward.output_mask)


def missing(device: torch.device) -> str | None:
    return None if device.type == "cpu" else f"it runs on the CPU, not on {device.type}"


def prepare(call: Call) -> Runner:
    return aten.runner(_weight_gradient if call.weight_gradient else _convolve, call)


def _convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    if p.groups == 1:
        return _one_group(p, x, w, bias)
    biases = [None] * p.groups if bias is None else bias.chunk(p.groups)
    groups = zip(x.chunk(p.groups, 1), w.chunk(p.groups), biases, strict=True)
    return torch.cat([_one_group(p, *group) for group in groups], 1)


def _one_group(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    if p.transposed and bias is None and _has_raw_backward(p) and all(map(int.__lt__, p.extra, p.stride)):
        result = _empty(x, (p.x[0], w.shape[1], *p.y[2:]), p.layout)
        return _raw_backward(x, result, w, p.w[2:], p.stride, p.padding, (True, False, False))[0]
    if p.transposed:
        transposed = thnn_ops.slow_conv_transpose2d if p.rank == 2 else thnn_ops.slow_conv_transpose3d
        return transposed(x, w, p.w[2:], bias, p.stride, p.padding, p.extra, p.dilation)
    if max(p.dilation) > 1:
        dilated = thnn_ops.slow_conv_dilated2d if p.rank == 2 else thnn_ops.slow_conv_dilated3d
        options = (p.stride, p.padding, p.dilation)
        if bias is None or x.element_size() == 2:  # in half precision, adding it afterwards would round twice
            return dilated(x, w, p.w[2:], bias, *options)
        # The operator would fill in the bias with a call of a microsecond for each filter of each sample.
        return dilated(x, w, p.w[2:], None, *options).add_(bias.view(-1, *[1] * p.rank))
    plain = thnn_ops.thnn_conv2d if p.rank == 2 else thnn_ops.slow_conv3d
    return plain(x, w, p.w[2:], bias, p.stride, p.padding)


def _weight_gradient(p: Problem, x: Tensor, dy: Tensor, db: Tensor | None) -> Tensor:
    aten.fill_bias_gradient(dy, db)
    if _has_raw_backward(p) and p.groups == 1 and x.element_size() > 2:  # the raw operator rounds after each sample
        # The operator reads the input as if it were dense in the layout that its strides suggest.
        x = in_layout(x, p.layout).as_strided(p.x, dense_strides(p.x, p.layout))
        return _raw_backward(dy, x, _empty(x, p.w, p.layout), p.w[2:], p.stride, p.padding, (False, True, False))[1]
    # The same im2col and GEMM, spelled out.
    columns = aten.padded(p, x)
    for axis, (kernel, stride, dilation) in enumerate(zip(p.w[2:], p.stride, p.dilation, strict=True), 2):
        columns = columns.unfold(axis, dilation * (kernel - 1) + 1, stride)[..., ::dilation]
    pixels, taps = range(2, 2 + p.rank), range(2 + p.rank, 2 + 2 * p.rank)
    rows = dy.transpose(0, 1).reshape(p.groups, p.w[0] // p.groups, -1)
    columns = columns.permute(1, *taps, 0, *pixels).reshape(p.groups, -1, rows.shape[2])
    return torch.bmm(rows, columns.mT).view(p.w)


def _has_raw_backward(p: Problem) -> bool:
    """Whether torch has an operator for the gradients. It runs samples in parallel, and unfolds no 1×1 layer."""
    return p.rank == 2 and max(p.dilation) == 1


def _empty(like: Tensor, shape: Shape, layout: str) -> Tensor:
    """A tensor of which the backward operator reads only the shape and layout."""
    return like.new_empty_strided(shape, dense_strides(shape, layout))
