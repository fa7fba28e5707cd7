"""The activations. To add one, write its class here: nothing else lists them.

Each keeps a NaN, as torch's do.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from .calls import bind, is_constant
from .language import jit, tl
from .step import Step

aten = torch.ops.aten


@dataclass(frozen=True)
class Activation(Step):
    """An activation whose `name` and fields are the name and parameters of a function in `torch.nn.functional`.

    `gradient` and `gradient_kernel` take the result's gradient and the activation's input.
    """

    name: ClassVar[str]
    gradient_kernel: ClassVar[Any]

    @property
    def slope_shows_in_result(self) -> bool:
        """Whether the gradient may be given the result in place of the input."""
        return False

    @classmethod
    def match(cls, node: Node) -> Activation | None:
        parameters = {field.name: field.default for field in fields(cls)}
        given = bind(node, (cls.name,), input=None, **parameters)
        if given is None or not is_constant([given[name] for name in parameters]):
            return None
        return cls(*(float(given[name]) for name in parameters))

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return getattr(F, self.name)(x, **vars(self))

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        raise NotImplementedError


def match(node: Node) -> Activation | None:
    """The activation that the node applies to its input, if it is one of these with constant parameters."""
    return next(filter(None, (kind.match(node) for kind in Activation.__subclasses__())), None)


@dataclass(frozen=True)
class ActivationGradient(Step):
    """Turns the gradient of an activation's result into that of its input. Its tensor operand is the result."""

    activation: Activation
    tensors = 1

    @property
    def cost(self) -> int:
        return 1 + self.activation.cost

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return self.activation.gradient(x, operands[0])

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return S.activation.gradient_kernel(x, tensors[0], S.activation)


@dataclass(frozen=True)
class Relu(Activation):
    name = "relu"
    cost = 2
    slope_shows_in_result = True

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return torch.where(x <= 0, 0.0, dy)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return tl.maximum(x, 0.0, tl.PropagateNan.ALL)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        return tl.where(x <= 0, 0.0, dy)


@dataclass(frozen=True)
class LeakyRelu(Activation):
    negative_slope: float = 0.01
    name = "leaky_relu"
    cost = 3

    @property
    def slope_shows_in_result(self) -> bool:
        return self.negative_slope >= 0

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return torch.where(x > 0, dy, dy * self.negative_slope)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return tl.where(x < 0, x * S.negative_slope, x)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        return tl.where(x > 0, dy, dy * S.negative_slope)


@dataclass(frozen=True)
class Hardtanh(Activation):
    min_val: float = -1.0
    max_val: float = 1.0
    name = "hardtanh"
    cost = 4

    @classmethod
    def match(cls, node: Node) -> Activation | None:
        return cls(0.0, 6.0) if bind(node, ("relu6",), input=None) else super().match(node)

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return torch.where((x <= self.min_val) | (x >= self.max_val), 0.0, dy)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return _clamp(x, S.min_val, S.max_val)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        return tl.where((x <= S.min_val) | (x >= S.max_val), 0.0, dy)


@dataclass(frozen=True)
class Hardswish(Activation):
    name = "hardswish"
    cost = 7

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.hardswish_backward(dy, x)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x * _clamp(x + 3, 0.0, 6.0) * (1 / 6)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        return tl.where(x <= -3, 0.0, tl.where(x < 3, dy * (x * (1 / 3) + 0.5), dy))


@dataclass(frozen=True)
class Sigmoid(Activation):
    name = "sigmoid"
    cost = 8

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.sigmoid_backward(dy, x.sigmoid())

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return _sigmoid(x)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        gate = _sigmoid(x)
        return dy * gate * (1 - gate)


@dataclass(frozen=True)
class Silu(Activation):
    name = "silu"
    cost = 9

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.silu_backward(dy, x)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x * _sigmoid(x)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        gate = _sigmoid(x)
        return dy * gate * (1 + x * (1 - gate))


@dataclass(frozen=True)
class Gelu(Activation):
    name = "gelu"
    cost = 12

    @classmethod
    def match(cls, node: Node) -> Activation | None:
        return cls() if _approximation_of_gelu(node) == "none" else None

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.gelu_backward(dy, x)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x * _normal_cdf(x)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        density = 0.3989422804014327 * tl.exp2(x * x * -0.7213475204444817)
        return dy * (_normal_cdf(x) + x * density)


@dataclass(frozen=True)
class GeluTanh(Activation):
    name = "gelu_tanh"
    cost = 12

    @classmethod
    def match(cls, node: Node) -> Activation | None:
        return cls() if _approximation_of_gelu(node) == "tanh" else None

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        return F.gelu(x, approximate="tanh")

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.gelu_backward(dy, x, approximate="tanh")

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        return x * _sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        gate = _sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
        return dy * gate * (1 + x * (1 - gate) * 1.5957691216057308 * (1 + 0.134145 * x * x))


@dataclass(frozen=True)
class Tanh(Activation):
    name = "tanh"
    cost = 16

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.tanh_backward(dy, x.tanh())

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        square = x * x  # near zero the subtraction would cancel, so a series takes over
        series = x + x * square * (square * (2 / 15 - square * (17 / 315)) - 1 / 3)
        return tl.where(square < 0.04, series, 2 * _sigmoid(2 * x) - 1)

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        gate = _sigmoid(-2 * tl.abs(x))
        return dy * 4 * gate * (1 - gate)


@dataclass(frozen=True)
class Elu(Activation):
    alpha: float = 1.0
    name = "elu"
    cost = 14

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.elu_backward(dy, self.alpha, 1, 1, False, x)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        series = x + x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))  # near zero, where exp - 1 cancels
        return tl.where(x > 0, x, S.alpha * tl.where(x > -0.125, series, _exp(x) - 1))

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        return tl.where(x > 0, dy, dy * S.alpha * _exp(x))


@dataclass(frozen=True)
class Mish(Activation):
    """Computes x × tanh(softplus(x)). With e = exp(x) and n = e(e + 2), that gate is n / (n + 2), and 1 from x = 20
    on."""

    name = "mish"
    cost = 13

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return aten.mish_backward(dy, x)

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        e = _exp(tl.minimum(x, 20.0))
        n = e * (e + 2)
        return x * (n * _reciprocal(n + 2))

    @jit
    def gradient_kernel(dy: tl.tensor, x: tl.tensor, S: tl.constexpr) -> tl.tensor:
        x = tl.minimum(x, 20.0, tl.PropagateNan.ALL)
        e = _exp(x)
        n = e * (e + 2)
        r = _reciprocal(n + 2)
        return dy * r * (n + 4 * x * e * (e + 1) * r)


def _approximation_of_gelu(node: Node) -> str | None:
    given = bind(node, ("gelu",), input=None, approximate="none")
    return given["approximate"] if given else None


@jit
def _clamp(x: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr) -> tl.tensor:
    return tl.where(x < LOW, LOW, tl.where(x > HIGH, HIGH, x))


@jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return _reciprocal(1 + tl.exp2(x * -1.4426950408889634))


@jit
def _exp(x: tl.tensor) -> tl.tensor:
    """Computes exp in half the instructions of `tl.exp`, which corrects for range. `_reciprocal` saves the same."""
    return tl.exp2(x * 1.4426950408889634)


@jit
def _reciprocal(positive: tl.tensor) -> tl.tensor:
    root = tl.rsqrt(positive)
    return root * root


@jit
def _normal_cdf(x: tl.tensor) -> tl.tensor:
    """The normal distribution function.

    Within 7e-7, in a third of the instructions of `erf`. The tail's logarithm is a minimax fit that only falls.
    """
    t = tl.abs(x)
    fit = -1.15107016 + t * (-0.459368185 + t * (-0.0523880636 + t * (0.00730067898 - t * 0.000502870667)))
    tail = tl.exp2(t * fit - 1)
    return tl.where(x < 0, tail, 1 - tail)
