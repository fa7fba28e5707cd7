"""In inference, absorbs the norms, scales and activations before a convolution as its prologue."""

from dataclasses import replace

from torch.fx import Node

from ...steps.calls import CONCATENATIONS, spelling
from ...steps.normalization import MeasureAndNormalize, Moments
from .. import links, placement
from ..convolutions import is_convolution
from ..fusion import ConvolutionFusion
from ..graph import is_input, storage, value
from ..links import Link
from ..runs import Arithmetic, ByChannel, chain_of
from ..spec import Runner

_MAX_STEPS = 4


def absorb(fusion: ConvolutionFusion) -> None:
    if fusion.runner is Runner.TORCH or fusion.training or fusion.history:
        return
    found = _walk_back(fusion)
    while found and not _can_start_with(found, fusion):
        found = _without_first_term(found)
    if not any(link.term for link in found):
        return
    found = [_at_once_if_small(link) for link in found]
    terms, source = [link.term for link in found if link.term], found[0].input
    names = [link.what for link in found if link.term]
    what, saved = f"{' and '.join(dict.fromkeys(names))} before it", placement.time_saved(fusion, chain_of(terms))
    is_ours = source in fusion.context.results or spelling(source) in CONCATENATIONS
    is_ours |= isinstance(terms[0], MeasureAndNormalize)  # Inductor would take two launches
    if not (is_ours or isinstance(terms[0], Moments) or _is_stored(source, found[0])):
        fusion.refuse(what, "Inductor runs it with what comes before")
    elif saved < 0 or (saved == 0 and not is_ours):  # at 0 it is a pass of ours, which the host starts more cheaply
        fusion.refuse(what, "a pass is expected to be faster")
    elif fusion.absorb_before(what, [node for link in found for node in link.nodes], source, _operands(found)):
        fusion.before = found


def _walk_back(fusion: ConvolutionFusion) -> list[Link]:
    """Returns the links that lead to the input and to nothing else. A norm that computes statistics must be first."""
    found: list[Link] = []
    taken, context = set(fusion.nodes), fusion.context
    while (link := links.read(found[0].input if found else fusion.x)) and link.option not in context.off:
        taken.update(link.nodes)
        if any(node in context.claimed or not taken.issuperset(node.users) for node in link.nodes):
            break
        if found and isinstance(norm := found[0].term, Moments):
            if _is_shift(link):
                operands, nodes = link.operands + found[0].operands, link.nodes + found[0].nodes
                shifted = replace(norm, shifted=True)
                found[0] = Link(f"shift and {found[0].what}", link.option, link.input, nodes, shifted, operands)
            break
        if len(chain_of([each.term for each in (link, *found) if each.term]).steps) > _MAX_STEPS:
            break
        found.insert(0, link)
    return found


def _at_once_if_small(link: Link) -> Link:
    if isinstance(link.term, Moments) and placement.is_small_norm(link.input, link.term):
        return link._replace(term=MeasureAndNormalize(link.term))
    return link


def _is_shift(link: Link) -> bool:
    """Whether the link adds a vector of its input's type, such as a diffusion model's time embedding."""
    adds = isinstance(link.term, ByChannel) and link.term.arithmetic is Arithmetic.ADD
    return adds and all(operand and value(operand).dtype == value(link.input).dtype for operand in link.operands)


def _can_start_with(found: list[Link], fusion: ConvolutionFusion) -> bool:
    """Whether the run's input has the convolution's type, and nobody would miss the links' in-place writes to it."""
    source = found[0].input
    if value(source).dtype != value(fusion.node).dtype:
        return False
    if not any(link.term and storage(node) == storage(source) for link in found for node in link.nodes):
        return True
    return fusion.context.effects.is_own(source) and set(source.users) <= set(found[0].nodes)


def _without_first_term(found: list[Link]) -> list[Link]:
    return found[next((index for index, link in enumerate(found) if link.term), len(found)) + 1 :]


def _is_stored(source: Node, first: Link) -> bool:
    """Whether `source` is likely to be written to memory anyway."""
    return is_input(source) or is_convolution(source) or not set(source.users) <= set(first.nodes)


def _operands(found: list[Link]) -> list[tuple[Node, Node]]:
    return [(operand, link.nodes[0]) for link in found for operand in link.operands if operand]
