"""The configs that tuning tries for a problem."""

from ..config import Gpu
from ..families import FAMILIES
from ..families.family import Config, most_promising
from ..planning.geometry import Geometry
from . import rule

_MAX_RANKED_TILES, _MAX_NARROW_TILES = 11, 3  # the second with 16 channels or fewer, where gemm has many


def candidates(g: Geometry, gpu: Gpu) -> list[Config]:
    """The configs to time, with the rule's choice first."""
    menu = sorted(rule.menu(g, gpu), key=lambda config: config.with_passes(g, gpu))
    choice = rule.choose(g, gpu)
    if g.needs_halo:
        return list(dict.fromkeys([choice, *menu]))
    found = [c for family in FAMILIES if family.weight_gradient == g.gradient for c in family.candidates(g, gpu)]
    count = _MAX_NARROW_TILES if g.layer.channels <= 16 else _MAX_RANKED_TILES
    ranked = most_promising(g, gpu, (c for c in found if c.ranked), count)
    preparing = [c for c in menu if c.runs_prologue]
    return list(dict.fromkeys([choice, *menu[:3], *preparing, *(c for c in found if not c.ranked), *ranked]))
