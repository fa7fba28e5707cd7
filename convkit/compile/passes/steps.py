"""An activation becomes a step, and so does one residual addition, before or after it."""

from ...steps import activations
from ...steps.calls import spelling
from ...steps.residual import Residual
from ..fusion import Fusion
from ..graph import alike, is_tensor
from ..links import is_identity


def absorb(fusion: Fusion) -> None:
    for kind, absorb_step in (("residual", _residual), ("activation", _activation), ("residual", _residual)):
        pass_over_identities(fusion)
        if kind not in fusion.context.off:
            absorb_step(fusion)
    pass_over_identities(fusion)


def _activation(fusion: Fusion) -> None:
    for node in list(fusion.end.users):
        if activation := activations.match(node):
            fusion.absorb_after(activation.name, node, activation)


def _residual(fusion: Fusion) -> None:
    end = fusion.end
    for node in list(end.users):
        if fusion.residual or not (terms := Residual.match(node)):
            continue
        other = terms[1] if terms[0] is end else terms[0]
        if other is end or not (is_tensor(other) and alike(other, end)):
            fusion.refuse("addition", "it does not add another tensor of the result's shape and dtype")
        elif spelling(node) == "add_" and terms[0] is not end and node not in fusion.context.claimed:
            fusion.refuse("residual", "it is added to in place")
        elif fusion.absorb_after("residual", node, Residual()):
            fusion.residual = other


def pass_over_identities(fusion: Fusion) -> None:
    """Takes over what changes no value."""
    while any(is_identity(node) and fusion.absorb_after("", node, None) for node in list(fusion.end.users)):
        pass
