"""1×1 layers on sm_90 whose prologue or statistics would otherwise be a pass over memory."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ....steps import PLAIN
from ..config import Gpu
from ..heuristics.estimate import Costs, MemoryCosts, overlapped
from ..planning.builder import Builder
from ..planning.geometry import Geometry, ceil_div
from ..planning.launch import Buffer, Launch, Pointer, TensorMap
from .family import Config

_SIDE, _DEPTH = 128, 64


@dataclass(frozen=True)
class PointwiseCosts(Costs):
    """The constants of the estimate. Rates are for one multiprocessor."""

    start: float = 2
    multiply_rate: float = 3e6
    instruction_rate: float = 1e5  # on one value each
    moving_a_value: float = 4  # instructions, to load it from shared memory, convert it both ways and store it
    split_row_time: float = 1e-3  # more for each pixel, if its row of the input may start within 64 bytes
    memory_cost: float = 1  # a factor on the time that a plain pass would take


class Matrices(NamedTuple):
    pixels: int
    channels: int
    filters: int
    filter_tiles: int
    pitch: int  # of the result


@dataclass(frozen=True)
class Pointwise(Config):
    name = "pointwise"
    takes_slices = True

    pixels: int = _SIDE
    filters: int = _SIDE
    depth: int = _DEPTH
    runs_prologue: bool = False

    @staticmethod
    def takes(g: Geometry, gpu: Gpu) -> bool:
        layer = g.layer
        whole_vectors = layer.channels % 8 == 0 and layer.filters % 8 == 0
        dense_rows = layer.x_last and layer.y_last and layer.groups == 1 and whole_vectors
        fits = ceil_div(layer.filters, _SIDE) <= gpu.multiprocessors and g.batch == 1
        return gpu.is_hopper and layer.pointwise and not layer.transposed and g.item_bytes == 2 and dense_rows and fits

    @classmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> list[Config]:
        if not (g.prologue.steps or g.epilogue.statistics) or not cls.takes(g, gpu):
            return []
        # With more filters, each of their tiles would run the prologue again, which costs more than a pass.
        may_run_prologue = g.prologue.steps and g.layer.filters <= _SIDE and not g.prologue.by_sample
        return [cls(), cls(runs_prologue=True)] if may_run_prologue else [cls()]

    def takes_statistics(self, g: Geometry) -> bool:
        return True

    def add_launches(self, b: Builder) -> None:
        from ..kernels.pointwise import pointwise  # Gluon is loaded only where it runs

        g, layer = b.g, b.g.layer
        filter_tiles, lanes = self._grid(g, b.gpu)

        def tall(pointer: Pointer, rows: int, box: int = _SIDE, pitch: int = layer.channels) -> TensorMap:
            return TensorMap(pointer, (rows, layer.channels), (box, _DEPTH), (1, 1), False, (pitch, 1))

        def wide(pointer: Pointer, rows: int, pitch: int = layer.filters) -> TensorMap:
            return TensorMap(pointer, (rows, layer.filters), (_DEPTH, _DEPTH), (1, 1), False, (pitch, 1), panels=2)

        before = b.prologue_operands if self.runs_prologue else b.prologue_operands.after(g.prologue.steps)
        args: dict[str, Any] = {
            "inputs": (tall(b.x, g.pixels, pitch=layer.x_pitch), *(tall(each, g.pixels) for each in before.tensors)),
            "w_map": wide(b.w, layer.channels) if layer.w_swapped else tall(b.w, layer.filters),
            "tensors": tuple(wide(each, g.pixels, layer.operand_pitch) for each in b.epilogue_operands.tensors) or None,
            "bias": b.bias,
            "y": b.y,
            "rebuilt": Pointer(Buffer.REBUILT, g.dtype) if g.epilogue.rebuilds else None,
            "kept": tall(b.kept, g.pixels, _SIDE // 2) if self.runs_prologue and g.keeps else None,
            "moments": b.reserve_moments(2 * lanes) if g.epilogue.statistics else None,
            "before": before.vectors or None,
            "after": b.epilogue_operands.vectors or None,
            "shape": Matrices(g.pixels, layer.channels, layer.filters, filter_tiles, layer.y_pitch),
            "P": g.prologue if self.runs_prologue else PLAIN,
            "E": g.epilogue,
            "SWAPPED": layer.w_swapped,
        }
        b.add(Launch(pointwise, (lanes * filter_tiles, 1), args, warps=4))

    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        """Estimates the call's time. The same warps multiply and run the steps, while TMA loads."""
        costs, depth, prologue = PointwiseCosts.of(gpu), ceil_div(g.layer.channels, _DEPTH) * _DEPTH, g.prologue
        instructions = self.filters * (costs.moving_a_value + g.epilogue.cost)
        size = g.input_bytes + g.weight_bytes + g.result_bytes * (1 + g.epilogue.tensors + g.epilogue.rebuilds)
        if self.runs_prologue:
            instructions = instructions + depth * (costs.moving_a_value + prologue.cost)
            size += g.input_bytes * (g.keeps + prologue.tensors)
        pixel = depth * self.filters / costs.multiply_rate + instructions / costs.instruction_rate
        tile = _SIDE * (pixel + (g.layer.channels % 32 != 0) * costs.split_row_time)
        waves = ceil_div(ceil_div(g.pixels, _SIDE), self._grid(g, gpu)[1])
        return costs.start + overlapped(waves * tile, size / MemoryCosts.of(gpu).pass_rate * costs.memory_cost)

    def _grid(self, g: Geometry, gpu: Gpu) -> tuple[int, int]:
        """The tiles along the filters, and the blocks that each of those has."""
        filter_tiles = ceil_div(g.layer.filters, self.filters)
        return filter_tiles, min(ceil_div(g.pixels, _SIDE), gpu.multiprocessors // filter_tiles)
