"""`convkit tune`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import typer

from convkit.backends import UnsupportedError, cutlass
from convkit.backends.call import Call
from convkit.describe import call_of
from convkit.tuning import cpu as cpu_tuning
from convtrack.cli.options import with_option_groups
from convtrack.cli.output import Format, FormatOption, print_json, progress, say, table
from convtrack.report import wording

from ..comparing import bench
from ..errors import TooLargeError
from .cases import Cases
from .torch_setup import Setup, default_suite, require_gpu


@with_option_groups
def tune(*, cases: Cases, setup: Setup, form: FormatOption = Format.TEXT) -> None:
    """Find each shape's fastest kernel on this machine, and keep it for every later run."""
    device = setup.apply(tune=True)
    chosen = cases.load(default_suite(device))
    if device.type == "cuda":
        require_gpu(device)
    elif setup.backward:
        say("On the CPU, only the forward pass is tuned. `convkit calibrate` also covers the gradients")
    results: dict[str, dict[str, Any]] = {}
    complete = True
    with progress("Tuned") as update:
        for index, case in enumerate(chosen):
            update(index, len(chosen))
            try:
                inputs = bench.subject_of(case.problem, device, backward=False, tune=False).inputs
                call = call_of(bench.library_problem(case.problem), *inputs)
                if device.type == "cpu":
                    tuned = cpu_tuning.tune(call, inputs)
                    results[case.name] = {"seconds": tuned.seconds, "auto": tuned.winner}
                else:
                    results |= {case.name + part: _on_gpu(each) for part, each in _passes(call, setup.backward)}
            except (UnsupportedError, TooLargeError, torch.OutOfMemoryError) as error:
                complete = False
                say(f"{case.name} is not tuned: {error}")
    if form is Format.JSON:
        print_json(results)
    else:
        print(_table(form, results))
    raise typer.Exit(0 if complete else 2)


def _passes(call: Call, backward: bool) -> Iterator[tuple[str, Call]]:
    yield "", call
    if backward:
        yield ", input gradient", call.for_input_gradient()
        yield ", weight gradient", call.for_weight_gradient(call.problem.bias)


def _on_gpu(call: Call) -> dict[str, Any]:
    from convkit.backends.cutlass import select as cutlass_select
    from convkit.backends.triton import select
    from convkit.backends.triton.task import Task

    select.check_supported(call)
    if (tuned := select.tuned_for(Task(call))) is None:
        raise UnsupportedError("there is too little GPU memory")
    seconds, kernels = {"torch": tuned.torch_seconds, "triton": tuned.seconds}, {"triton": tuned.config.summary}
    with contextlib.suppress(UnsupportedError):
        if not cutlass.missing(call.device):
            cutlass.check_supported(call)
            best = cutlass_select.tuned_for(call)
            seconds["cutlass"], kernels["cutlass"] = best.seconds, best.kernel.summary
    return {"seconds": seconds, "kernels": kernels, "auto": tuned.winner}


def _table(form: Format, results: dict[str, dict[str, Any]]) -> str:
    backends = list(dict.fromkeys(name for result in results.values() for name in result["seconds"]))

    def cell(result: dict[str, Any], name: str) -> str:
        time = wording.duration(result["seconds"][name]) if name in result["seconds"] else "n/a"
        return f"{time}, {result['kernels'][name]}" if name in result.get("kernels", ()) else time

    rows = [[case, *(cell(result, name) for name in backends), result["auto"]] for case, result in results.items()]
    return table(form, ["case", *backends, "auto runs"], rows)
