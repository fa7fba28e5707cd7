"""The operators that stand for a norm which takes the statistics of its input, with the steps after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..steps import Chain, Step
from ..steps.activations import Activation, ActivationGradient
from ..steps.normalization import MeasureAndNormalize, Moments, Normalize, NormGradient, NormSums
from ..steps.residual import Residual
from ..torch_internals import blend_all
from . import operators
from .library import define_traced
from .spec import Runner
from .text import as_text, parse, write
from .with_torch import channels_last


@as_text
@dataclass(frozen=True)
class NormPlan:
    moments: Moments
    steps: tuple[Step, ...]  # after the norm: at most one activation and one residual
    runner: Runner
    measurer: Runner  # who computes the forward pass's statistics
    at_once: bool  # whether one launch does it all, as for a small norm without a backward pass

    @property
    def activation(self) -> Activation | None:
        return next((step for step in self.steps if isinstance(step, Activation)), None)

    @property
    def activates_sum(self) -> bool:
        """Whether the activation comes after the residual. Its slope is then read from the result."""
        return len(self.steps) == 2 and isinstance(self.steps[0], Residual)


def _norm(y: Tensor, weight: Any, bias: Any, residual: Any, dtype: torch.dtype, text: str) -> list[Tensor]:
    """Returns the result, and for a batch norm the mean and unbiased variance that running statistics move towards.

    The result has the `dtype`, or on our kernels the input's type.
    """
    plan: NormPlan = parse(text)
    if plan.measurer is Runner.OURS:
        y, residual = channels_last(y), None if residual is None else channels_last(residual)
    if plan.at_once:
        chain = Chain((MeasureAndNormalize(plan.moments), *plan.steps))
        tensors = [] if residual is None else [residual]
        return [_run(Runner.OURS, chain, y, tensors + plan.moments.cast((weight, bias)))[0]]
    with torch.no_grad():
        # With torch's operators the result stays in fp32, which is a group norm's type under autocast. AOTAutograd
        # recomputes it in the backward pass, rather than storing it, only if the first operator on `y` comes before
        # the statistics. The negations see to it that there is one in fp32 too, and cost nothing in a fused kernel.
        x = y if plan.runner is Runner.OURS else y.float().neg().neg()
        table = _run(plan.measurer, Chain(statistics=plan.moments), y, plan.moments.cast((weight, bias)))[1]
    result = _Norm.apply(y, weight, bias, residual, x, table, plan)
    means, variances = table[0], table[4]
    return [result.to(dtype) if plan.runner is Runner.TORCH else result, means[0], variances[0]]


class _Norm(torch.autograd.Function):
    """Normalizes `x` with the table of `Moments`. Its gradients are as if both had been computed from `y` here."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, weight: Any, bias: Any, residual: Any, x: Any, table: Any, plan: NormPlan) -> Any:
        chain = Chain((Normalize(plan.moments.per_sample), *plan.steps))
        result = _run(plan.runner, chain, x, [table] if residual is None else [residual, table])[0]
        ctx.plan, ctx.table = plan, table
        ctx.save_for_backward(y, result if plan.activates_sum else None)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plan, (y, result) = ctx.plan, ctx.saved_tensors
        per_sample, group = plan.moments.per_sample, plan.moments.group
        if plan.activates_sum:  # both the residual and the norm need the gradient of the sum, so that is stored
            activation, operands = None, [result, y, ctx.table]
            measuring = Chain((ActivationGradient(plan.activation),), NormSums(per_sample, group))
        else:
            activation, operands = plan.activation, [y, ctx.table]
            measuring = Chain(statistics=NormSums(per_sample, group, activation))
        gradient, table = _run(plan.runner, measuring, gradient, operands)
        dy = _run(plan.runner, Chain((NormGradient(per_sample, activation),)), gradient, [y, table])[0]
        of_weight, of_bias = (vector.sum(0) if per_sample else vector[0] for vector in (table[5], table[6]))
        found = (dy, of_weight, of_bias, gradient, None, None, None)
        return tuple(part if want else None for part, want in zip(found, ctx.needs_input_grad, strict=True))


def _run(runner: Runner, chain: Chain, x: Tensor, operands: Sequence[Any]) -> tuple[Tensor, Any]:
    """The chain's result, and the table of its statistics or None."""
    if runner is Runner.TORCH:
        return chain.reference(x, operands)
    x = channels_last(x)
    results = operators.elementwise(x, operands, write(chain))
    return results[0] if chain.steps else x, results[-1] if chain.statistics else None


def _moved(running: list[Tensor], measured: list[Tensor], momentum: Any) -> list[Tensor]:
    """The new values of some running statistics. Inductor computes many of them in one kernel."""
    if len(running) > 2:
        return blend_all(running, measured, momentum)
    return [old.float() * (1 - momentum) + new * momentum for old, new in zip(running, measured, strict=True)]


norm = define_traced(
    "norm(Tensor y, Tensor? weight, Tensor? bias, Tensor? residual, ScalarType dtype, str plan) -> Tensor[]", _norm
)
moved = define_traced("moved(Tensor[] running, Tensor[] measured, Scalar momentum) -> Tensor[]", _moved)
