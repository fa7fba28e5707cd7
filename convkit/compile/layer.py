"""The operator that stands for a fused convolution. It prepares the weight and the operands, and runs it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..backends import triton
from ..problem import Shape
from ..steps.normalization import Normalize
from . import operators, with_torch
from .gradients import Convolution
from .library import define_traced, warn_of_failure
from .passes import batch_norm, upsampling
from .spec import Runner, Spec
from .text import as_text, parse, write


@as_text
@dataclass(frozen=True)
class LayerPlan:
    """The decisions of a `ConvolutionFusion` that the operator needs. The fields are described there."""

    spec: Spec
    runner: Runner
    upsampling: Shape
    scales_down: bool
    folds: bool
    our_gradients_allowed: bool


def _layer(
    x: Tensor,
    history: list[Tensor],
    w: Tensor,
    bias: Any,
    residual: Any,
    norm: list[Any],
    eps: Any,
    dtype: torch.dtype,
    text: str,
) -> Tensor:
    """Returns the result, channels-last.

    `norm` is empty, or has the weight, bias, mean and variance of a batch norm in evaluation mode.
    """
    plan: LayerPlan = parse(text)
    spec, tables = plan.spec, []
    if plan.upsampling:
        w = upsampling.weight(w.float(), plan.upsampling, spec.groups)
    if plan.scales_down:
        w, bias, table = upsampling.scaled_down(w, bias, dtype, spec.groups)
        tables.append(table)
    if plan.folds:
        w, bias = batch_norm.fold(Normalize.vectors_of(norm, eps), w, bias, spec)
    elif norm:
        tables.append(Normalize.vectors_of(norm, eps))
    x, bias = x.to(dtype), None if bias is None else bias.to(dtype)  # as autocast does
    operands: list[Any] = [] if residual is None else [with_torch.channels_last(residual)]
    operands += tables if plan.runner is Runner.TORCH else map(torch.stack, tables)
    if history:
        earlier = torch.cat(history, 2) if len(history) > 1 else history[0]
        operands.append(with_torch.channels_last(earlier.to(dtype)))
    try:
        return _run(plan, x, w, bias, operands)
    except Exception as error:
        warn_of_failure(f"a convolution with the weight {list(w.shape)}", error)
        return _with_torch(spec, x, w, bias, operands)


def _run(plan: LayerPlan, x: Tensor, w: Tensor, bias: Tensor | None, operands: list[Any]) -> Tensor:
    spec = plan.spec
    training = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, w, bias))
    if training and plan.our_gradients_allowed and not triton.missing(x.device):
        return Convolution.apply(x, w, bias, operands[0] if operands else None, spec, plan.runner)
    if plan.runner is Runner.TORCH:
        return _with_torch(spec, x, w, bias, operands)
    x, w = with_torch.channels_last(x), with_torch.channels_last(w.to(x.dtype))
    packed = None
    if spec.packed_for:
        packed = operators.packed_weight(w, bias is not None, write(spec))
        w = operators.weight_within(packed, w, bias is not None, spec)
    return operators.fused_convolution(x, w, bias, operands, write(spec), packed)[0]


def _with_torch(spec: Spec, x: Tensor, w: Tensor, bias: Tensor | None, operands: list[Any]) -> Tensor:
    return with_torch.convolve(spec, x, w.to(x.dtype), bias, operands)[0]


layer = define_traced(
    "layer(Tensor x, Tensor[] history, Tensor w, Tensor? bias, Tensor? residual, Tensor?[] norm, Scalar eps, "
    "ScalarType dtype, str plan) -> Tensor",
    _layer,
)
