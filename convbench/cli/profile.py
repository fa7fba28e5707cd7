"""`convkit profile`."""

import json
import re
import tempfile
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch.profiler import ProfilerActivity

from convkit.backends import UnsupportedError
from convtrack import files
from convtrack.cli.options import with_option_groups
from convtrack.cli.output import Format, FormatOption, escaping, print_json, say, table
from convtrack.errors import TrackError
from convtrack.report import wording

from ..comparing import bench
from ..errors import TooLargeError
from ..timing.inputs import Inputs
from ..timing.references import Convolution
from ..workloads import suites
from ..workloads.wording import in_words
from .bench import BackendOption, TuneOption, contenders
from .cases import Cases
from .torch_setup import Setup


@with_option_groups
def profile(
    *,
    case: Annotated[
        str | None,
        typer.Argument(metavar="CASE", help="The name of a case in --workloads, or in any built-in suite."),
    ] = None,
    cases: Cases,
    backend: BackendOption = None,
    setup: Setup,
    tune: TuneOption = False,
    warmup: Annotated[
        int, typer.Option("--warmup", "--warm-up", min=0, metavar="N", help="The calls to make before profiling.")
    ] = 25,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="The calls to profile.")] = 50,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Chrome trace of all backends.")] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Show where the time of one layer goes, as torch.profiler's table for each backend."""
    device = setup.apply(tune)
    cases.bench = f"^{re.escape(case)}$" if case else cases.bench
    chosen, *others = cases.load(*suites())
    if others:
        names = ", ".join(other.name for other in [chosen, *others][:4])
        raise TrackError(f"name one case, or give --x and --w: {len(others) + 1} match, such as {names}")
    sides = contenders(backend, device)
    try:
        subject = bench.subject_of(chosen.problem, device, setup.backward, tune)
    except (UnsupportedError, TooLargeError) as error:
        raise TrackError(f"{chosen.name} is not run: {error}") from None

    profiles = {}
    for side in sides:
        try:
            profiles[side.name] = _record(side.name, side.bind(subject), subject.inputs, warmup, repeat)
        except UnsupportedError as error:
            say(str(error))
    if not profiles:
        raise TrackError("no backend can run this case")

    on_gpu = device.type == "cuda"
    if form is Format.JSON:
        kernels = {name: _kernels(recorded, name, on_gpu, repeat) for name, recorded in profiles.items()}
        print_json({"case": chosen.as_json(), "warmup": warmup, "repeat": repeat, "backends": kernels})
    else:
        text = escaping(form)
        print(text(f"{chosen.name}: {in_words(chosen.problem)}"))
        for name, recorded in profiles.items():
            print(f"\n{text(name)}, {repeat} calls\n\n{_table(form, recorded, name, on_gpu, repeat)}")
    if trace:
        _write_trace(list(profiles.values()), trace)


def _record(name: str, run: Convolution, inputs: Inputs, warmup: int, repeat: int) -> Any:
    def call(times: int) -> None:
        for _ in range(times):
            run(*inputs)
        if inputs.x.is_cuda:
            torch.cuda.synchronize()

    call(warmup)
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * inputs.x.is_cuda
    with (
        torch.profiler.profile(activities=activities, acc_events=True) as recorded,
        torch.profiler.record_function(name),
    ):
        call(repeat)
    return recorded


def _kernels(recorded: Any, label: str, on_gpu: bool, repeat: int) -> list[dict[str, Any]]:
    """For one call: each kernel on a GPU, or each operator's own time on the CPU."""
    found = [
        (event.self_device_time_total if on_gpu else event.self_cpu_time_total, event)
        for event in recorded.key_averages()
        if (event.device_type.name == "CUDA") == on_gpu and event.key != label
    ]
    found.sort(key=lambda pair: -pair[0])
    return [{"name": e.key, "calls": e.count / repeat, "seconds": time / 1e6 / repeat} for time, e in found]


def _table(form: Format, recorded: Any, label: str, on_gpu: bool, repeat: int) -> str:
    if form is Format.TEXT:
        order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
        return str(recorded.key_averages().table(sort_by=order, row_limit=15))
    rows = [
        (k["name"], f"{k['calls']:g}", wording.duration(k["seconds"]))
        for k in _kernels(recorded, label, on_gpu, repeat)
    ]
    return table(form, ("kernel", "launches a call", "time a call"), rows)


def _write_trace(profiles: list[Any], path: Path) -> None:
    traces = []
    with tempfile.TemporaryDirectory() as folder:
        for recorded in profiles:
            recorded.export_chrome_trace(f"{folder}/trace.json")
            traces.append(json.loads(Path(folder, "trace.json").read_bytes()))
    events = [event for trace in traces for event in trace["traceEvents"]]
    files.write_text(path, json.dumps(traces[0] | {"traceEvents": events, "traceName": path.name}))
