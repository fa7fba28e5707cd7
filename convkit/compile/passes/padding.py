"""Zeros that `F.pad` puts around the input become the convolution's own padding."""

from dataclasses import replace

from ...steps.calls import bind, is_constant
from ..fusion import ConvolutionFusion
from ..spec import Runner


def absorb(fusion: ConvolutionFusion) -> None:
    node, spec = fusion.x, fusion.geometry
    given = bind(node, ("pad",), input=None, pad=(), mode="constant", value=None)
    if not (given := given or bind(node, ("constant_pad_nd",), input=None, pad=(), value=0)):
        return
    if given.get("mode", "constant") != "constant" or given["value"] not in (None, 0):
        fusion.refuse("padding", "it is not zeros")
    elif not is_constant(given["pad"]) or min(given["pad"], default=0) < 0 or any(given["pad"][2 * spec.rank :]):
        fusion.refuse("padding", "it is dynamic, crops, or adds channels")
    elif spec.transposed:
        fusion.refuse("padding", "the convolution is transposed")
    else:
        sides = [*given["pad"], *[0] * 2 * spec.rank][: 2 * spec.rank]  # of the last axis first
        before, after = tuple(sides[-2::-2]), tuple(sides[::-2])
        if before != after and fusion.runner is Runner.TORCH:
            fusion.refuse("padding", "torch's convolution pads both sides alike")
        elif fusion.absorb_before("padding", [node], given["input"]):
            before, after = (
                tuple(map(int.__add__, before, spec.padding)),
                tuple(map(int.__add__, after, spec.padding_end)),
            )
            fusion.geometry = replace(spec, padding=before, padding_end=after)
