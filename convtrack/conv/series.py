"""What is measured: one list of series for asv, `check` and `bisect`. Imports no torch."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from . import workloads
from .errors import SettingError
from .problem import Problem

TUNED = "triton-tuned"
TORCH = "torch"  # not convkit at all, for comparing two versions of torch
FROZEN = "frozen"  # a model converted with frozen=True and channels_last=True
BACKENDS = {
    "cpu": ["mkldnn", "thnn"],
    "gpu": ["triton", "cudnn", TUNED, "cutlass"],
    "operators": ["auto", "triton", "cudnn"],
    "backward": ["auto", "triton", "cudnn"],
    "models": ["auto", FROZEN],
    "overhead": ["auto", "mkldnn", "thnn", "triton", "cudnn"],
}
_ON_GPU = ("triton", "cudnn", TUNED, "cutlass")
_TINY = {
    "tiny-cpu": ("cpu", {"x": [1, 8, 4, 4], "w": [8, 8, 3, 3], "bias": True}),
    "tiny-gpu": ("cuda", {"x": [1, 16, 4, 4], "w": [16, 16, 3, 3], "bias": True, "dtype": "float16"}),
}
# case: model, device, batch, dtype
_MODELS = {
    "resnet50-b1-cpu": ("resnet50", "cpu", 1, "float32"),
    "resnet50-b1-gpu": ("resnet50", "cuda", 1, "float16"),
    "resnet50-b32-gpu": ("resnet50", "cuda", 32, "float16"),
}
# Raise this when the way of timing changes: points with different versions are never compared.
TIMING_VERSION = "0bcc94"


@dataclass(frozen=True)
class Series:
    """One case on one backend. A `model`'s problem is its first layer."""

    group: str
    case: str
    backend: str
    device: str
    problem: Problem
    tags: tuple[str, ...] = ()
    model: str = ""

    @property
    def name(self) -> str:
        return f"{self.group}/{self.case}/{self.backend}"

    @property
    def in_device_time(self) -> bool:
        return self.device == "cuda" and self.group != "overhead"

    @property
    def requested(self) -> bool:
        """Slow series run only when CONVKIT_INCLUDE has "long", "tuned" or the name of a huge case."""
        included = _included()
        if "huge" in self.tags and self.case not in included:
            return False
        return ("long" in included or "long" not in self.tags) and ("tuned" in included or self.backend != TUNED)

    @property
    def stamp(self) -> str:
        """The timing version and a digest of the case. Two points with different stamps were not measured alike."""
        return f"{TIMING_VERSION}-{_digest(repr(sorted(self.problem.given().items())))}"

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Series":
        parsed: dict[str, Any] = {"problem": workloads.parse_problem(data["problem"]), "tags": tuple(data["tags"])}
        return cls(**data | parsed)


def _included() -> list[str]:
    return os.environ.get("CONVKIT_INCLUDE", "").replace(",", " ").split()


def is_named(case: str, pattern: str | None) -> bool:
    """Whether a pattern spells out a case's whole name, and does not merely match it."""
    return case in re.sub(r"\\(\W)", r"\1", pattern or "")


def request_by_name(patterns: Iterable[str], candidates: Iterable[Series]) -> None:
    """Include the huge cases that `patterns` name, in this process and in those that it starts."""
    text = " ".join(patterns)
    if named := {s.case for s in candidates if "huge" in s.tags and is_named(s.case, text)}:
        os.environ["CONVKIT_INCLUDE"] = ",".join([*_included(), *named])


def threads() -> int:
    """The threads that torch gets while it is timed. One is the quietest on a shared machine."""
    text = os.environ.get("CONVKIT_THREADS", "1")
    if not text.isdecimal() or int(text) < 1:
        raise SettingError(f"CONVKIT_THREADS must be a whole number above 0, not {text!r}")
    return int(text)


def of_cases(group: str, cases: list[workloads.Workload]) -> list[Series]:
    return [
        Series(group, case.name, backend, "cuda" if backend in _ON_GPU else "cpu", case.problem, case.tags)
        for case in cases
        for backend in BACKENDS[group]
    ]


def groups_of(suite: str) -> list[str]:
    return [suite[:3]] if suite.startswith(("cpu_", "gpu_")) else ["operators", "backward"]


@cache
def tracked() -> dict[str, Series]:
    """The series of every file in suites/, of the whole models and of the tiny calls."""
    found: dict[str, Series] = {}
    for suite in workloads.suites():
        cases = workloads.load(suite)
        for series in (series for group in groups_of(suite) for series in of_cases(group, cases)):
            if series.name in found and found[series.name].problem != series.problem:  # two files use one name
                series = replace(series, case=f"{suite}:{series.case}")
            found.setdefault(series.name, series)
    return found | {series.name: series for series in (*_of_models(), *_of_tiny_calls())}


def first_layer(batch: int, dtype: str) -> Problem:
    return Problem((batch, 3, 224, 224), (64, 3, 7, 7), (2, 2), (3, 3), (1, 1), dtype=dtype)


def _of_models() -> Iterable[Series]:
    for case, (model, device, batch, dtype) in _MODELS.items():
        for backend in BACKENDS["models"]:
            tags = () if (device, backend) == ("cpu", FROZEN) else ("long",)
            yield Series("models", case, backend, device, first_layer(batch, dtype), tags, model)


def _of_tiny_calls() -> Iterable[Series]:
    for case, (device, problem) in _TINY.items():
        for backend in BACKENDS["overhead"]:
            if backend == "auto" or (backend in _ON_GPU) == (device == "cuda"):
                yield Series("overhead", case, backend, device, workloads.parse_problem(problem))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]
