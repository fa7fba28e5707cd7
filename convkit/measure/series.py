"""What is measured: one list of series for asv, `check` and `bisect`. Imports no torch."""

import ast
import hashlib
import os
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from ..problem import Problem
from . import workloads

TUNED = "triton-tuned"
BACKENDS = {
    "cpu": ["mkldnn", "thnn"],
    "gpu": ["triton", "cudnn", TUNED],
    "overhead": ["auto", "mkldnn", "thnn", "triton", "cudnn"],
}
_RUNS_ON = {"cpu": ("auto", "mkldnn", "thnn"), "cuda": ("auto", "triton", "cudnn", TUNED)}
_TINY = {
    "tiny-cpu": ("cpu", {"x": [1, 8, 4, 4], "w": [8, 8, 3, 3], "bias": True}),
    "tiny-gpu": ("cuda", {"x": [1, 16, 4, 4], "w": [16, 16, 3, 3], "bias": True, "dtype": "float16"}),
}
_TIMING_CODE = ("inputs.py", "references.py", "timers.py", "session.py")


class SettingError(ValueError):
    """An environment variable has a value that makes no sense."""


@dataclass(frozen=True)
class Series:
    """One case on one backend."""

    group: str  # "cpu" and "overhead" are in wall time, "gpu" in device time
    case: str
    backend: str
    device: str
    problem: Problem
    tags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.group}/{self.case}/{self.backend}"

    @property
    def requested(self) -> bool:
        """Slow series run only when CONVKIT_INCLUDE names them: "long", "tuned" or both."""
        included = os.environ.get("CONVKIT_INCLUDE", "").replace(",", " ").split()
        return ("long" in included or "long" not in self.tags) and ("tuned" in included or self.backend != TUNED)

    @property
    def stamp(self) -> str:
        """Digests of the ruler and of the case. Two points with different stamps were not measured alike."""
        defaults = {field.name: field.default for field in fields(Problem)}
        given = sorted(item for item in asdict(self.problem).items() if item[1] != defaults[item[0]])
        return f"{ruler_digest()}-{_digest(repr(given))}"

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Series":
        parsed: dict[str, Any] = {"problem": workloads.parse_problem(data["problem"]), "tags": tuple(data["tags"])}
        return cls(**data | parsed)


def threads() -> int:
    """The threads that torch gets while it is timed. One is the quietest on a shared machine."""
    text = os.environ.get("CONVKIT_THREADS", "1")
    if not text.isdecimal() or int(text) < 1:
        raise SettingError(f"CONVKIT_THREADS must be a whole number above 0, not {text!r}")
    return int(text)


def of_cases(group: str, cases: list[workloads.Workload]) -> list[Series]:
    device = "cuda" if group == "gpu" else "cpu"
    return [Series(group, c.name, backend, device, c.problem, c.tags) for c in cases for backend in BACKENDS[group]]


@cache
def tracked() -> dict[str, Series]:
    """The series of every built-in suite whose name starts with cpu_ or gpu_, and of the tiny calls."""
    every = [
        series
        for suite in workloads.suites()
        if suite.startswith(("cpu_", "gpu_"))
        for series in of_cases(suite[:3], workloads.load(suite))
    ]
    every += [
        Series("overhead", case, backend, device, workloads.parse_problem(problem))
        for case, (device, problem) in _TINY.items()
        for backend in BACKENDS["overhead"]
        if backend in _RUNS_ON[device]
    ]
    by_name = {series.name: series for series in every}
    if clash := next((series for series in every if by_name[series.name] is not series), None):
        raise workloads.WorkloadError(f"two {clash.group} suites have a case named {clash.case}")
    return by_name


@cache
def ruler_digest() -> str:
    """Of the timing code, without its comments and docstrings."""
    trees = [ast.parse((Path(__file__).parent / name).read_bytes()) for name in _TIMING_CODE]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _digest("".join(map(ast.dump, trees)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]
