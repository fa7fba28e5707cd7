"""Tuning results on disk, one file for each call, in a folder for each GPU, versions and kernel source.

The key holds no path or host name, so the folder can be copied to a machine with the same GPU.
"""

import contextlib
import hashlib
import re
import warnings
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import torch
import triton

from ... import files
from ..call import Call
from .config import Config

FORMAT = 1


@dataclass(frozen=True)
class Tuned:
    """The fastest config of a call, with its device time and torch's, in seconds."""

    config: Config
    seconds: float
    torch_seconds: float

    @property
    def winner(self) -> str:
        return "triton" if self.seconds < self.torch_seconds else "torch"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _source() -> str:
    """The kernels, and the plans that say how they are launched."""
    here = Path(__file__).parent
    paths = [*sorted(here.glob("kernels/*.py")), *sorted(here.glob("plan*.py")), here / "boxes.py"]
    return _digest("".join(path.read_text(encoding="utf-8") for path in paths))


def path_of(call: Call, gpu_name: str) -> Path:
    versions = f"torch{torch.__version__}-triton{triton.__version__}-cudnn{torch.backends.cudnn.version()}"
    folder = re.sub(r"[^\w.]+", "-", f"{gpu_name}-{versions}-{_source()}")
    name = _digest(repr((sorted(asdict(call.problem).items()), call.x_layout, call.w_layout, call.tf32)))
    return files.cache_folder() / "tuning" / folder / f"{name}.json"


def load(path: Path, allowed: list[Config]) -> Tuned | None:
    """The stored result, if there is one and it names a config that tuning could have picked."""
    try:
        content = files.read(path, FORMAT)
        config = Config(**content["config"])
        tuned = Tuned(allowed[allowed.index(config)], float(content["seconds"]), float(content["torch_seconds"]))
    except OSError:
        return None
    except files.NewerFormatError as error:
        warnings.warn(str(error), stacklevel=2)
        return None
    except (KeyError, TypeError, ValueError):
        with contextlib.suppress(OSError):
            warnings.warn(f"the tuning file {path} is unusable; it is now {files.set_aside(path).name}", stacklevel=2)
        return None
    return tuned


def store(path: Path, call: Call, tuned: Tuned) -> None:
    try:
        files.write(path, FORMAT, {"problem": asdict(call.problem), **asdict(tuned)})
    except OSError as error:
        warnings.warn(f"tuning cannot be saved in {path.parent}: {error.strerror}", stacklevel=2)
