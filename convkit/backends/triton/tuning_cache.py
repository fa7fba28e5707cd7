"""Where the tuning of a GPU call is kept, and what it holds."""

import functools
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import torch
import triton

from ...tuning import cache
from ..call import Call
from .families import FAMILIES
from .families.family import Config
from .task import Task

# The first two releases stored every family's config in one set of fields. This maps today's names to theirs.
_EARLIER_NAMES = {
    "depthwise": {"unrolled_taps": "depth"},
    "strips": {"strips": "pixels", "channels": "filters", "length": "depth", "unrolled_rows": "stages"},
    "toeplitz": {"runs": "pixels", "length": "filters"},
    "gradient": {"columns": "depth"},
    "halo_gradient": {"chunk": "depth", "chunks": "merge"},
}


@dataclass(frozen=True)
class Tuned:
    """The fastest config of a call, with its device time and torch's, in seconds."""

    config: Config
    seconds: float
    torch_seconds: float

    @property
    def winner(self) -> str:
        return "triton" if self.seconds < self.torch_seconds else "torch"


@dataclass(frozen=True)
class _Stored:
    family: str
    config: dict[str, Any]
    digest: str
    seconds: float
    torch_seconds: float


@functools.cache
def _source() -> str:
    """Returns a hash of the source of the kernels and of the plans that launch them."""
    here = Path(__file__).parent
    paths = sorted([*here.glob("kernels/*.py"), *here.glob("planning/*.py"), *here.glob("families/*.py")])
    return cache.digest("".join(path.read_text(encoding="utf-8") for path in paths))


def path_of(task: Task, gpu_name: str) -> Path:
    versions = f"torch{torch.__version__}-triton{triton.__version__}-cudnn{torch.backends.cudnn.version()}"
    path = cache.path_of(task.call, f"{gpu_name}-{versions}-{_source()}")
    if task.is_bare and not task.frozen:
        return path
    return path.with_stem(cache.digest(repr((path.stem, task.epilogue, task.prologue, task.call.access, task.frozen))))


def load(path: Path) -> Tuned | None:
    """Returns the stored result, or None. A config that was edited is rejected, since only the original was checked."""

    def parse(content: dict[str, Any]) -> Tuned:
        config = _config(content)
        if "family" in content and content["digest"] != _digest(content["config"]):
            raise ValueError("its config was changed")
        return Tuned(config, float(content["seconds"]), float(content["torch_seconds"]))

    return cache.load(path, parse)


def store(path: Path, call: Call, tuned: Tuned) -> None:
    config = tuned.config
    cache.store(
        path, call, _Stored(config.name, asdict(config), _digest(asdict(config)), tuned.seconds, tuned.torch_seconds)
    )


def _digest(config: dict[str, Any]) -> str:
    return cache.digest(repr(sorted(config.items())))


def _config(content: dict[str, Any]) -> Config:
    families, stored = {family.name: family for family in FAMILIES}, content["config"]
    if "family" in content:
        return families[content["family"]](**stored)
    family, earlier = families[stored["family"]], _EARLIER_NAMES.get(stored["family"], {})
    names = {field.name: earlier.get(field.name, field.name) for field in fields(family)}
    return family(**{name: stored[then] for name, then in names.items() if then in stored})  # newer ones have defaults
