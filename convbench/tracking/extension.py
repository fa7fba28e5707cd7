"""What the tracker needs to know about convkit. It imports torch only to ask for a GPU."""

import importlib.util
import runpy
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from convtrack.extension import Extension, Gpu, Page
from convtrack.series import Metric, Series

from ..workloads import catalog
from . import naming, scoreboard


@cache
def torch_build() -> dict[str, Any]:
    """`torch.version`, without the seconds that importing torch takes."""
    spec = importlib.util.find_spec("torch")
    return runpy.run_path(str(Path(spec.origin).with_name("version.py"))) if spec and spec.origin else {}


@cache
def _gpus() -> list[Gpu]:
    if not (torch_build().get("cuda") or torch_build().get("hip")):
        return []
    import torch

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() * torch.cuda.is_available()))
    return [Gpu(card.name, f"GPU-{card.uuid}") for card in cards]


class ConvExtension(Extension):
    package = "convkit"
    tools = ("convkit/track/", "convkit/cli/")  # old commits keep the tracker there
    gpu_paths = ("convkit/backends/triton/", "convkit/backends/cudnn", "convkit/backends/cutlass/")
    preload = "convbench.timing.benchmark"
    page = Page(Path(__file__).with_name("scoreboard.js"), scoreboard.latest)

    def series_named(self, name: str) -> Series:
        return naming.series_named(name) or super().series_named(name)

    def series_of(self, benchmark: str, params: Sequence[str]) -> tuple[Series, Metric]:
        return naming.series_of(benchmark, params) or super().series_of(benchmark, params)

    def describe_charts(self, root: Path) -> dict[str, dict[str, Any]]:
        return scoreboard.shapes(root)

    def threads(self) -> int:
        return catalog.threads()

    def gpus(self) -> list[Gpu]:
        return _gpus()

    def requirements(self, own: Mapping[str, str]) -> dict[str, str]:
        found = {"torch": str(torch_build().get("__version__", "")), "threads": str(self.threads())}
        triton = [] if "torch" in own else list(metadata.distributions(name="triton"))  # another torch brings its own
        return found | ({"triton": triton[0].version} if triton else {})

    def settings(self, environ: Mapping[str, str]) -> dict[str, str | None]:
        """Returns the benchmarks' variables.

        They fix torch's threads for users' benchmarks too, and turn the interpreter off.
        """
        chosen = {name: environ.get(name) for name in ("CONVKIT_INCLUDE", "CONVKIT_TIMEOUT", "CONVKIT_THREADS")}
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads()))
        return {**chosen, **threads, "TRITON_INTERPRET": None}


EXTENSION = ConvExtension()
