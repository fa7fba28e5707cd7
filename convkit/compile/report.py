"""Say what became of each layer: in the log, and to `explain`."""

import logging
import re
from typing import Any

from torch import Tensor, nn
from torch.fx import Node

from .. import compiled_layers
from ..compiled_layers import Outcome
from . import convolutions
from .fusion import ConvolutionFusion, NormFusion
from .graph import RealTensors
from .spec import Runner

log = logging.getLogger("convkit.compile")

_KERNELS = {"triton": "our kernel", "torch": "torch's kernel", "auto": "run by `auto`", "inductor": "left to Inductor"}
_MAX_DEPTH = 8  # of the calls that compute a weight from parameters, as a weight norm does


def label(node: Node) -> str:
    """The module's path in the model, or else the node's name."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return re.sub(r"^L\['\w+'\]\.", "", str(paths[-1])) if paths else node.name


def convolution(node: Node, weight: Any, real: RealTensors, outcome: Outcome) -> None:
    parts = [_KERNELS[outcome.kernel] + (f", since {outcome.fallback_reason}" if outcome.fallback_reason else "")]
    log.info("%s: %s", label(node), "; ".join(parts + _lists(outcome.fused, outcome.refused)))
    compiled_layers.record(_parameters(weight, real), outcome)


def left_alone(node: Node, real: RealTensors, reason: str) -> None:
    convolution(node, convolutions.arguments(node).get("weight"), real, Outcome("inductor", fallback_reason=reason))


def fusions(layers: list[ConvolutionFusion], reasons: list[str | None], norms: list[NormFusion]) -> None:
    """Reports each layer. A norm on our kernels counts as fused with the convolution before it, if there is one."""
    following = {norm.norm.input: norm for norm in norms if norm.runner is Runner.OURS}
    for layer, reason in zip(layers, reasons, strict=True):
        fused, refused = layer.fused, layer.refused
        if norm := following.pop(layer.end, None):
            fused = [what for what in fused if not what.startswith("statistics")] + [f"{norm.norm.kind} norm"]
            fused, refused = fused + norm.fused, refused + norm.refused
        kernel = "triton" if layer.runner is Runner.OURS else "torch"
        outcome = Outcome(kernel, tuple(fused), reason, tuple(dict.fromkeys(refused)))
        convolution(layer.node, layer.w, layer.context.real, outcome)
    for norm in following.values():
        log.info("%s: %s", label(norm.node), "; ".join(["our kernel", *_lists(norm.fused, norm.refused)]))
    for norm in norms:
        if norm.measurer is Runner.TORCH:
            log.info("%s: its statistics are taken channel by channel", label(norm.node))


def _lists(fused: Any, refused: Any) -> list[str]:
    return [f"{title}: {', '.join(items)}" for title, items in (("fused", fused), ("not fused", refused)) if items]


def _parameters(weight: Any, real: RealTensors) -> list[Tensor]:
    """The nearest parameters that the weight is computed from."""
    nodes = [weight] if isinstance(weight, Node) else []
    for _ in range(_MAX_DEPTH):
        if found := [real[node] for node in nodes if isinstance(real.get(node), nn.Parameter)]:
            return found
        nodes = list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes))
    return []
