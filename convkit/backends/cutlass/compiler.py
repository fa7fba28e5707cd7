"""Compile kernels into shared libraries, in parallel and once for all processes."""

import functools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2
from filelock import FileLock

from ... import files
from ...tuning import cache
from ..call import UnsupportedError
from . import toolchain
from .kernels import Kernel

_FLAGS = (
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "--expt-relaxed-constexpr",
    "-shared",
    "-Xcompiler=-fPIC,-fvisibility=hidden",
)


@functools.cache
def source(kernel: Kernel) -> str:
    template = Path(__file__).with_name("fprop.cu.jinja").read_text(encoding="utf-8")
    return jinja2.Template(template, undefined=jinja2.StrictUndefined).render(k=kernel)


@functools.cache
def _versions(nvcc: str, headers: Path) -> str:
    return subprocess.check_output([nvcc, "--version"], text=True) + (headers / "cutlass/version.h").read_text()


def library_path(kernel: Kernel, capability: int) -> Path:
    nvcc, headers = toolchain.nvcc(), toolchain.headers()
    if not nvcc or not headers:
        raise UnsupportedError(toolchain.missing())
    digest = cache.digest(repr((source(kernel), _FLAGS, _versions(nvcc, headers))))
    return files.cache_folder() / "cutlass" / f"{kernel.dtype}-sm{capability}-{digest}.so"


def compile_all(kernels: list[Kernel], capability: int) -> list[Path]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(functools.partial(compile_one, capability=capability), kernels))


def compile_one(kernel: Kernel, capability: int) -> Path:
    path = library_path(kernel, capability)
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(path.with_suffix(".lock")),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder,
    ):
        if not path.exists():  # or another process has just made it
            files.write_text(path.with_suffix(".cu"), source(kernel))
            draft = Path(folder, path.name)
            target = f"-gencode=arch=compute_{capability},code=sm_{capability}"
            command = [str(toolchain.nvcc()), *_FLAGS, target, f"-I{toolchain.headers()}", str(path.with_suffix(".cu"))]
            done = subprocess.run([*command, "-o", str(draft)], capture_output=True, text=True)
            if done.returncode:
                raise UnsupportedError(f"nvcc failed on {path.with_suffix('.cu')}:\n{done.stderr[-1500:]}")
            draft.replace(path)
    return path
