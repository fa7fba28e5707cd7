"""In inference, absorbs the scales, Snakes and other links after a convolution's own steps into its epilogue."""

from ...steps import Chain
from ...steps.normalization import Moments
from .. import links, placement
from ..fusion import ConvolutionFusion, Fusion
from ..links import Link
from ..runs import PixelNormTerm, chain_of
from ..spec import Runner

_MAX_STEPS, _MAX_TENSORS = 6, 2


def absorb(fusion: ConvolutionFusion) -> None:
    if fusion.runner is Runner.TORCH or fusion.training:
        return
    absorb_links(fusion)
    norm = None if "norms" in fusion.context.off else links.pixel_norm_of(fusion.end)
    if not norm or not _fits(fusion, norm):
        return
    assert isinstance(norm.term, PixelNormTerm)
    if placement.time_saved_by_epilogue(fusion, Chain((norm.term.norm,))) <= 0:
        fusion.refuse(norm.what, "a pass is expected to beat the tiles that hold all of a pixel's filters")
    elif fusion.absorb_link(norm):
        absorb_links(fusion)


def absorb_links(fusion: Fusion) -> None:
    """Absorbs one link after another, for as long as they are elementwise."""
    while True:
        end = fusion.end
        following = (links.read(node) or links.step_after(end, node) for node in end.users)
        link = next((link for link in following if link and _fits(fusion, link)), None)
        if not link or not fusion.absorb_link(link):
            return


def _fits(fusion: Fusion, link: Link) -> bool:
    """Whether the link is the only user of the result, and the chain can take it."""
    if link.obstacle or link.option in fusion.context.off or isinstance(link.term, Moments):
        return False
    if link.input is not fusion.end or not set(link.nodes).issuperset(fusion.end.users):
        return False
    added = chain_of([each.term for each in (*fusion.after, link) if each.term])
    steps, tensors = len(fusion.steps) + len(added.steps), bool(fusion.residual) + added.tensors
    return steps <= _MAX_STEPS and tensors <= _MAX_TENSORS and not added.by_sample  # a tile may lie in several samples
