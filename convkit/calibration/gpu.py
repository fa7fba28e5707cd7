"""What calibration knows of a GPU."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from . import store
from .trees import Forest


class Features(NamedTuple):
    """What the trees that correct an estimate know of a call and a config."""

    # The layer. Channels and filters are those of one group.
    item_bytes: int
    x_last: bool
    w_last: bool
    y_last: bool
    w_swapped: bool
    bias: bool
    rank: int
    groups: int
    channels: int
    filters: int
    taps: int
    reduction: int
    stride: int
    phases: int
    dilation: int
    # The result's pixels: in the batch, in a sample and in a line.
    pixels: int
    plane: int
    width: int
    input_bytes: int
    weight_bytes: int
    result_bytes: int
    # The largest power of two that divides the bytes of a group's channels, of a pixel and of a line.
    group_alignment: int
    input_alignment: int
    result_alignment: int
    line_alignment: int
    kernel_alignment: int  # the same of the taps in a line of the filter
    pixel_distance: int  # in bytes, between the inputs of neighbouring pixels
    # The fused steps.
    epilogue_cost: float
    epilogue_tensors: int
    statistics: bool
    prologue: bool
    # What the formula gave.
    estimate: float
    estimate_over_memory: float
    estimate_per_product: float
    # The tile, and how well it fits the call. torch has none.
    tile_pixels: int = 0
    tile_filters: int = 0
    tile_depth: int = 0
    tile_results: int = 0
    filter_tiles: int = 0
    filters_used: float = 0
    depth_used: float = 0
    steps: float = 0  # in one block's loop
    waves: float = 0
    waves_used: float = 0
    thread_inputs: float = 0  # values that a thread loads in a step
    resident_by_memory: int = 0  # blocks that fit in a multiprocessor's shared memory
    rounds: float = 0  # waves of that many
    pieces: float = 0  # into which a sweep is cut
    # The config's own fields, where its family has them.
    warps: int = 0
    stages: int = 0
    splits: int = 0
    merge: int = 0
    pack: bool = False
    swap: bool = False
    cluster: int = 0
    runs_prologue: bool = False
    length: int = 0
    height: int = 0
    lines: int = 0
    vector: int = 0


@dataclass(frozen=True, eq=False)
class GpuModel:
    capability: int  # 90 for sm_90
    costs: dict[str, dict[str, float]]  # the constants of the kernels' estimates, by the name of their `Costs`
    winners: frozenset[str] = frozenset()  # the families whose rule for beating torch was confirmed by the timings
    # For each family and for torch, the logarithm of its time over its estimate. One that was seldom timed has none.
    corrections: dict[str, Forest] = field(default_factory=dict)


def find(name: str) -> GpuModel | None:
    """The model that was fitted on a GPU of this name."""
    return store.find("gpu", name, parse)


@cache
def shipped(capability: int) -> GpuModel | None:
    """The library's own model for this generation of GPUs."""
    return next((model for model in store.shipped("gpu", parse) if model.capability == capability), None)


def parse(content: dict[str, Any]) -> GpuModel:
    costs = {group: {name: float(n) for name, n in each.items()} for group, each in content["costs"].items()}
    if not all(1e-15 < n < 1e15 for each in costs.values() for n in each.values()):
        raise ValueError("a cost is out of range")
    forests = content.get("corrections", {})
    corrections = {name: Forest.parse(each, Features._fields) for name, each in forests.items()}
    return GpuModel(int(content["capability"]), costs, frozenset(map(str, content["winners"])), corrections)
