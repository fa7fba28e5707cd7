"""A batch, group or instance norm, as two steps forward and two backward.

Forward, `Moments` measures each channel, and `Normalize` scales it. Backward, `NormSums` measures the gradient, and
`NormGradient` gives that of the input. The first of each pair makes the table that the second takes. In a small
tensor, `MeasureAndNormalize` is both forward steps at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from .activations import Activation
from .calls import bind, is_constant
from .language import jit, tl
from .step import Chain, ChannelwiseStep, Statistics, Step


class NormCall(NamedTuple):
    """A norm in a graph. Its tensors are nodes, or None."""

    node: Node
    kind: str  # "batch", "group" or "instance"
    measures: bool  # whether it computes its input's statistics, which a batch norm in evaluation mode does not
    input: Any
    weight: Any
    bias: Any
    eps: Any
    running_mean: Any = None
    running_var: Any = None
    momentum: Any = 0.0
    groups: int = 0

    @property
    def parameters(self) -> tuple[Any, Any, Any, Any]:
        return self.weight, self.bias, self.running_mean, self.running_var


@dataclass(frozen=True)
class Moments(Statistics):
    """Measures a norm's input. Its table holds the mean, scale, shift, 1 / deviation and unbiased variance.

    Its parameters are the norm's weight and bias, if there are any. If it is `shifted`, it measures the input plus its
    vector operand. The table then normalizes that sum, so the addition is never carried out.
    """

    eps: float = 1e-5
    has_weight: bool = False
    has_bias: bool = False
    shifted: bool = False
    vector_pitch: int = 0
    has_narrow_parameters: bool = False
    centred = True
    has_narrow_vector = True
    cost = 4
    table = 5

    @property
    def parameters(self) -> int:
        return self.has_weight + self.has_bias

    @property
    def vectors(self) -> int:  # type: ignore[override]
        return int(self.shifted)

    def cast(self, parameters: Iterable[Tensor | None]) -> list[Tensor]:
        """Converts the norm's weight and bias to this step's parameters.

        Leaving them in half precision saves a launch for each cast, unless the weights are frozen.
        """
        return [each if self.has_narrow_parameters else each.float() for each in parameters if each is not None]

    def reference(self, x: Tensor, *operands: Tensor) -> list[Tensor]:
        both = torch.var_mean(_widened(x), self.axes(x), correction=0, keepdim=True)
        own_variance, own_mean = (part.flatten(1) for part in both)
        if self.shifted:
            own_mean = own_mean + operands[0].flatten(1)
        mean = _of_group(own_mean, self.group)
        variance = _of_group(own_variance + (own_mean - mean).square(), self.group) if self.group > 1 else own_variance
        inverse, count = (variance + self.eps).rsqrt(), x.numel() // mean.numel() * self.group
        scale = inverse * operands[self.vectors] if self.has_weight else inverse
        shift = _widened(operands[-1]).expand_as(mean) if self.has_bias else torch.zeros_like(mean)
        mean = mean - operands[0].flatten(1) if self.shifted else mean
        return [mean, scale, shift, inverse, variance * count / (count - 1)]

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tuple:
        return x, x * x

    @jit
    def finish_kernel(
        means: tl.tuple, count: tl.tensor, given: tl.tuple, inside: tl.tensor, S: tl.constexpr
    ) -> tl.tuple:
        own_mean = means[0] + given[0] if S.shifted else means[0]
        mean = _of_group_kernel(own_mean, inside, S)
        variance = means[1]
        if S.group > 1:
            variance = _of_group_kernel(variance + (own_mean - mean) * (own_mean - mean), inside, S)
        inverse = 1 / tl.sqrt_rn(tl.maximum(variance, 0.0, tl.PropagateNan.ALL) + S.eps)
        scale = inverse * given[S.vectors] if S.has_weight else inverse
        shift = given[S.vectors + S.parameters - 1] if S.has_bias else count * 0
        count *= S.group
        if S.shifted:
            mean -= given[0]
        return mean, scale, shift, inverse, variance * count / tl.maximum(count - 1, 1.0)


@dataclass(frozen=True)
class Normalize(ChannelwiseStep):
    """Computes `(x - mean) * scale + shift`. Its vectors are the mean, the scale and the shift.

    The mean is not folded into the shift, where it would cancel in a channel that hardly varies.
    """

    vectors = 3
    cost = 2

    @staticmethod
    def match(node: Node) -> NormCall | None:
        affine, running = {"weight": None, "bias": None}, {"running_mean": None, "running_var": None}
        rest = {"momentum": 0.1, "eps": 1e-5, "cudnn_enabled": True}
        if given := bind(node, ("batch_norm",), input=None, **affine, **running, training=False, **rest):
            kind, measures = "batch", given["training"]
        elif given := bind(node, ("instance_norm",), input=None, **affine, **running, use_input_stats=True, **rest):
            if given["running_mean"] or given["running_var"]:
                return None
            kind, measures = "instance", given["use_input_stats"]
        elif given := bind(node, ("group_norm",), input=None, num_groups=1, **affine, eps=1e-5, cudnn_enabled=True):
            kind, measures = "group", True
        else:
            return None
        if not is_constant(measures, groups := given.get("num_groups", 0)):
            return None
        known = {name: given[name] for name in NormCall._fields if name in given}
        return NormCall(node, kind, bool(measures), groups=groups, **known)

    @staticmethod
    def vectors_of(parameters: Sequence[Any], eps: Any) -> list[Tensor]:
        """Computes the step's vectors from the weight, bias, mean and variance of a batch norm in evaluation mode."""
        weight, bias, mean, variance = parameters
        scale = (variance.float() + eps).rsqrt() * (1 if weight is None else weight)
        shift = torch.zeros_like(scale) if bias is None else bias.float()
        return [vector.unsqueeze(0) for vector in (mean.float(), scale, shift)]

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        mean, scale, shift = operands
        return shift - (mean - x) * scale  # with `x` first, Inductor's freezing would fold it into the weight after all

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return (x - vectors[0]) * vectors[1] + vectors[2]


@dataclass(frozen=True)
class MeasureAndNormalize(Step):
    """A group or instance norm that measures and normalizes in one step, which must be the first of its chain.

    It has the operands of `moments`, and its `kernel` is given the vectors that `moments` computes.
    """

    moments: Moments
    has_narrow_vector = True
    spans_pixels = True
    cost = Moments.cost + Normalize.cost
    kernel = Normalize.kernel

    @property
    def by_sample(self) -> bool:
        return True

    @property
    def parameters(self) -> int:
        return self.moments.parameters

    @property
    def vectors(self) -> int:  # type: ignore[override]
        return self.moments.vectors

    @property
    def vector_pitch(self) -> int:
        return self.moments.vector_pitch

    @property
    def has_narrow_parameters(self) -> bool:
        return self.moments.has_narrow_parameters

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return Chain((Normalize(True),)).reference(_widened(x), [self.moments.reference(x, *operands)])[0]


@dataclass(frozen=True)
class NormalizedResidual(Normalize):
    """Normalizes its tensor operand and adds it, as in a shortcut that has a norm of its own."""

    tensors = 1
    cost = 4

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return x + super().reference(*operands)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x + ((tensors[0] - vectors[0]) * vectors[1] + vectors[2])


@dataclass(frozen=True)
class NormSums(Statistics):
    """Takes the sums that a norm's backward pass needs, from the gradient of the normalized values.

    Its operands are the norm's input and the table of `Moments`. It produces the five vectors of `NormGradient`, and
    the gradients of the norm's weight and bias.

    With an `activation`, it receives the gradient of the activation's result, and normalizes the input again to find
    the slope. If it `rebuilds`, it also writes out the activation's result, which the next layer's weight gradient
    needs.
    """

    activation: Activation | None = None
    rebuilds: bool = False
    tensors = 1
    vectors = 4
    table = 7

    @property
    def cost(self) -> int:
        return 5 + _cost_of_slope(self.activation) * (1 + self.rebuilds)

    @property
    def forward(self) -> Chain:
        """The forward steps whose result it rebuilds from its tensor and its table."""
        return Chain((Normalize(self.per_sample), *filter(None, [self.activation])))

    @jit
    def rebuilt_kernel(tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        x = (tensors[0] - vectors[0]) * vectors[1] + vectors[2]
        if S.activation is not None:
            x = S.activation.kernel(x, tensors, vectors, S.activation)
        return x

    def reference(self, x: Tensor, *operands: Tensor) -> list[Tensor]:
        gradient, centred = _before_activation(self.activation, x, *operands[:4])
        plain, weighted = (term.sum(self.axes(x), keepdim=True).flatten(1) for term in (gradient, gradient * centred))
        mean, scale, shift, inverse = (vector.flatten(1) for vector in operands[1:])
        count = x.numel() // mean.numel()
        slope = -inverse.square() * _of_group(weighted * scale, self.group) / count
        return [mean, scale, shift, slope, -_of_group(plain * scale, self.group) / count, weighted * inverse, plain]

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tuple:
        gradient, centred = _before_activation_kernel(x, tensors, vectors, S)
        return gradient, gradient * centred

    @jit
    def finish_kernel(
        means: tl.tuple, count: tl.tensor, given: tl.tuple, inside: tl.tensor, S: tl.constexpr
    ) -> tl.tuple:
        mean, scale, shift, inverse = given[0], given[1], given[2], given[3]
        slope = -inverse * inverse * _of_group_kernel(means[1] * scale, inside, S)
        offset = -_of_group_kernel(means[0] * scale, inside, S)
        return mean, scale, shift, slope, offset, means[1] * count * inverse, means[0] * count


@dataclass(frozen=True)
class NormGradient(ChannelwiseStep):
    """Computes the gradient of a norm's input. Its tensor operand is that input.

    Its first three vectors are those of `Normalize`. The other two give the part of the gradient that flows through the
    statistics, which is linear in the centred input: they are its slope and its offset.
    """

    activation: Activation | None = None
    tensors = 1
    vectors = 5

    @property
    def cost(self) -> int:
        return 4 + _cost_of_slope(self.activation)

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        y, mean, scale, shift, slope, offset = operands
        gradient, centred = _before_activation(self.activation, x, y, mean, scale, shift)
        return gradient * scale + (centred * slope + offset)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        gradient, centred = _before_activation_kernel(x, tensors, vectors, S)
        return gradient * vectors[1] + (centred * vectors[3] + vectors[4])


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _of_group(vector: Tensor, group: int) -> Tensor:
    """Replaces each channel's value by the mean of its group."""
    if group == 1:
        return vector
    grouped = vector.unflatten(1, (-1, group))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


@jit
def _of_group_kernel(vector: tl.tensor, inside: tl.tensor, S: tl.constexpr) -> tl.tensor:
    if S.group > 1:
        vector = tl.where(inside, tl.sum(tl.where(inside, vector, 0.0), 0) / S.group, 0.0)
    return vector


def _cost_of_slope(activation: Activation | None) -> int:
    return 1 + activation.cost if activation else 0


def _before_activation(activation: Activation | None, gradient: Tensor, *operands: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of the normalized values, and the norm's centred input."""
    y, mean, scale, shift = operands
    gradient, centred = _widened(gradient), y - mean
    return activation.gradient(gradient, centred * scale + shift) if activation else gradient, centred


@jit
def _before_activation_kernel(gradient: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tuple:
    centred = tensors[0] - vectors[0]
    if S.activation is not None:
        gradient = S.activation.gradient_kernel(gradient, centred * vectors[1] + vectors[2], S.activation)
    return gradient, centred
