"""Runs the CPU's frozen 1×1 layers on oneDNN's linear operator, whose calls cost less than its convolution's.

Inductor would give a linear layer to MKL, which can take twice as long.
"""

from math import prod
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from ..backends import mkldnn
from ..torch_internals import fp32_precision, mkldnn_enabled, mkldnn_ops
from .fusion import Fusion
from .graph import value

_SMALL = 2e7  # multiply-adds of the mean layer. With more, calls are a small part of the time
# oneDNN's name and algorithm, where they differ from the epilogue's.
_ACTIVATIONS = {None: ("none", ""), "silu": ("swish", ""), "gelu": ("gelu", "none"), "gelu_tanh": ("gelu", "tanh")}


def pays(layers: list[Fusion]) -> bool:
    """Whether to use it in the graph of these layers. The others are then rewritten too, to stay channels-last."""
    results = [value(layer.convolution) for layer in layers]
    if not all(y.is_cpu and y.dtype == torch.float32 and type(y.numel()) is int for y in results):
        return False
    precisions = {fp32_precision("mkldnn", operator) for operator in ("conv", "matmul")}
    if mkldnn.missing(results[0].device) or not mkldnn_enabled() or not precisions <= {"none", "ieee"}:
        return False
    work = mean(y.numel() * prod(value(layer.w).shape[1:]) for y, layer in zip(results, layers, strict=True))
    return 0 < work < _SMALL and any(map(takes, layers))


def takes(fusion: Fusion) -> bool:
    """Whether it is one product with a frozen matrix, and has a residual or an activation but not both."""
    spec = fusion.spec
    if spec.transposed or spec.groups > 1 or any(spec.padding + spec.padding_end) or fusion.w.op != "get_attr":
        return False
    pointwise = prod((*value(fusion.w).shape[2:], *spec.stride)) == 1
    return pointwise and not (spec.epilogue.residual and spec.epilogue.activation)


def pack(w: Tensor, rows: int) -> Tensor:
    return mkldnn_ops._reorder_linear_weight(w, rows)


def packed_like(w: Tensor, rows: int) -> Tensor:
    return w.new_empty_strided(w.shape, (1, 0))  # the strides that oneDNN's tensors report


def run(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, activation: Any, given: Any) -> Tensor:
    if residual is not None:
        return mkldnn_ops._linear_pointwise.binary(x, residual, w, bias, "add")
    name, algorithm = _ACTIVATIONS.get(activation, (activation, ""))
    return mkldnn_ops._linear_pointwise.default(x, w, bias, name, given, algorithm)


def result_like(x: Tensor, w: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape[0], w.shape[0])
