"""How a fused call reaches its tensors, where that spares a copy of them."""

from dataclasses import dataclass
from enum import Enum


class Border(Enum):
    """What the padding holds. The names are `F.pad`'s modes, in capitals."""

    CONSTANT = 0  # zeros
    REFLECT = 1
    REPLICATE = 2
    CIRCULAR = 3


@dataclass(frozen=True)
class Access:
    """A tensor may be a slice of the channels of a wider one, which is channels-last.

    Its pitch is then the distance from one pixel to the next, in elements. That of a dense tensor is given as 0.
    """

    x_pitch: int = 0
    y_pitch: int = 0  # the caller then provides the result and its statistics, as the last operands
    operand_pitch: int = 0  # of all the epilogue's tensors
    history: int = 0  # the input's first planes, if they come in a tensor of their own, after the steps' operands
    border: Border = Border.CONSTANT
    keeps: bool = True  # the prologue's result is returned too

    @property
    def pitches(self) -> tuple[int, int, int]:
        return self.x_pitch, self.y_pitch, self.operand_pitch


DENSE = Access()
