"""`convkit bench`."""

import os
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from convkit.backends import available_backends
from convtrack import machine
from convtrack.cli.options import with_option_groups
from convtrack.cli.output import TableFormat, TableFormatOption, progress, say
from convtrack.errors import TrackError

from ..comparing import bench as measuring
from ..comparing import model_bench
from ..models.user_model import Request
from . import bench_plot, bench_report, model_report
from .cases import Cases
from .torch_setup import Setup, default_suite

BackendOption = Annotated[
    list[str] | None,
    typer.Option(
        "--backend",
        "--backends",
        metavar="NAME",
        help="What to run: a backend, auto, torch, cudnn-fused or module:function. Repeat it, or use commas. "
        "Default: each available backend, beside which `bench` times torch.",
    ),
]
TuneOption = Annotated[bool, typer.Option("--tune", help="Let torch and convkit search for their best kernels first.")]


def contenders(names: list[str] | None, device: torch.device) -> list[measuring.Contender]:
    given = [name.strip() for text in names or [] for name in text.split(",") if name.strip()]
    usual = [name for name in available_backends(device) if device.type == "cuda" or name != "triton"]
    return [measuring.Contender(name, device) for name in dict.fromkeys(given or usual)]


@with_option_groups
def bench(
    *,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION", help="Compare ways to run the model that this returns with its inputs."
        ),
    ] = None,
    cases: Cases,
    backend: BackendOption = None,
    setup: Setup,
    tune: TuneOption = False,
    seconds: Annotated[
        float | None,
        typer.Option(min=0, metavar="N", help="The seconds to time each case for. Default: 0.3, or 10 for a model."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw the times, as .svg, .png or .pdf.")
    ] = None,
    form: TableFormatOption = TableFormat.TEXT,
) -> None:
    """Find the fastest way to run a model, or the fastest backend for each of some layers."""
    device = setup.apply(tune)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else machine.cpu()
    about: dict[str, Any] = {"device": str(device), "hardware": hardware, "torch": str(torch.__version__)}
    about |= {"threads": torch.get_num_threads(), "tf32": setup.tf32, "tuned": tune, "backward": setup.backward}
    if model:
        if cases != Cases() or backend or plot:
            raise TrackError("--model takes no shapes, workloads, --dtype, --layout, --backend or --plot")
        request = Request(model, os.getcwd(), str(device), about["threads"], setup.backward, setup.tf32, tune)
        ways = model_bench.measure(request, model_bench.SECONDS if seconds is None else seconds, say)
        print(model_report.render(ways, {"model": model} | about, form))
        raise typer.Exit(int(any(way.status != "ok" for way in ways.values())))

    chosen, sides = cases.load(default_suite(device)), contenders(backend, device)
    sides += [] if backend else [measuring.Contender("torch", device, competes=False)]
    seconds = measuring.SECONDS if seconds is None else seconds
    if plot:
        bench_plot.check(plot)
    rows: list[measuring.Row] = []
    with progress("Measured") as update:
        for case in chosen:
            update(len(rows), len(chosen))
            rows.append(row := measuring.measure(case, sides, device, setup.backward, tune, seconds))
            if row.refused:
                say(f"{case.name} is not run: {row.refused}")

    report = bench_report.Report(about, [side.name for side in sides], rows)
    duel = not (cases.workloads or cases.shape or backend) and report.backends == ["mkldnn", "thnn", "torch"]
    print(bench_report.render(report, form, duel))
    if plot:
        bench_plot.draw(report, plot)
    statuses = {cell.status for row in rows for cell in row.cells.values()}
    incomplete = "ok" not in statuses or any(row.refused for row in rows)
    raise typer.Exit(1 if statuses & {"wrong", "failed"} else 2 if incomplete else 0)
