"""Absorbs a batch norm in evaluation mode: into a frozen weight and bias where that is safe, and else as a step."""

from math import prod

import torch
from torch import Tensor

from ...steps.calls import is_constant
from ...steps.normalization import Normalize, NormCall
from ..fusion import ConvolutionFusion
from ..graph import is_tensor, value
from ..spec import Spec

# Folding turns a subtraction of the mean into one of two rounded products. This bounds their size.
_MAX_SHIFT = 64


def absorb(fusion: ConvolutionFusion) -> None:
    for node in list(fusion.end.users):
        norm = Normalize.match(node)
        if not norm or norm.measures or norm.input is not fusion.end:
            continue
        if not all(tensor is None or is_tensor(tensor) for tensor in norm.parameters):
            fusion.refuse("batch norm", "its parameters are not plain tensors")
        elif fusion.absorb_after("batch norm", node, Normalize()):
            fusion.batch_norm = norm
            if fusion.context.frozen and not fusion.scales_down and _can_fold(fusion, norm):
                fusion.folds = True
                fusion.steps.pop()


def fold(norm: list[Tensor], w: Tensor, bias: Tensor | None, spec: Spec) -> tuple[Tensor, Tensor]:
    """The weight and bias that do the work of both layers, from the norm's vectors."""
    mean, scale, shift = (vector[0] for vector in norm)
    shift, taps = ((0 if bias is None else bias) - mean) * scale + shift, [1] * (w.dim() - 2)
    if not spec.transposed:
        return w * scale.view(-1, 1, *taps), shift
    by_group = w.unflatten(0, (spec.groups, -1)) * scale.view(spec.groups, 1, -1, *taps)
    return by_group.flatten(0, 1), shift


def _can_fold(fusion: ConvolutionFusion, norm: NormCall) -> bool:
    """Whether the frozen values show that the folded layer neither overflows nor cancels."""
    real = fusion.context.real
    nodes = (fusion.w, fusion.bias, *norm.parameters)
    if not is_constant(norm.eps) or not all(node is None or node.op == "get_attr" for node in nodes):
        return False
    w, bias, *parameters = (None if node is None else real[node] for node in nodes)
    assert w is not None
    mean, scale, shift = Normalize.vectors_of(parameters, norm.eps)
    largest_weight = w.abs().max() * scale.abs().max() * prod(fusion.upsampling)  # upsampling sums that many weights
    largest_shift = ((mean - (0 if bias is None else bias)) * scale).abs().max()
    limit = torch.finfo(value(fusion.node).dtype).max / 2
    return bool((largest_weight < limit) & (largest_shift < _MAX_SHIFT) & (shift.abs().max() < limit))
