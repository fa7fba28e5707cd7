"""The CPU's model: how long a backend takes for one pass over a layer, relative to torch's own choice."""

import contextlib
import functools
import platform
import re
from dataclasses import dataclass
from math import exp, prod
from pathlib import Path
from typing import Any

import torch

from ..problem import CHANNELS_LAST, ITEM_BYTES, Problem
from .trees import Forest

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = PASSES = ("forward", "input gradient", "weight gradient")


@functools.cache
def processor() -> str:
    """The processor's name, with its family and model: hypervisors give one name to several generations."""
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        if found := re.findall(r"^(?:model name|cpu family|model|CPU part)\s*: (.*)", first, re.MULTILINE):
            return "-".join(reversed(found))
    return platform.processor() or platform.machine()


def hardware() -> str:
    """The kind of CPU, such as "amd-avx2". oneDNN picks kernels by the instruction set, and MKL by the maker too."""
    maker = re.search("intel|amd", processor().lower())
    kind = f"{maker[0] if maker else platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return re.sub(r"\W+", "-", kind.lower())


def features(p: Problem, threads: int) -> dict[str, float]:
    """What the trees may ask about a layer. A transposed one is described by the plain layer whose gradient it is."""
    wide, narrow = (p.y, p.x) if p.transposed else (p.x, p.y)
    taps, pixels, filters = prod(p.w[2:]), prod(narrow[2:]), p.w[0] // p.groups
    is_one_gemm = taps == max(p.stride) == 1 and not max(p.padding)  # THNN then unfolds nothing
    unfolded = 0 if is_one_gemm else p.x[0] * pixels * wide[1] * taps
    return {
        "threads": threads,
        "rank": p.rank,
        "transposed": p.transposed,
        "channels last": p.layout == CHANNELS_LAST,
        "item bytes": ITEM_BYTES[p.dtype],
        "bias": p.bias,
        "batch": p.x[0],
        "batch per thread": p.x[0] / threads,
        "groups": p.groups,
        "channels": p.w[1],
        "filters": filters,
        "taps": taps,
        "kernel width": p.w[-1],
        "stride": max(p.stride),
        "padding": max(p.padding),
        "dilation": max(p.dilation),
        "pixels": pixels,
        "width": narrow[-1],
        "pixels of the batch": p.x[0] * pixels,
        "reduction": p.w[1] * taps,
        "filters per channel": filters / p.w[1],
        "channels in whole blocks": _used_share(p.w[1]),
        "filters in whole blocks": _used_share(filters),
        "pixels in whole blocks": _used_share(pixels),
        "flops per thread": p.flops / threads,
        "flops per gemm": p.flops / (p.x[0] * p.groups),
        "flops per byte": p.flops / p.bytes,
        "input": prod(wide),
        "weight": prod(p.w),
        "result": prod(narrow),
        "weight per activation": prod(p.w) / (prod(p.x) + prod(p.y)),
        "unfolded": unfolded,
        "unfolded per flop": unfolded / p.flops,
    }


def _used_share(count: int) -> float:
    """How much of a vector of 16 is used, on average."""
    return count / (count + -count % 16)


def nominal_seconds(p: Problem, threads: int) -> float:
    """The scale of a pass's time, which the trees then correct."""
    return 2e-5 + (p.flops / 5e10 + p.bytes / 1e10) / threads


def forest_name(which: str, side: str) -> str:
    return f"{which}, {side}"


@dataclass(frozen=True, eq=False)
class Model:
    """For each pass, a forest for torch's time over `nominal_seconds`, and one for each backend's over torch's.

    All predict logarithms. A backend that was timed too seldom has none.
    """

    processors: list[str]  # on which it was timed
    threads: int  # the most on which it was timed
    dtypes: list[str]
    forests: dict[str, Forest]

    @classmethod
    def parse(cls, content: dict[str, Any]) -> "Model":
        known = features(Problem((1, 1, 1), (1, 1, 1), (1,), (0,), (1,)), 1)
        names = [forest_name(which, side) for which in PASSES for side in ("torch", "mkldnn", "thnn")]
        forests = {name: Forest.parse(content[name], known) for name in names if name in content}
        if (threads := int(content["threads"])) < 1:
            raise ValueError("it was timed on no threads")
        return cls(list(content["processors"]), threads, list(content["dtypes"]), forests)

    @functools.lru_cache(maxsize=8)  # noqa: B019 (a new call is asked about twice, and models last anyway)
    def expect(self, p: Problem, threads: int, which: str, backend: str) -> tuple[float, float] | None:
        """The seconds that torch takes for the pass, and the backend's time as a share of those, if they are known."""
        torchs, ours = (self.forests.get(forest_name(which, side)) for side in ("torch", backend))
        if not torchs or not ours or p.dtype not in self.dtypes:
            return None
        threads = min(threads, self.threads)
        asked = features(p, threads)
        logarithms = [min(forest.predict(asked), 20) for forest in (torchs, ours)]
        return nominal_seconds(p, threads) * exp(logarithms[0]), exp(logarithms[1])
