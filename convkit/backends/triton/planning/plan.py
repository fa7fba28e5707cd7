"""From a geometry and a config to the launches of one call. Pure: nothing here touches a GPU."""

from ..config import Gpu
from ..families.family import Config
from .builder import Builder
from .geometry import Geometry
from .launch import Plan
from .passes import add_prologue, add_statistics


def build(g: Geometry, config: Config, gpu: Gpu, frozen: bool = False) -> Plan:
    """The launches that run a config.

    A `frozen` weight is packed by a plan of its own. Raises UnsupportedError if it would need too much scratch.
    """
    b = Builder(g, gpu, frozen)
    if g.prologue.steps and not config.runs_prologue:
        add_prologue(b)
    config.add_launches(b)
    if g.epilogue.statistics:
        add_statistics(b)
    return b.plan()
