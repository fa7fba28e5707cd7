"""What the compiler backend did to each convolution, for `explain`. A layer is known by its parameters."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


class Outcome(NamedTuple):
    kernel: str  # "triton", "torch", "inductor" if it was left alone, or "auto" if torch cannot be trusted with it
    fused: tuple[str, ...] = ()
    why_not_ours: str | None = None
    refused: tuple[str, ...] = ()  # each with its reason


_outcomes = WeakIdKeyDictionary()


def record(parameters: Iterable[Tensor], outcome: Outcome) -> None:
    for parameter in parameters:
        _outcomes[parameter] = outcome


def find(parameters: Iterable[Tensor]) -> Outcome | None:
    """What happened in the last graph that was compiled with one of these as a convolution's weight."""
    return next(filter(None, map(_outcomes.get, parameters)), None)
