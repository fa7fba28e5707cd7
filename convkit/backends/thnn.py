"""torch's native im2col and GEMM kernels, forced for the call."""

from functools import partial

import torch
from torch import Tensor

from ..problem import ITEM_BYTES, Problem, dense_strides
from ..torch_internals import thnn_ops, without_python
from . import aten
from .call import Call, Runner, in_layout

_raw_backward = without_python(torch.ops.aten._slow_conv2d_backward.output_mask)


def missing(device: torch.device) -> str | None:
    return None if device.type == "cpu" else f"it runs on the CPU, not on {device.type}"


def prepare(call: Call) -> Runner:
    p = aten.lifted(call.problem) if call.problem.rank == 1 else call.problem
    if call.weight_gradient:
        # The raw operator rounds after each sample.
        is_raw = _has_raw_backward(p) and p.groups == 1 and ITEM_BYTES[p.dtype] > 2
        return aten.runner(_raw_weight_gradient(p) if is_raw else _unfolded_weight_gradient, call)
    is_raw = p.transposed and _has_raw_backward(p) and all(map(int.__lt__, p.extra, p.stride))
    one_group = _raw_input_gradient(p) if is_raw else _one_group
    return aten.runner(one_group if p.groups == 1 else partial(_group_by_group, one_group), call)


def _group_by_group(one_group: aten.Operator, p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    biases = [None] * p.groups if bias is None else bias.chunk(p.groups)
    groups = zip(x.chunk(p.groups, 1), w.chunk(p.groups), biases, strict=True)
    return torch.cat([one_group(p, *group) for group in groups], 1)


def _one_group(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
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


def _has_raw_backward(p: Problem) -> bool:
    """Whether torch has an operator for the gradients. It runs samples in parallel, and unfolds no 1×1 layer."""
    return p.rank == 2 and max(p.dilation) == 1


def _raw_input_gradient(p: Problem) -> aten.Operator:
    """Returns an operator that runs one group of a transposed layer as the input's gradient of a plain layer."""
    shape = (p.x[0], p.w[1], *p.y[2:])
    strides = dense_strides(shape, p.layout)

    def convolve(p: Problem, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None:
            return _one_group(p, x, w, bias)
        like_result = x.new_empty_strided(shape, strides)  # only its shape and layout are read
        return _raw_backward(x, like_result, w, p.w[2:], p.stride, p.padding, (True, False, False))[0]

    return convolve


def _raw_weight_gradient(p: Problem) -> aten.Operator:
    x_strides, w_strides = dense_strides(p.x, p.layout), dense_strides(p.w, p.layout)

    def gradient(p: Problem, x: Tensor, dy: Tensor, db: Tensor | None) -> Tensor:
        aten.fill_bias_gradient(dy, db)
        # The operator reads the input as if it were dense in the layout that its strides suggest.
        if x.stride() != x_strides:
            x = in_layout(x, p.layout).as_strided(p.x, x_strides)
        like_weight = x.new_empty_strided(p.w, w_strides)  # only its shape and layout are read
        return _raw_backward(dy, x, like_weight, p.w[2:], p.stride, p.padding, (False, True, False))[1]

    return gradient


def _unfolded_weight_gradient(p: Problem, x: Tensor, dy: Tensor, db: Tensor | None) -> Tensor:
    """THNN's im2col and GEMM, spelled out."""
    aten.fill_bias_gradient(dy, db)
    columns = aten.padded(p, x)
    for axis, (kernel, stride, dilation) in enumerate(zip(p.w[2:], p.stride, p.dilation, strict=True), 2):
        columns = columns.unfold(axis, dilation * (kernel - 1) + 1, stride)[..., ::dilation]
    pixels, taps = range(2, 2 + p.rank), range(2 + p.rank, 2 + 2 * p.rank)
    rows = dy.transpose(0, 1).reshape(p.groups, p.w[0] // p.groups, -1)
    columns = columns.permute(1, *taps, 0, *pixels).reshape(p.groups, -1, rows.shape[2])
    return torch.bmm(rows, columns.mT).view(p.w)
