"""Each pass lets a fusion absorb one kind of node, or says why it cannot."""

from ..fusion import ConvolutionFusion
from . import batch_norm, norms, padding, steps, upsampling


def absorb_all(fusion: ConvolutionFusion) -> None:
    for kind, absorb in (("padding", padding.absorb), ("upsampling", upsampling.absorb)):
        if kind not in fusion.context.off:
            absorb(fusion)
    steps.pass_over_identities(fusion)
    if "batch_norm" not in fusion.context.off:
        batch_norm.absorb(fusion)
    steps.absorb(fusion)
    if "norms" not in fusion.context.off:
        norms.foresee_statistics(fusion)
