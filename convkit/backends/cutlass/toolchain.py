"""Find nvcc and CUTLASS's headers."""

import importlib.util
import os
import shutil
from pathlib import Path


def nvcc() -> str | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [*(f"{home}/bin" for home in homes if home), os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    return shutil.which("nvcc", path=os.pathsep.join(places))


def headers() -> Path | None:
    """Finds CUTLASS's headers: through CUTLASS_PATH, which names a checkout, or else in NVIDIA's wheel."""
    wheel = importlib.util.find_spec("cutlass_library")
    roots = [Path(folder, "source") for folder in (wheel and wheel.submodule_search_locations) or ()]
    roots = [Path(os.environ["CUTLASS_PATH"])] if os.environ.get("CUTLASS_PATH") else roots
    return next((root / "include" for root in roots if (root / "include/cutlass/version.h").exists()), None)


def missing() -> str | None:
    wanted = []
    if not headers():
        wanted.append("CUTLASS's headers (pip install 'convkit[cutlass]', or set CUTLASS_PATH to a checkout)")
    if not nvcc():
        wanted.append("nvcc (install the CUDA toolkit, and put it on the PATH or set CUDA_HOME)")
    return f"it needs {' and '.join(wanted)}" if wanted else None
