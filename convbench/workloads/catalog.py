"""The convolutions that are tracked: each case of each group, on each of its backends. Imports no torch."""

import hashlib
import importlib.util
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from convtrack.errors import TrackError

from .. import workloads
from .compiled_models import FURTHER_MODELS, SPEEDUP_MODELS
from .problem import CHANNELS_LAST, Problem

# Raise this when the way of timing changes: points with different versions are never compared.
TIMING_VERSION = "2"

TUNED = "triton-tuned"
FUSED = "cudnn-fused"  # not convkit: torch's operator that runs cuDNN with the bias and a ReLU fused
TORCH = "torch"  # not convkit either, for comparing two versions of torch
FROZEN = "frozen"  # a model converted with frozen=True and channels_last=True
IN_LOOP = "convkit-loop"  # a compiled model on a GPU, in the wall time of a Python loop
BACKENDS = {
    "cpu": ["mkldnn", "thnn"],
    "gpu": ["triton", "cudnn", TUNED, "cutlass", FUSED],
    "operators": ["auto", "triton", "cudnn"],
    "backward": ["auto", "triton", "cudnn"],
    "models": ["auto", FROZEN],
    "compiled": ["convkit", IN_LOOP],
    "overhead": ["auto", "mkldnn", "thnn", "triton", "cudnn"],
    "all-cores": ["mkldnn", "thnn"],
}
USUAL_SUITES = {"cpu": "cpu_mkldnn_vs_thnn", "gpu": "gpu_models"}
_ON_GPU = ("triton", "cudnn", TUNED, "cutlass", FUSED)
_TINY = {
    "tiny-cpu": {"x": [1, 8, 4, 4], "w": [8, 8, 3, 3], "bias": True},
    "tiny-gpu": {"x": [1, 16, 4, 4], "w": [16, 16, 3, 3], "bias": True, "dtype": "float16"},
}
# case: model, batch, dtype
_MODELS = {
    "resnet50-b1-cpu": ("resnet50", 1, "float32"),
    "resnet50-b1-gpu": ("resnet50", 1, "float16"),
    "resnet50-b32-gpu": ("resnet50", 32, "float16"),
}
_ON_REQUEST = ("all-cores", "compiled")
_NAMES = {  # the names by which `--bench` can ask for each word of CONVKIT_INCLUDE. A huge case goes by its own name
    "all-cores": ["all-cores", "AllCores"],
    "compiled": ["compiled", "Compiled"],
    "startup": ["startup", "Startup", "timeraw_"],
    "long": [],
    "tuned": [],
}


def on_gpu(group: str, case: str, backend: str) -> bool:
    return (
        case.endswith("-gpu") if group in ("models", "compiled", "overhead") else group == "gpu" or backend in _ON_GPU
    )


def is_training(case: str) -> bool:
    """Whether a compiled model is timed forward and backward."""
    return "-training-" in case


@dataclass(frozen=True)
class Spec:
    """One case on one backend. If it is a whole `model`, its problem only describes the model's input."""

    group: str
    case: str
    backend: str
    problem: Problem
    tags: tuple[str, ...] = ()
    model: str = ""
    origin: str = ""

    @property
    def name(self) -> str:
        return f"{self.group}/{self.case}/{self.backend}"

    @property
    def device(self) -> str:
        return "cuda" if on_gpu(self.group, self.case, self.backend) else "cpu"

    @property
    def skip_reason(self) -> str | None:
        """The reason why the case is skipped, or None. Slow cases run only when CONVKIT_INCLUDE asks for them."""
        needs = []
        if "huge" in self.tags:
            needs.append(self.case)
        if "long" in self.tags:
            needs.append("long")
        if self.backend == TUNED:
            needs.append("tuned")
        if self.group in _ON_REQUEST:
            needs.append(self.group)
        if reason := unless_included(*needs):
            return reason
        if self.backend == "cutlass" and not _has_cutlass():
            return "it needs nvcc, and the extra `cutlass` or CUTLASS_PATH"
        package = self.model.rpartition("/")[0]
        return f"{package} is not installed" if package and not importlib.util.find_spec(package) else None

    @property
    def stamp(self) -> str:
        """The timing version and a digest of the case. Two points with different stamps were not measured alike."""
        digest = hashlib.sha256(repr(sorted(self.problem.given().items())).encode()).hexdigest()
        return f"{TIMING_VERSION}-{digest[:6]}"


def _has_cutlass() -> bool:
    """Asks the machine and not the commit under test, so that a commit which fails to find them is still caught."""
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    has_nvcc = shutil.which("nvcc") or any(Path(home, "bin/nvcc").exists() for home in homes if home)
    return bool(has_nvcc and (os.environ.get("CUTLASS_PATH") or importlib.util.find_spec("cutlass_library")))


def unless_included(*words: str) -> str | None:
    """The reason to skip a case, unless CONVKIT_INCLUDE has each of these words, or `--bench` names it."""
    included = os.environ.get("CONVKIT_INCLUDE", "").replace(",", " ").split()
    pattern = os.environ.get("CONVTRACK_BENCH")
    named = [word for word in words if any(is_named(name, pattern) for name in _NAMES.get(word, [word]))]
    return None if set(words) <= {*included, *named} else "only on request, through CONVKIT_INCLUDE"


def is_named(case: str, pattern: str | None) -> bool:
    """Whether a pattern spells out a whole name, and does not merely match it."""
    return case in re.sub(r"\\(\W)", r"\1", pattern or "")


def threads() -> int:
    """The threads that torch gets while it is timed. One is the quietest on a shared machine."""
    text = os.environ.get("CONVKIT_THREADS", "1")
    if not text.isdecimal() or int(text) < 1:
        raise TrackError(f"CONVKIT_THREADS must be a whole number above 0, not {text!r}")
    return int(text)


def of_cases(group: str, cases: list[workloads.Workload]) -> Iterator[Spec]:
    for case in cases:
        p = case.problem
        fusable = p.bias and p.layout == CHANNELS_LAST and not p.transposed
        backends = (name for name in BACKENDS[group] if name != FUSED or fusable)
        yield from (Spec(group, case.name, name, p, case.tags, origin=case.origin) for name in backends)


def _groups_of(suite: str) -> list[str]:
    return {"cpu_": ["cpu", "all-cores"], "gpu_": ["gpu"]}.get(suite[:4], ["operators", "backward"])


def tracked(root: Path) -> dict[str, Spec]:
    """Returns all tracked cases by name: those of the checkout's suites, the whole models and the tiny calls.

    If CONVKIT_WORKLOADS names a suite or a file, only its cases are returned.
    """
    return _tracked(root, os.environ.get("CONVKIT_WORKLOADS"))


@cache
def _tracked(root: Path, chosen: str | None) -> dict[str, Spec]:
    suites = workloads.suites(root)
    if chosen:
        groups, cases = _groups_of(chosen) if chosen in suites else ["cpu", "gpu"], workloads.load(chosen, root)
        return {spec.name: spec for group in groups for spec in of_cases(group, cases)}
    found: dict[str, Spec] = {}
    for suite in suites:
        cases = workloads.load(suite, root)
        for spec in (spec for group in _groups_of(suite) for spec in of_cases(group, cases)):
            if spec.name in found and found[spec.name].problem != spec.problem:  # two files use one name
                spec = replace(spec, case=f"{suite}:{spec.case}")
            found.setdefault(spec.name, spec)
    return found | {spec.name: spec for spec in (*_of_models(), *_of_compiled_models(), *_of_tiny_calls())}


def first_layer(batch: int, dtype: str) -> Problem:
    return Problem((batch, 3, 224, 224), (64, 3, 7, 7), (2, 2), (3, 3), (1, 1), dtype=dtype)


def _of_models() -> Iterator[Spec]:
    for case, (model, batch, dtype) in _MODELS.items():
        for backend in BACKENDS["models"]:
            tags = ("long",) if on_gpu("models", case, backend) or backend != FROZEN else ()
            yield Spec("models", case, backend, first_layer(batch, dtype), tags, model)


def compiled_models(every: bool = False) -> Iterator[Spec]:
    """The models that `speedups` compiles, or `every` one that is tracked."""
    for case, (model, layer) in (SPEEDUP_MODELS | FURTHER_MODELS if every else SPEEDUP_MODELS).items():
        yield Spec("compiled", case, "convkit", workloads.parse_problem(layer), model=model)


def _of_compiled_models() -> Iterator[Spec]:
    for spec in compiled_models(every=True):
        yield spec
        if spec.device == "cuda":
            yield replace(spec, backend=IN_LOOP)


def _of_tiny_calls() -> Iterator[Spec]:
    for case, problem in _TINY.items():
        for backend in BACKENDS["overhead"]:
            if backend == "auto" or (backend in _ON_GPU) == on_gpu("overhead", case, backend):
                yield Spec("overhead", case, backend, workloads.parse_problem(problem))
