"""The convolutions of public models, from which calibration draws its calls.

`python -m evaluation.public_layers` writes the table, from the models of timm, diffusers, transformers and MONAI.
"""

import csv
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..workloads.problem import Problem

_TABLE = Path(__file__).with_name("layers.csv")
_SHAPES = ("x", "w", "stride", "padding", "dilation", "output_padding")


@dataclass(frozen=True)
class Layer:
    family: str  # of models, such as "resnet"
    problem: Problem  # for one sample, contiguous and in fp32


def is_held_out(family: str) -> bool:
    """Whether a family belongs to the third on which a fit is checked."""
    return zlib.crc32(family.encode()) % 3 == 0


@cache
def read() -> tuple[Layer, ...]:
    with _TABLE.open(encoding="utf-8", newline="") as file:
        return tuple(Layer(row["family"], _problem(row)) for row in csv.DictReader(file))


def write(layers: Iterable[Layer]) -> None:
    with _TABLE.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["family", *_SHAPES, "groups", "bias", "transposed"])
        for layer in layers:
            p = layer.problem
            shapes = ("x".join(map(str, getattr(p, name))) for name in _SHAPES)
            table.writerow([layer.family, *shapes, p.groups, int(p.bias), int(p.transposed)])


def _problem(row: dict[str, str]) -> Problem:
    x, w, stride, padding, dilation, extra = (tuple(int(n) for n in row[name].split("x") if n) for name in _SHAPES)
    bias, transposed = row["bias"] == "1", row["transposed"] == "1"
    return Problem(
        x, w, stride, padding, dilation, int(row["groups"]), bias=bias, transposed=transposed, output_padding=extra
    )
