"""Stops Inductor from handing oneDNN the activations in which oneDNN loses a NaN.

With freezing on a CPU, Inductor makes an activation a post-op of the convolution or linear layer before it. oneDNN's
ReLU, hardtanh and hardsigmoid return a number for a NaN, so Inductor has to run those itself. It still fuses the other
activations, and a residual addition.
"""

import sys
from typing import Any

import torch
from torch.fx import Graph, Node

from ..files import source_hash
from ..torch_internals import before_inductors_fusions

_aten = torch.ops.aten
_CLAMPS = (_aten.relu.default, _aten.clamp_min.default)  # hardtanh and hardsigmoid are decomposed by now
_ON_THE_WAY = (torch.ops.prims.convert_element_type.default, _aten.add.Tensor, _aten.sub.Tensor)


def keep_nans(inductor: Any) -> None:
    """Adds a pass to the Inductor backend that keeps those activations out of oneDNN."""
    if inductor.get_compiler_config()["freezing"]:
        before_inductors_fusions(inductor, _hide_activations, source_hash(sys.modules["convkit"]))


def _hide_activations(graph: Graph) -> None:
    """Multiplies each such activation's input by 1, which changes no value but defeats Inductor's patterns."""
    for node in list(graph.nodes):
        if getattr(node.target, "namespace", None) == "mkldnn" and (activation := _activation_after(node)):
            x = activation.all_input_nodes[0]
            with graph.inserting_before(activation):
                same = graph.call_function(_aten.mul.Tensor, (x, 1))
            same.meta["val"] = torch.empty_like(x.meta["val"])
            activation.replace_input_with(x, same)


def _activation_after(node: Node) -> Node | None:
    """Returns a node of the activation that oneDNN would fuse with this layer, if that activation loses a NaN."""
    while len(node.users) == 1:
        [node] = node.users
        if node.target in _CLAMPS:
            return node
        if node.target not in _ON_THE_WAY:
            return None
    # A leaky ReLU reads its input three times. With a slope of 0, oneDNN runs it as a ReLU.
    return next((user for user in node.users if user.target is _aten.mul.Tensor and user.args[1] == 0), None)
