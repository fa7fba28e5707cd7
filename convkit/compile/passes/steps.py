"""Absorbs an activation as a step, and one residual addition before or after it."""

from ...steps import Step
from .. import links
from ..fusion import Fusion


def absorb(fusion: Fusion) -> None:
    for kind in ("residual", "activation", "residual"):
        absorb_identities(fusion)
        if kind not in fusion.context.off and not (kind == "residual" and fusion.residual):
            _absorb_step(fusion, kind)
    absorb_identities(fusion)


def _absorb_step(fusion: Fusion, kind: str) -> None:
    end = fusion.end
    for node in list(end.users):
        link = links.step_after(end, node)
        if not link or link.option != kind:
            continue
        assert isinstance(link.term, Step)
        if link.obstacle and node not in fusion.context.claimed:
            fusion.refuse(link.what, link.obstacle)
        elif fusion.absorb_after(link.what, node, link.term) and link.operands:
            [fusion.residual] = link.operands


def absorb_identities(fusion: Fusion) -> None:
    """Absorbs the nodes after the result that change no value."""
    while any(links.is_identity(node) and fusion.absorb_after("", node, None) for node in list(fusion.end.users)):
        pass
