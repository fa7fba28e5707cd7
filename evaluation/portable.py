"""Runs the `convkit` command on a Hopper GPU as if it were an A100, to try the kernels that other GPUs get.

They are compiled for sm_80, and that PTX is assembled for sm_90. torch still uses all of the GPU, so the times show
only that the path works. Set CONVKIT_CACHE_DIR to an empty folder, or a calibration made this way replaces your own.
"""

from dataclasses import replace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from convbench.cli import main
from convkit.backends.triton.config import A100, H100
from convkit.backends.triton.runtime import compiler, runner


def _assembled_for_hopper(kernel: Any, options: dict[str, Any]) -> bytes:
    backend = make_backend(GPUTarget("cuda", H100.capability, 32))
    return backend.make_cubin(kernel.asm["ptx"], {}, backend.parse_options(options), H100.capability)


def _as_a100(capability: int, multiprocessors: int, shared_bytes: int, calibration: Any) -> Any:
    return replace(A100, multiprocessors=multiprocessors, calibration=calibration)


# The processes that compile import this module too.
vars(compiler)["repaired_cubin"] = _assembled_for_hopper
vars(runner)["Gpu"] = _as_a100

if __name__ == "__main__":
    main()
