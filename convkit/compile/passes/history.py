"""Absorbs the concatenation by which a video model puts earlier frames before the new ones.

The kernel reads both tensors where they are, so nothing is copied.
"""

import operator
from dataclasses import replace

from torch.fx import Node

from ...backends.access import Border
from ...steps.calls import CONCATENATIONS, bind, spelling
from ...torch_internals import size_hint
from .. import placement
from ..fusion import ConvolutionFusion
from ..graph import is_empty, is_tensor, memory_format, value
from ..spec import Runner


def absorb(fusion: ConvolutionFusion) -> None:
    node, spec = fusion.x, fusion.geometry
    given = bind(node, CONCATENATIONS, tensors=None, dim=0)
    if not given or spec.rank != 3 or given["dim"] not in (2, -3) or not isinstance(given["tensors"], list | tuple):
        return
    if fusion.runner is Runner.TORCH or fusion.training or spec.transposed or spec.access.border is not Border.CONSTANT:
        return
    parts = given["tensors"]
    if len(parts) < 2 or not all(is_tensor(part) and not is_empty(part) for part in parts):
        return
    *history, frames = parts
    lengths, dtypes = [value(part).size(2) for part in history], {value(part).dtype for part in parts}
    if any(type(length) is not int for length in lengths) or dtypes != {value(node).dtype}:
        return
    if len(history) > 1 and max(lengths) > size_hint(value(frames).size(2)):
        return  # several parts are still copied into one, and here they are most of the input
    joined = replace(spec, access=replace(spec.access, history=sum(lengths)))
    tails = [user for user in node.users if _is_copied_tail(user, frames, fusion)]
    if placement.time_saved(replace(fusion, x=frames, geometry=joined)) <= 0:
        fusion.refuse("earlier frames", "a copy is expected to be faster")
    elif fusion.absorb_before("earlier frames", [node], frames, [(part, node) for part in history], tails):
        fusion.geometry, fusion.history, fusion.tails = joined, history, tails


def _is_copied_tail(user: Node, frames: Node, fusion: ConvolutionFusion) -> bool:
    """Whether `user` is a slice like that in `joined[:, :, -2:].clone()`, which lies wholly within the new frames."""
    count, effects, whole = value(frames).size(2), fusion.context.effects, slice(None)
    if user.target is not operator.getitem or type(count) is not int:
        return False
    tails = [(whole, whole, slice(-length, None)) for length in range(1, count + 1)]
    if user.args[1] not in tails and user.args[1] not in [(*tail, whole, whole) for tail in tails]:
        return False
    return all(
        spelling(copy) == "clone" and memory_format(copy) and effects.stay_unchanged([frames], fusion.x, copy)
        for copy in user.users
    )
