"""A video model puts some frames of its last call before the new ones. The kernel can read both where they are."""

from dataclasses import replace

from ...backends.access import Border
from ...steps.calls import bind
from .. import placement
from ..fusion import ConvolutionFusion
from ..graph import is_empty, is_tensor, value
from ..spec import Runner


def absorb(fusion: ConvolutionFusion) -> None:
    node, spec = fusion.x, fusion.geometry
    given = bind(node, ("cat", "concat"), tensors=None, dim=0)
    if not given or spec.rank != 3 or given["dim"] not in (2, -3) or not isinstance(given["tensors"], list | tuple):
        return
    if fusion.runner is Runner.TORCH or fusion.training or spec.transposed or spec.access.border is not Border.CONSTANT:
        return
    parts = given["tensors"]
    if len(parts) != 2 or not all(is_tensor(part) and not is_empty(part) for part in parts):
        return
    history, frames = parts
    if type(planes := value(history).size(2)) is not int or {value(p).dtype for p in parts} != {value(node).dtype}:
        return
    joined = replace(spec, access=replace(spec.access, history=planes))
    if placement.time_saved(replace(fusion, x=frames, geometry=joined)) <= 0:
        fusion.refuse("earlier frames", "a copy is expected to be faster")
    elif fusion.absorb_before("earlier frames", [node], frames, [(history, node)]):
        fusion.geometry, fusion.history = joined, history
