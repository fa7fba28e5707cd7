"""From a geometry and a config to the launches of one call. Pure: nothing here touches a GPU."""

from ...call import UnsupportedError
from ..config import Gpu
from ..families.family import Config
from .builder import Builder
from .geometry import Geometry
from .launch import Plan
from .passes import add_prologue, add_statistics


def build(g: Geometry, config: Config, gpu: Gpu) -> Plan:
    """The launches that run a config. Raises UnsupportedError if they would need too much scratch."""
    if any(g.layer.pitches) and not (config.takes_slices and _has_whole_vectors(g)):
        raise UnsupportedError("its kernel takes no slices of wider tensors")
    b = Builder(g, gpu)
    if g.prologue.steps and not config.runs_prologue:
        add_prologue(b)
    config.add_launches(b)
    if g.epilogue.statistics:
        add_statistics(b)
    return b.plan()


def _has_whole_vectors(g: Geometry) -> bool:
    """Whether the rows of every slice are whole vectors, in a channels-last call."""
    layer = g.layer
    widths = (layer.channels, layer.filters, layer.filters)
    whole = all(not pitch or pitch % 8 == width % 8 == 0 for pitch, width in zip(layer.pitches, widths, strict=True))
    return whole and layer.x_last and layer.y_last
