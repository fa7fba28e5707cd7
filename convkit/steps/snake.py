"""Snake, the activation of vocoders: x + gain × sin²(frequency × x), with a frequency and a gain for each channel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node

from .calls import bind, either_order, input_of
from .language import jit, tl
from .step import ChannelwiseStep


class SnakeCall(NamedTuple):
    input: Node
    frequency: Any
    gain: Any
    divides: bool  # whether the model divides by the gain
    nodes: list[Node]


@dataclass(frozen=True)
class Snake(ChannelwiseStep):
    """Applies Snake. Its vectors are the frequency and the gain."""

    vectors = 2
    cost = 16

    @staticmethod
    def match(node: Node) -> SnakeCall | None:
        """Finds a Snake that ends in this node. Models write it out as several calls, with factors in either order."""
        for x, wave in either_order(node, "add"):
            quotient = bind(wave, ("div",), input=None, other=None)
            scalings = [(quotient["input"], quotient["other"])] if quotient else either_order(wave, "mul")
            for squared, gain in scalings:
                power = bind(squared, ("pow", "square"), input=None, exponent=2)
                sine: Any = power["input"] if power and power["exponent"] == 2 else None
                angle = input_of(sine, "sin")
                for other, frequency in either_order(angle, "mul"):
                    if other is x:
                        return SnakeCall(x, frequency, gain, bool(quotient), [angle, sine, squared, wave, node])
        return None

    def reference(self, x: Tensor, *operands: Tensor) -> Tensor:
        frequency, gain = operands
        return x + gain * (x * frequency).sin().square()

    @jit
    def kernel(x: tl.tensor, tensors: tl.tuple, vectors: tl.tuple, S: tl.constexpr) -> tl.tensor:
        """Reduces the angle by multiples of π, the period of sin². There the sine's series is accurate to fp32."""
        angle = x * vectors[0]
        periods = tl.floor(angle * 0.3183098861837907 + 0.5)
        t = angle - periods * 3.140625 - periods * 0.0009676535897931
        u = t * t
        series = -1.9841269841e-4 + u * (2.7557319224e-6 - u * 2.4687e-8)
        sine = t + t * u * (-0.16666666667 + u * (8.3333333333e-3 + u * series))
        return x + vectors[1] * sine * sine
