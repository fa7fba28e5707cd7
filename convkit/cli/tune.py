"""`convkit tune`."""

import re
from dataclasses import asdict, replace
from typing import Annotated

import torch
import typer

from ..backends import UnsupportedError, triton
from ..describe import describe
from ..measure.inputs import make_inputs
from ..measure.workloads import Workload, load
from ..track import wording
from ..track.repository import TrackError
from .output import BenchOption, Format, FormatOption, print_json, progress, say, table


def require_gpu() -> None:
    if reason := triton.missing(torch.device("cuda")):
        raise TrackError(f"this needs the triton backend on a GPU, but {reason}")


def matching(cases: list[Workload], pattern: str | None) -> list[Workload]:
    return [case for case in cases if re.search(pattern or "", case.name)]


def tune(
    workloads: Annotated[str, typer.Option(metavar="FILE", help="A JSON file, or a suite's name.")] = "gpu_models",
    bench: BenchOption = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Find each shape's fastest Triton kernel on this GPU, and keep it for every later run."""
    cases = matching(load(workloads), bench)
    if not cases:
        raise TrackError(f"no case of {workloads} matches {bench!r}")
    require_gpu()
    from ..backends.triton.select import check_supported, tuned_for

    torch.backends.cudnn.benchmark = True
    results = {}
    with progress("Tuned") as update:
        for index, case in enumerate(cases):
            update(index, len(cases))
            p = case.problem
            try:
                call, _ = describe(p.rank, *make_inputs(p, "cuda"), p.stride, p.padding, p.dilation, p.groups)
                check_supported(call)
                if tuned := tuned_for(replace(call, benchmark=True)):
                    results[case.name] = tuned
                else:
                    say(f"{case.name} is not tuned: there is too little GPU memory")
            except (UnsupportedError, torch.OutOfMemoryError) as error:
                say(f"{case.name} is not tuned: {error}")

    if form is Format.JSON:
        print_json({name: asdict(tuned) for name, tuned in results.items()})
    else:
        rows = [
            (name, t.config.summary, wording.duration(t.seconds), wording.duration(t.torch_seconds), t.winner)
            for name, t in results.items()
        ]
        print(table(form, ("case", "kernel", "triton", "torch", "auto runs"), rows))
    raise typer.Exit(0 if len(results) == len(cases) else 2)
