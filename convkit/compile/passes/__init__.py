"""Each pass lets a fusion absorb one kind of node, or says why it cannot."""

from ..fusion import ConvolutionFusion
from . import batch_norm, epilogue, history, norms, padding, prologue, steps, upsampling


def absorb_all(fusion: ConvolutionFusion) -> None:
    before = {"padding": padding, "upsampling": upsampling, "concatenation": history, "prologue": prologue}
    for kind, module in before.items():
        if kind not in fusion.context.off:
            module.absorb(fusion)
    steps.absorb_identities(fusion)
    if "batch_norm" not in fusion.context.off:
        batch_norm.absorb(fusion)
    steps.absorb(fusion)
    epilogue.absorb(fusion)
    if "norms" not in fusion.context.off:
        norms.plan_statistics(fusion)
