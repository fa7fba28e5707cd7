"""What calibration knows of a GPU."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from . import store


@dataclass(frozen=True, eq=False)
class GpuModel:
    capability: int  # 90 for sm_90
    costs: dict[str, dict[str, float]]  # the constants of the kernels' estimates, by the name of their `Costs`
    winners: frozenset[str] = frozenset()  # the families whose rule for beating torch was confirmed by the timings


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
    return GpuModel(int(content["capability"]), costs, frozenset(map(str, content["winners"])))
