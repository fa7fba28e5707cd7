"""Pick a config from the problem alone: no search, and the same on every run."""

from .config import Config, Gpu
from .geometry import Geometry
from .tiles import depthwise_tile, gemm_tile, hopper_takes, hopper_tile, mergeable_groups


def choose(g: Geometry, gpu: Gpu) -> Config:
    layer = g.layer
    if layer.channels == 1 and layer.groups > 1:
        return depthwise_tile(g, 32, 64) if layer.x_last else depthwise_tile(g, 256, 2)
    if layer.groups > 1 and layer.channels < 16:
        return gemm_tile(g, gpu, 64, 64, merge=mergeable_groups(layer))
    if layer.pointwise and not layer.x_last:
        return gemm_tile(g, gpu, 64, 64, pack=False)
    if hopper_takes(g, gpu):
        return hopper_tile(g, gpu, 64, 64, 4, 2)
    return gemm_tile(g, gpu, 64, 64, pack=layer.channels > 3)
