"""Adding a tensor of the result's shape goes into the epilogue, before or after the activation."""

import operator

import torch

from ..fusion import Fusion
from ..graph import alike, bind, is_tensor

_IN_PLACE = (operator.iadd, "add_")


def absorb(fusion: Fusion) -> None:
    if fusion.residual is not None:
        return
    end = fusion.end
    for node in list(end.users):
        if given := bind(node, (operator.add, torch.add, "add", *_IN_PLACE), input=None, other=None, alpha=1):
            other = given["other"] if given["input"] is end else given["input"]
            if other is end or given["alpha"] != 1 or not (is_tensor(other) and alike(other, end)):
                fusion.refuse("addition", "it does not add another tensor of the result's shape and dtype")
            elif node.target in _IN_PLACE and given["input"] is not end and node not in fusion.context.claimed:
                fusion.refuse("residual", "it is added to in place")
            elif fusion.absorb_after("residual", node):
                fusion.residual = other
                fusion.with_epilogue(residual="after" if fusion.spec.epilogue.activation else "before")
