"""What the tracker asks about a project beyond its asv.conf.json. The answers here suit any project."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .errors import TrackError
from .series import Metric, Series, asv_name, plain_series


class Gpu(NamedTuple):
    name: str
    id: str  # as CUDA_VISIBLE_DEVICES takes it


@dataclass(frozen=True)
class PythonOptions:
    """The options that only `check --python` takes."""

    model: str | None = None
    backward: bool = False
    threads: int | None = None
    scripts: str | None = None


class Extension:
    command = "convtrack"  # as reports spell it
    package = ""  # that a hostenv copies; by default it has the project's name
    preload = ""  # a module that measuring processes import once, before they are forked
    software = ""  # a module whose `software()` gives the versions to record with each result
    library: tuple[str, ...] = ()  # git pathspecs of what is measured; by default all but the benchmarks and results
    tools: tuple[str, ...] = ()  # folders of the installed package that no benchmark runs
    gpu_paths: tuple[str, ...] = ()  # of code that only a GPU runs
    settings: tuple[str, ...] = ()  # environment variables that decide what is measured
    harness: tuple[str, ...] = ()  # folders of the checkout that the benchmarks read, apart from their own
    uses_machine_file = True  # whether a machine that `asv machine` has described keeps that name
    views: Mapping[str, tuple[str, Path]] = {}  # further pages of the site: name → label and script

    def series_named(self, name: str) -> Series:
        """The series that a stored file names."""
        return plain_series(name)

    def series_of(self, benchmark: str, params: Sequence[str]) -> tuple[Series, Metric]:
        """The series that one of asv's benchmarks belongs to with these parameters, and which of its numbers it is."""
        series = plain_series(asv_name(benchmark, params))
        return series, next(iter(series.metrics))

    def may_load(self, series: Series, path: str) -> bool:
        """Whether a file of the library can matter to a series, for results that have no footprint."""
        return True

    def request(self, patterns: Iterable[str], root: Path) -> None:
        """Lets the benchmarks that run only on request run, if `--bench` names them."""

    def choose_workloads(self, source: str | None) -> Callable[[Series], bool]:
        """Has the benchmarks run the shapes of a file instead of their own. Returns which series those are."""
        if source:
            raise TrackError("--workloads is for convkit's benchmarks")
        return lambda series: True

    def compare_pythons(
        self,
        pythons: Sequence[str],
        pattern: str | None,
        limits: tuple[float, float],
        options: PythonOptions,
        form: Any,
    ) -> bool:
        """Prints a report on one dependency in two interpreters, and returns whether it is bad news.

        `limits` are the threshold and the seconds.
        """
        raise TrackError("--python is for convkit's benchmarks")

    def threads(self) -> int:
        """The cores that one measurement needs."""
        return 1

    def gpus(self) -> list[Gpu] | None:
        """The GPUs that benchmarks can use, or None if that is for them to find out."""
        return None

    def requirements(self, own: Mapping[str, str]) -> dict[str, str]:
        """The host's versions that go into the name of a hostenv with `own` packages, so that none is overwritten."""
        return {}

    def environ(self, environ: dict[str, str]) -> dict[str, str]:
        """The environment variables of a measuring process."""
        return environ

    def describe_charts(self, root: Path) -> dict[str, dict[str, Any]]:
        """By chart, the `title` and the `words` that are shown with it, and whatever else `views` need."""
        return {}

    def view_data(self, machine: Mapping[str, Any], tracks: Mapping[Any, Any]) -> dict[str, Any]:
        """What `views` need of one machine's history, or nothing if they have nothing to show."""
        return {}

    def after_nightly(self, project: Any, say: Callable[[str], None], pattern: str | None, python: str | None) -> None:
        """Further work for the end of a night."""


@cache
def for_convolutions() -> Extension:
    return importlib.import_module(".conv.extension", __package__).ConvExtension()


_PLAIN = Extension()


def for_config(conf: Any) -> Extension:
    """convkit and its forks have an extension of their own. Like asv, this runs in the config's folder."""
    return for_convolutions() if conf.project == "convkit" or Path("convkit/py.typed").exists() else _PLAIN
