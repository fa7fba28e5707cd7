"""Plan a fusion for each convolution of a graph, log it, and put it in."""

import contextlib
import logging
import re

from torch.fx import GraphModule, Node

from . import fusion, graph, linear, placement
from .emission import emit
from .fusion import Context, Fusion, LeftAloneError
from .passes import absorb_all, concatenation, counters, group_norm

log = logging.getLogger("convkit.compile")


def rewrite(module: GraphModule, frozen: bool) -> None:
    """Fuses the graph's convolutions in place, and those in the bodies of its activation checkpoints."""
    for node in module.graph.nodes:
        if graph.name(node) == "tag_activation_checkpoint":
            rewrite(getattr(module, node.args[0].target), frozen)
    convolutions = [n for n in module.graph.nodes if n.op == "call_function" and n.target in fusion.CONVOLUTIONS]
    if not convolutions:
        return
    if obstacle := graph.changes_metadata(module.graph):
        log.info("A graph is left to Inductor, since it calls %s", graph.name(obstacle))
        return
    context, fusions = Context(graph.Effects(module.graph), frozen), []
    with contextlib.suppress(LeftAloneError):
        context.linear = frozen and linear.pays([fusion.start(node, context, ours=False) for node in convolutions])
    for node in convolutions:
        try:
            fusions.append(_plan(node, context))
            context.claimed.update(fusions[-1].nodes)
        except LeftAloneError as error:
            log.info("%s: left to Inductor, since %s", _label(node), error)
    lone_norms = group_norm.find(module.graph, {norm.node for planned in fusions for norm in planned.norms})
    for norm in lone_norms:
        log.info("%s: its statistics are taken channel by channel", _label(norm.node))
    joins = concatenation.find(module.graph, fusions)
    for join in joins:
        log.info("%s: its concatenation is channels-last", _label(join.node))
    emit(module.graph, context.effects, fusions, lone_norms, joins)
    if count := counters.merge(module.graph):
        log.info("%d batch counters are incremented together", count)
    module.graph.lint()
    module.recompile()


def _plan(node: Node, context: Context) -> Fusion:
    absorb_all(planned := fusion.start(node, context, ours=True))
    if reason := placement.why_not_ours(planned):
        absorb_all(planned := fusion.start(node, context, ours=False))
        planned.linear = context.linear and linear.takes(planned)
        if not placement.pays_with_torch(planned):
            raise LeftAloneError(reason)
    else:
        placement.prepare_kernels(planned)
    theirs = "oneDNN's linear operator" if planned.linear else "torch's kernel"
    parts = [f"{theirs}, since {reason}" if reason else "our kernel"]
    parts += ["torch's gradients"] * (planned.ours and planned.training and not planned.our_gradients)
    parts += [f"fused: {', '.join(planned.fused)}"] if planned.fused else []
    parts += [f"not fused: {', '.join(dict.fromkeys(planned.refused))}"] if planned.refused else []
    log.info("%s: %s", _label(node), "; ".join(parts))
    return planned


def _label(node: Node) -> str:
    """The module's path in the model, or else the node's name."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return re.sub(r"^L\['\w+'\]\.", "", str(paths[-1])) if paths else node.name
