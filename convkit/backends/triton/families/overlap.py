"""A transposed layer with few filters: every tap's product in one pointwise GEMM, and then their sums."""

from dataclasses import dataclass, replace

from ..config import Gpu
from ..planning.builder import Builder, intermediate, scratch_limit
from ..planning.geometry import Geometry, fills_gpu, products
from .depthwise import Depthwise
from .family import Config, Verdict
from .gemm import Gemm


@dataclass(frozen=True)
class Overlap(Config):
    """The overlap-add family. Its fields are those of the `Gemm` that makes the products."""

    name = "overlap"

    pixels: int
    filters: int
    depth: int
    warps: int
    stages: int
    pack: bool

    @classmethod
    def tile(cls, g: Geometry, gpu: Gpu, pixels: int, filters: int) -> "Overlap":
        pointwise = products(g)[0]
        c = Gemm.tile(pointwise, gpu, pixels, filters, pack=pointwise.layer.x_last)
        return cls(c.pixels, c.filters, c.depth, c.warps, c.stages, c.pack)

    @classmethod
    def claim(cls, g: Geometry, gpu: Gpu) -> Config | None:
        layer = g.layer
        few_filters = layer.filters <= (8 if layer.groups == 1 else 4)
        if not (layer.transposed and few_filters and layer.channels >= 16 and _has_room_for_products(g)):
            return None
        pointwise = products(g)[0]
        is_large = pointwise.layer.filters >= 128 and fills_gpu(pointwise, gpu, 128, 128)
        return cls.tile(g, gpu, 128, 128) if is_large else cls.tile(g, gpu, 64, 64)

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        layer = g.layer
        if layer.transposed and not layer.is_depthwise and (layer.filters <= 16 or layer.phases >= 16):
            return [cls.tile(g, gpu, *size) for size in [(64, 64), (128, 32), (128, 128)]]
        return []

    def add_launches(self, b: Builder) -> None:
        g, gemm = b.g, Gemm(self.pixels, self.filters, self.depth, self.warps, self.stages, pack=self.pack)
        b.g, adding = products(g)
        b.pack(gemm.operands)
        each_tap = b.scratch(4 * b.g.pixels * b.g.all_filters, "float32")
        b.add(gemm.launch(b, {"bias": None} | intermediate(each_tap)))
        b.g = g
        collect = Depthwise(pixels=256, filters=1, unrolled_taps=min(adding.phase_taps, 16))
        b.add(collect.launch(replace(g, layer=adding), b.tensors | {"x": each_tap, "w": None}))

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        return Verdict.WINS if g.on_tensor_cores else Verdict.LOSES


def _has_room_for_products(g: Geometry) -> bool:
    pointwise = products(g)[0]
    return pointwise.all_filters * (4 * pointwise.pixels + g.layer.channels * g.item_bytes) < 0.9 * scratch_limit(g)
