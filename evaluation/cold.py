"""The seconds until a model's first results on a GPU, in a fresh process with empty caches."""

import os
import subprocess
import sys
import tempfile
from time import perf_counter
from typing import Annotated

import torch
import typer

import convkit
from convbench.models import build
from convbench.models.compiled import CompiledModel
from convbench.workloads.catalog import compiled_models

_WAYS = ("inductor", "convkit", "warm_up")
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CONVKIT_CACHE_DIR")


def _seconds(case: str, way: str) -> float:
    spec = next(spec for spec in compiled_models() if spec.case == case)
    if way != "warm_up":
        return CompiledModel(spec).prepare(way).first_call
    dtype = getattr(torch, spec.problem.dtype)
    model = convkit.convert(build(spec.model).to("cuda", dtype), frozen=True, channels_last=True)
    x, start = torch.randn(spec.problem.x, dtype=dtype, device="cuda"), perf_counter()
    with torch.no_grad():
        with convkit.warm_up():
            model(x)
            model(x)
        model(x)
    torch.cuda.synchronize()
    return perf_counter() - start


def main(case: str = "resnet50-b32-gpu", way: Annotated[str | None, typer.Option(hidden=True)] = None) -> None:
    """Prints them for Inductor, for our backend, and for a frozen model under `convkit.warm_up`."""
    if way:
        print(f"{case}, {way}: {_seconds(case, way):.1f} s")
        return
    for each in _WAYS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "evaluation.cold", "--case", case, "--way", each]
            subprocess.run(command, env=os.environ | dict.fromkeys(_CACHES, folder), check=True)


if __name__ == "__main__":
    typer.run(main)
