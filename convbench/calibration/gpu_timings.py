"""A GPU's timings on disk: a line of JSON for each call, compressed. Times are in microseconds."""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from convkit import files
from convkit.backends.triton.config import Gpu
from convkit.backends.triton.families import FAMILIES
from convkit.backends.triton.families.family import Config
from convkit.backends.triton.planning.geometry import Geometry
from convkit.problem import Problem
from convtrack.errors import TrackError

from .gpu_cases import Case


@dataclass(frozen=True)
class Timing:
    gpu: Gpu
    case: Case
    ours: dict[Config, float]
    torch_bare: float  # of the bare convolution, with `cudnn.benchmark`
    torch_with_bias: float | None  # if the case has one
    wrong: tuple[str, ...] = ()  # the configs whose result was not torch's

    @cached_property
    def geometry(self) -> Geometry:
        return self.case.task(torch.device("cuda")).geometry

    @cached_property
    def torchs(self) -> list[tuple[Geometry, float]]:
        """torch's times, each with the call that it ran."""
        plain = replace(self.case, fusion="").task(torch.device("cuda")).geometry
        times = {False: self.torch_bare, True: self.torch_with_bias}
        return [(replace(plain, bias=bias), time) for bias, time in times.items() if time]


def write(path: Path, timings: Sequence[Timing]) -> None:
    lines = "".join(json.dumps(_line(timing), separators=(",", ":")) + "\n" for timing in timings)
    files.write_bytes(path, gzip.compress(lines.encode(), mtime=0))


def read(path: Path) -> list[Timing]:
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            return [_timing(json.loads(line)) for line in file]
    except (EOFError, OSError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise TrackError(f"{path} cannot be read as a GPU's timings: {error!r}. Move it away to start anew") from None


def _line(timing: Timing) -> dict[str, Any]:
    case, gpu = timing.case, timing.gpu
    return {
        "gpu": [gpu.capability, gpu.multiprocessors, gpu.shared_bytes],
        "case": [case.family, astuple(case.problem), case.direction, case.fusion],
        "torch": [timing.torch_bare, timing.torch_with_bias],
        "ours": [[config.name, *astuple(config), time] for config, time in timing.ours.items()],
    } | ({"wrong": timing.wrong} if timing.wrong else {})


def _timing(line: dict[str, Any]) -> Timing:
    family, fields, direction, fusion = line["case"]
    values: list[Any] = [tuple(field) if isinstance(field, list) else field for field in fields]
    kernels = {each.name: each for each in FAMILIES}
    ours = {kernels[name](*tile): time for name, *tile, time in line["ours"]}
    bare, with_bias = line["torch"]
    return Timing(
        Gpu(*line["gpu"]),
        Case(family, Problem(*values), direction, fusion),
        ours,
        bare,
        with_bias,
        tuple(line.get("wrong", ())),
    )
