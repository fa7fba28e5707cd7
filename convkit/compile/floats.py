"""Turns a model's dynamic floats, such as a norm's eps or a factor of upsampling, into constants early.

With dynamic shapes, Dynamo makes such floats inputs of the graph. torch keeps them dynamic only as operands of
arithmetic. It makes constants of the others and starts again, but only after autograd has traced the whole graph. This
module starts again before any of that work is done.
"""

from torch.fx import GraphModule, Node

from ..steps.calls import spelling
from ..torch_internals import dynamic_float_name, fix_dynamic_floats
from .convolutions import is_convolution
from .graph import is_tensor, value

_TAKE_CONSTANTS = (
    "interpolate",
    "leaky_relu",
    "elu",
    "hardtanh",
    "dropout",
    "group_norm",
    "instance_norm",
    "layer_norm",
)


def fix(module: GraphModule) -> None:
    """Makes Dynamo trace the frame again if it has dynamic floats that must be constants."""
    nodes = module.graph.nodes
    if any(map(is_convolution, nodes)):
        fix_dynamic_floats(
            keep={name for node in nodes if (name := dynamic_float_name(value(node))) and _may_vary(node)}
        )


def _may_vary(number: Node) -> bool:
    """Whether a float may stay dynamic.

    0 and 1 may not, as with Dynamo's sizes: models often divide by 1, and that should cost no pass.
    """
    if value(number).node.hint in (0, 1):
        return False
    return not any(is_tensor(user) and (spelling(user) or "").rstrip("_") in _TAKE_CONSTANTS for user in number.users)
