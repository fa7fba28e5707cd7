"""Absorbs an `F.pad` of the input into the convolution's own padding."""

from dataclasses import replace

from torch.fx import Node

from ...backends.access import Border
from ...steps.calls import bind, is_constant
from .. import placement
from ..fusion import ConvolutionFusion
from ..graph import is_tensor
from ..spec import Runner, Spec


def absorb(fusion: ConvolutionFusion) -> None:
    node, spec = fusion.x, fusion.geometry
    given = bind(node, ("pad",), input=None, pad=(), mode="constant", value=None)
    if not (given := given or bind(node, ("constant_pad_nd",), input=None, pad=(), value=0)):
        return
    border = Border[given.get("mode", "constant").upper()]
    if given["value"] not in (None, 0):
        fusion.refuse("padding", "it is a constant other than 0")
    elif not is_constant(given["pad"]) or min(given["pad"], default=0) < 0 or any(given["pad"][2 * spec.rank :]):
        fusion.refuse("padding", "it is dynamic, crops, or adds channels")
    elif spec.transposed:
        fusion.refuse("padding", "the convolution is transposed")
    else:
        sides = [*given["pad"], *[0] * 2 * spec.rank][: 2 * spec.rank]  # of the last axis first
        before = tuple(map(int.__add__, sides[-2::-2], spec.padding))
        after = tuple(map(int.__add__, sides[::-2], spec.padding_end))
        padded = replace(spec, padding=before, padding_end=after, access=replace(spec.access, border=border))
        if sides[-2::-2] != sides[::-2] and fusion.runner is Runner.TORCH:
            fusion.refuse("padding", "torch's convolution pads both sides alike")
        elif reason := border is not Border.CONSTANT and _why_not_repeated(fusion, given["input"], padded):
            fusion.refuse("padding", reason)
        elif fusion.absorb_before("padding", [node], given["input"]):
            fusion.geometry = padded


def _why_not_repeated(fusion: ConvolutionFusion, source: Node, padded: Spec) -> str | None:
    """Returns the reason why the kernel should not do reflected, replicated or circular padding itself, or None."""
    if fusion.training or fusion.runner is Runner.TORCH:
        return "it is not zeros"
    if any(fusion.geometry.padding + fusion.geometry.padding_end):
        return "the convolution adds zeros to it"
    if not is_tensor(source) or placement.time_saved(replace(fusion, x=source, geometry=padded)) <= 0:
        return "it is not zeros, and a pass is expected to be faster"
    return None
