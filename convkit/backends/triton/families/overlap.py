"""A transposed layer with few filters: every tap's product in one pointwise GEMM, and then their sums."""

from dataclasses import dataclass, replace

from ..config import Gpu
from ..heuristics.estimate import Costs
from ..planning.builder import Builder, intermediate, scratch_limit
from ..planning.geometry import Geometry, fills_gpu, products
from .depthwise import Depthwise
from .family import Config, Verdict
from .gemm import Gemm


@dataclass(frozen=True)
class OverlapCosts(Costs):
    """What the estimate adds to that of the GEMM."""

    sum_start: float = 1
    product_time: float = 1.5e-6  # to store one in fp32, and load it again
    result_time: float = 2e-6
    tap_latency: float = 0.02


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
    def rivals(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        """The tiles that the rule weighs against the other families, whose tiles few filters would leave empty."""
        layer = g.layer
        has_few_filters = layer.filters <= 16 and (layer.groups == 1 or layer.channels > 16 or layer.filters <= 4)
        if not (layer.transposed and has_few_filters and _has_room_for_products(g)) or any(layer.pitches):
            return []
        if layer.channels < 16 and not fills_gpu(g, gpu, 64, 64):  # the host's time for a second launch would show
            return []
        # A contiguous input has a kernel for each alignment, and other GPUs' menus have no room for twice as many.
        is_wide = layer.filters * layer.taps >= 128 and (layer.x_last or gpu.is_hopper)
        sizes = [(64, 64), (128, 128)] if is_wide else [(64, 64)]
        return [cls.tile(g, gpu, *size) for size in sizes]

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        layer = g.layer
        if layer.transposed and not layer.is_depthwise and (layer.filters <= 16 or layer.phases >= 16):
            return [cls.tile(g, gpu, *size) for size in [(64, 64), (128, 32), (128, 128)]]
        return []

    @property
    def gemm(self) -> Gemm:
        return Gemm(self.pixels, self.filters, self.depth, self.warps, self.stages, pack=self.pack)

    def add_launches(self, b: Builder) -> None:
        g, gemm = b.g, self.gemm
        b.g, adding = products(g)
        b.pack(gemm.operands)
        each_tap = b.scratch(4 * b.g.pixels * b.g.all_filters, "float32")
        b.add(gemm.launch(b, {"bias": None} | intermediate(each_tap)))
        b.g = g
        collect = Depthwise(pixels=256, filters=1, unrolled_taps=min(adding.phase_taps, 16))
        b.add(collect.launch(replace(g, layer=adding), b.tensors | {"x": each_tap, "w": None}))

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        costs, pointwise = OverlapCosts.of(gpu), products(g)[0]
        moving = pointwise.pixels * pointwise.all_filters * costs.product_time
        adding = g.layer.phase_taps * costs.tap_latency + g.pixels * g.all_filters * costs.result_time
        return self.gemm.microseconds(pointwise, gpu) + moving + costs.sum_start + adding

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict:
        return Verdict.WINS if g.on_tensor_cores else Verdict.LOSES


def _has_room_for_products(g: Geometry) -> bool:
    pointwise = products(g)[0]
    return pointwise.all_filters * (4 * pointwise.pixels + g.layer.channels * g.item_bytes) < 0.9 * scratch_limit(g)
