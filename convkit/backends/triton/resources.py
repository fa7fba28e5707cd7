"""Reports what a call would launch, with the registers, spills and shared memory of each kernel. Needs no GPU.

The benchmarks use `FAMILIES`, `of_family` and `of_call` of whichever commit they measure, so these must keep their
form.
"""

import re
import subprocess
import tempfile
from dataclasses import asdict
from typing import Any

import torch
import triton

from ...problem import CHANNELS_LAST, Problem, seen_layout
from ..call import Call
from .config import H100, Gpu
from .families.family import Config
from .planning.launch import Launch
from .runtime.compiler import compile_launch
from .select import untuned_plan

# For each name, a typical layer and the index of the launch to report.
FAMILIES: dict[str, tuple[dict[str, Any], int]] = {
    "dense": ({"x": [64, 256, 32, 32], "w": [256, 256, 3, 3], "padding": 1, "layout": CHANNELS_LAST}, -1),
    "dense-contiguous": ({"x": [32, 128, 28, 28], "w": [128, 128, 3, 3], "padding": 1}, -1),
    "pack": ({"x": [32, 128, 28, 28], "w": [128, 128, 3, 3], "padding": 1}, 0),
    "split-k": ({"x": [1, 512, 7, 7], "w": [512, 512, 3, 3], "padding": 1, "layout": CHANNELS_LAST}, -1),
    "pointwise": ({"x": [32, 256, 56, 56], "w": [256, 256, 1, 1]}, -1),
    "few-channels": ({"x": [32, 3, 224, 224], "w": [64, 3, 3, 3], "stride": 2, "padding": 1}, -1),
    "patch-embedding": ({"x": [32, 3, 224, 224], "w": [768, 3, 16, 16], "stride": 16}, -1),
    "small-groups": ({"x": [32, 128, 56, 56], "w": [128, 4, 3, 3], "groups": 32, "layout": CHANNELS_LAST}, -1),
    "depthwise": ({"x": [1, 96, 56, 56], "w": [96, 1, 3, 3], "groups": 96, "stride": 5, "layout": CHANNELS_LAST}, -1),
    "wide-depthwise": ({"x": [32, 96, 56, 56], "w": [96, 1, 7, 7], "groups": 96, "layout": CHANNELS_LAST}, -1),
    "long-depthwise": ({"x": [8, 512, 1000], "w": [512, 1, 31], "groups": 512, "padding": 15}, -1),
    "transposed": ({"x": [32, 256, 28, 28], "w": [256, 128, 4, 4], "stride": 2, "transposed": True}, -1),
    "overlap-add": ({"x": [32, 64, 112, 112], "w": [64, 3, 3, 3], "stride": 2, "transposed": True}, -1),
    "weight-gradient": ({"x": [32, 128, 28, 28], "w": [128, 128, 3, 3], "layout": CHANNELS_LAST}, 0),
    "strided": ({"x": [64, 128, 56, 56], "w": [128, 128, 3, 3], "stride": 2, "layout": CHANNELS_LAST}, -1),
    "few-filters": ({"x": [1, 128, 512, 512], "w": [3, 128, 3, 3], "padding": 1, "layout": CHANNELS_LAST}, -1),
    "grouped-gradient": ({"x": [32, 128, 56, 56], "w": [128, 4, 3, 3], "groups": 32, "layout": CHANNELS_LAST}, 0),
    "rolling-depthwise": ({"x": [32, 144, 56, 56], "w": [144, 1, 3, 3], "groups": 144, "padding": 1}, -1),
    "strip-depthwise": ({"x": [32, 96, 56, 56], "w": [96, 1, 13, 13], "groups": 96, "layout": CHANNELS_LAST}, -1),
    "depthwise-gradient": ({"x": [32, 96, 56, 56], "w": [96, 1, 7, 7], "groups": 96, "layout": CHANNELS_LAST}, 0),
    "rolling-gradient": ({"x": [32, 96, 56, 56], "w": [96, 1, 3, 3], "groups": 96, "layout": CHANNELS_LAST}, 0),
    "few-channel-gradient": ({"x": [32, 3, 224, 224], "w": [64, 3, 3, 3], "stride": 2, "layout": CHANNELS_LAST}, 0),
}


def of_family(family: str, gpu: Gpu = H100) -> dict[str, Any]:
    return _of_launch(typical_launch(family, gpu), gpu)


def typical_launch(family: str, gpu: Gpu) -> Launch:
    layer, index = FAMILIES[family]
    call = _call(_problem(layer | {"dtype": "float16", "bias": True}))
    call = call.for_weight_gradient(bias=True) if family.endswith("gradient") else call
    return untuned_plan(call, gpu).launches[index]


def of_call(problem: dict[str, Any], gpu: Gpu = H100, backward: bool = False) -> list[dict[str, Any]]:
    """The untuned launches of a problem, given in its JSON form, or those of its backward pass."""
    call = _call(_problem(problem))
    calls = [call.for_input_gradient(), call.for_weight_gradient(call.problem.bias)] if backward else [call]
    return [_of_launch(launch, gpu) for call in calls for launch in untuned_plan(call, gpu).launches]


def _problem(fields: dict[str, Any]) -> Problem:
    """Builds a problem from its JSON form, in which one number may stand for every axis."""
    given: dict[str, Any] = {"stride": 1, "padding": 0, "dilation": 1} | fields
    for name in given.keys() & {"x", "w", "stride", "padding", "dilation", "output_padding"}:
        given[name] = (given[name],) * (len(fields["x"]) - 2) if isinstance(given[name], int) else tuple(given[name])
    return Problem(**given)


def _call(p: Problem) -> Call:
    return Call(p, torch.device("cuda"), seen_layout(p.x, p.layout), seen_layout(p.w, p.layout), p.dtype == "float32")


def _of_launch(launch: Launch, gpu: Gpu) -> dict[str, Any]:
    binary = compile_launch(launch, gpu)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    counts = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    return {
        "kernel": binary.name,
        "tile": _in_words(launch.args.get("T")),
        "registers": int(counts["REG"]),
        "spill_bytes": int(counts["STACK"]),
        "shared_bytes": binary.shared_bytes if launch.reserved_bytes is None else launch.min_shared_bytes,
    }


def _in_words(tile: Any) -> str:
    """Describes a tile in words: the fields of a config that are set, or only the sizes of a plan's own tile."""
    values = {} if tile is None else asdict(tile)
    shown = (
        [key for key in values if key != "splits" and (key, values[key]) != ("merge", 1)]
        if isinstance(tile, Config)
        else _TILE_FIELDS
    )
    return " ".join(f"{key}={values[key]}" for key in shown if values.get(key))


_TILE_FIELDS = ("pixels", "filters", "tail", "depth", "chunk", "atoms", "groups", "length", "warps", "stages", "swap")
