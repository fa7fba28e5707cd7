"""Zeros that `F.pad` puts around the input become the convolution's own padding."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from ...torch_internals import thnn_ops
from ..fusion import Fusion
from ..graph import bind, is_constant


def absorb(fusion: Fusion) -> None:
    node, spec = fusion.x, fusion.spec
    given = bind(node, (F.pad, thnn_ops.pad), input=None, pad=(), mode="constant", value=None)
    if not (given := given or bind(node, (torch.constant_pad_nd,), input=None, pad=(), value=0)):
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
        if before != after and not fusion.ours:
            fusion.refuse("padding", "torch's convolution pads both sides alike")
        elif fusion.absorb_before("padding", [node], given["input"]):
            before, after = (
                tuple(map(int.__add__, before, spec.padding)),
                tuple(map(int.__add__, after, spec.padding_end)),
            )
            fusion.spec = replace(spec, padding=before, padding_end=after)
