"""In inference, scales, Snake and what else follows a convolution's own steps become a run in its epilogue."""

from torch.fx import Node

from ...steps.calls import spelling
from ...steps.normalization import Moments
from ...steps.residual import Residual
from .. import links
from ..fusion import ConvolutionFusion
from ..graph import alike, is_tensor
from ..links import Link
from ..runs import chain_of
from ..spec import Runner

_MAX_STEPS, _MAX_TENSORS = 6, 2


def absorb(fusion: ConvolutionFusion) -> None:
    if fusion.runner is Runner.TORCH or fusion.training:
        return
    while (link := _next_link(fusion)) and link.option not in fusion.context.off:
        added = chain_of([each.term for each in (*fusion.after, link) if each.term])
        if isinstance(link.term, Moments) or added.by_sample:  # a tile may lie in several samples
            return
        if len(fusion.steps) + len(added.steps) > _MAX_STEPS or bool(fusion.residual) + added.tensors > _MAX_TENSORS:
            return
        if not fusion.absorb_link(link):
            return


def _next_link(fusion: ConvolutionFusion) -> Link | None:
    """The link that is the only user of the result."""
    end = fusion.end
    for node in end.users:
        link = links.read(node) or _residual(node, end)
        if link and link.input is end and set(link.nodes).issuperset(end.users):
            return link
    return None


def _residual(node: Node, end: Node) -> Link | None:
    terms = Residual.match(node)
    if not terms or (spelling(node) == "add_" and terms[0] is not end):
        return None
    other = terms[1] if terms[0] is end else terms[0]
    if other is end or not (is_tensor(other) and alike(other, end)):
        return None
    return Link("residual", "residual", end, [node], Residual(), (other,))
