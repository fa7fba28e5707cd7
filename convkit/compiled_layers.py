"""Records what the compiler backend did to each convolution, for `explain`. Layers are keyed by their parameters."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


class Outcome(NamedTuple):
    kernel: str  # "triton", "torch", "inductor" if it was left alone, or "auto" if torch cannot be trusted with it
    fused: tuple[str, ...] = ()
    fallback_reason: str | None = None
    refused: tuple[str, ...] = ()  # the fusions that were refused, each with its reason


_outcomes = WeakIdKeyDictionary()


def record(parameters: Iterable[Tensor], outcome: Outcome) -> None:
    for parameter in parameters:
        _outcomes[parameter] = outcome


def find(parameters: Iterable[Tensor]) -> Outcome | None:
    """Returns the outcome in the last compiled graph that had one of these parameters as a convolution's weight."""
    return next(filter(None, map(_outcomes.get, parameters)), None)
