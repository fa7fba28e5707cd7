"""Where the tuning of a GPU call is kept, and what it holds."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import triton

from ...tuning import cache
from ..call import Call
from .config import Config


@dataclass(frozen=True)
class Tuned:
    """The fastest config of a call, with its device time and torch's, in seconds."""

    config: Config
    seconds: float
    torch_seconds: float

    @property
    def winner(self) -> str:
        return "triton" if self.seconds < self.torch_seconds else "torch"


@functools.cache
def _source() -> str:
    """The kernels, and the plans that say how they are launched."""
    here = Path(__file__).parent
    paths = sorted([*here.glob("kernels/*.py"), *here.glob("planning/*.py")])
    return cache.digest("".join(path.read_text(encoding="utf-8") for path in paths))


def path_of(call: Call, gpu_name: str) -> Path:
    versions = f"torch{torch.__version__}-triton{triton.__version__}-cudnn{torch.backends.cudnn.version()}"
    return cache.path_of(call, f"{gpu_name}-{versions}-{_source()}")


def load(path: Path, allowed: list[Config]) -> Tuned | None:
    """The stored result, if there is one and it names a config that tuning could have picked."""

    def parse(content: dict[str, Any]) -> Tuned:
        config = allowed[allowed.index(Config(**content["config"]))]
        return Tuned(config, float(content["seconds"]), float(content["torch_seconds"]))

    return cache.load(path, parse)
