"""What changes no value is passed over: dropout in evaluation mode, and multiplying or dividing by 1."""

import operator

import torch.nn.functional as F
from torch.fx import Node

from ..fusion import Fusion
from ..graph import bind

_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)


def absorb(fusion: Fusion) -> None:
    while any(_is_identity(node) and fusion.absorb_after("", node) for node in list(fusion.end.users)):
        pass


def _is_identity(node: Node) -> bool:
    if given := bind(node, _DROPOUTS, input=None, p=0.5, training=True, inplace=False):
        return given["training"] is False or given["p"] == 0
    given = bind(node, (operator.truediv, operator.mul), input=None, other=None)
    return given is not None and given["other"] == 1
