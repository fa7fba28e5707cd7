"""Each pass lets a `Fusion` absorb one kind of node, or says why it cannot."""

from ..fusion import Fusion
from . import activation, batch_norm, identity, padding, residual, statistics, upsampling


def absorb_all(fusion: Fusion) -> None:
    padding.absorb(fusion)
    upsampling.absorb(fusion)
    for step in (batch_norm, residual, activation, residual):
        identity.absorb(fusion)
        step.absorb(fusion)
    identity.absorb(fusion)
    statistics.absorb(fusion)
