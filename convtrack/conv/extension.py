"""What the tracker needs to know about convkit. It imports torch only to ask for a GPU."""

import importlib.util
import os
import re
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..extension import Extension, Gpu, PythonOptions
from ..series import Metric, Series
from . import catalog, naming, scoreboard, workloads

_TOOLS = ("convkit/track/", "convkit/cli/")  # old commits keep the tracker there
# The GPU backends import these only when they are first called.
_LOADED_FOR_A_GPU = re.compile(r"convkit/backends/(triton/(?!__init__)|cutlass/(?!__init__|toolchain))")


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
    command = package = "convkit"
    preload = "convtrack.conv.benchmark"
    software = "convtrack.conv.versions"
    tools = _TOOLS
    library = ("convkit", *(f":(exclude){folder}" for folder in _TOOLS))
    gpu_paths = ("convkit/backends/triton/", "convkit/backends/cudnn", "convkit/backends/cutlass/")
    settings = ("CONVKIT_INCLUDE", "CONVKIT_TIMEOUT", "CONVKIT_THREADS")
    harness = ("convtrack", "convkit/py.typed", workloads.OLD_FOLDER)
    uses_machine_file = False
    views: Mapping[str, tuple[str, Path]] = {"scoreboard": ("Scoreboard", Path(__file__).with_name("scoreboard.js"))}

    def series_named(self, name: str) -> Series:
        return naming.series_named(name) or super().series_named(name)

    def series_of(self, benchmark: str, params: Sequence[str]) -> tuple[Series, Metric]:
        return naming.series_of(benchmark, params) or super().series_of(benchmark, params)

    def may_load(self, series: Series, path: str) -> bool:
        return series.on_gpu or not series.group or not _LOADED_FOR_A_GPU.match(path)

    def request(self, patterns: Iterable[str], root: Path) -> None:
        catalog.request_by_name(patterns, root)

    def choose_workloads(self, source: str | None) -> Callable[[Series], bool]:
        if not source:
            return super().choose_workloads(source)
        workloads.load(source)
        os.environ["CONVKIT_WORKLOADS"] = source if source in workloads.suites() else os.path.abspath(source)
        return lambda series: bool(series.group)

    def compare_pythons(
        self,
        pythons: Sequence[str],
        pattern: str | None,
        limits: tuple[float, float],
        options: PythonOptions,
        form: Any,
    ) -> bool:
        from ..cli.output import progress
        from . import model_upgrade, upgrades
        from .cli import upgrade_report

        with progress("Decided") as update:
            found = (model_upgrade if options.model else upgrades).compare(pythons, pattern, *limits, update, options)
        return (upgrade_report.of_model if options.model else upgrade_report.of_layers)(found, form)

    def threads(self) -> int:
        return catalog.threads()

    def gpus(self) -> list[Gpu]:
        return _gpus()

    def requirements(self, own: Mapping[str, str]) -> dict[str, str]:
        found = {"torch": str(torch_build().get("__version__", "")), "threads": str(self.threads())}
        triton = [] if "torch" in own else list(metadata.distributions(name="triton"))  # another torch brings its own
        return found | ({"triton": triton[0].version} if triton else {})

    def environ(self, environ: dict[str, str]) -> dict[str, str]:
        """The variables of a measuring process.

        torch's threads hold for users' benchmarks too, and the interpreter is never timed.
        """
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads()))
        return {name: value for name, value in environ.items() if name != "TRITON_INTERPRET"} | threads

    def describe_charts(self, root: Path) -> dict[str, dict[str, Any]]:
        return scoreboard.shapes(root)

    def view_data(self, machine: Mapping[str, Any], tracks: Mapping[Any, Any]) -> dict[str, Any]:
        return scoreboard.latest(machine.get("gpu") or "", tracks)

    def after_nightly(self, project: Any, say: Callable[[str], None], pattern: str | None, python: str | None) -> None:
        from . import upgrades

        upgrades.compare_with_the_last_torch(project, say, pattern, python)
