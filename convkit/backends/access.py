"""Options that let a fused call read and write its tensors where they are, instead of through a copy."""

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
    """Where a fused call's tensors lie in memory, and how its input is padded.

    A tensor may be a slice of the channels of a wider, channels-last tensor. Its pitch is then the distance from one
    pixel to the next, in elements. A pitch of 0 means that the tensor is dense.
    """

    x_pitch: int = 0
    y_pitch: int = 0  # if set, the caller provides the result and its statistics as the last operands
    operand_pitch: int = 0  # of all the epilogue's tensors
    history: int = 0  # how many of the input's first planes come in a separate tensor, after the steps' operands
    border: Border = Border.CONSTANT
    keeps: bool = True  # whether the prologue's result is returned too

    @property
    def pitches(self) -> tuple[int, int, int]:
        return self.x_pitch, self.y_pitch, self.operand_pitch


DENSE = Access()
