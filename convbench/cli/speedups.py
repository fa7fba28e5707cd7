"""`convkit speedups`."""

from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any, TypedDict

import torch
import typer

from convkit.backends import UnsupportedError
from convtrack import files, machine
from convtrack.cli.output import BenchOption, Format, FormatOption, print_json, progress, say, table
from convtrack.errors import TrackError
from convtrack.report import wording

from ..comparing import speedups as measuring
from ..errors import TooLargeError, WrongResultError
from ..timing.versions import software
from ..tracking.extension import EXTENSION
from ..workloads import parse_problem
from ..workloads.roofline import floor_seconds
from .cases import WorkloadsOption, matching
from .torch_setup import require_gpu

FORMAT = 1


class _Saved(TypedDict):
    setup: dict[str, str] | None
    rows: dict[str, dict[str, dict[str, Any]]]


def speedups(
    row: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"Measure only this row. Repeat it for several. The rows are {', '.join(measuring.ROWS)}.",
        ),
    ] = None,
    bench: BenchOption = None,
    workloads: WorkloadsOption = None,
    inductor: Annotated[bool, typer.Option("--inductor", help="Time Inductor's max-autotune too.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save each result to this file as it comes, and resume from it.")
    ] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Measure convkit's speed-up over torch, on the GPU if there is one, and otherwise on the CPU."""
    if unknown := set(row or []) - set(measuring.ROWS):
        raise TrackError(f"there is no row {min(unknown)}; the rows are {', '.join(measuring.ROWS)}")
    state: Any = files.read(save, FORMAT, _Saved) if save and save.exists() else {"setup": None, "rows": {}}
    device = "cuda" if torch.cuda.is_available() or (state["setup"] or {}).get("gpu", "none") != "none" else "cpu"
    usual = [name for name, r in measuring.ROWS.items() if r.device == device and not (workloads or r.on_request)]
    rows = {name: measuring.ROWS[name] for name in row or usual}
    if workloads:
        measure = measuring.on_gpu if device == "cuda" else measuring.on_cpu
        rows[Path(workloads).stem] = measuring.Row(measuring.suite(workloads), measure=measure)
    wanted = [(name, case) for name, r in rows.items() for case in matching(r.cases(), bench)]
    if not wanted:
        raise TrackError(f"no case matches {bench!r}")

    def options(name: str) -> dict[str, bool]:
        return rows[name].options | ({"inductor": True} if inductor and rows[name].measure is measuring.on_gpu else {})

    def done(name: str, case: Any) -> bool:
        kept = state["rows"].get(name, {}).get(case.name)
        same = bool(kept) and parse_problem(kept["problem"]) == case.problem
        return same and ("inductor" not in options(name) or "inductor" in kept)

    if missing := [(name, case) for name, case in wanted if not done(name, case)]:
        if any(rows[name].device == "cuda" for name, _ in missing):
            require_gpu(torch.device("cuda"))
        setup = {key: machine.describe(EXTENSION)[key] for key in ("gpu", "cpu")}
        setup |= EXTENSION.requirements({}) | software()
        setup["threads"] = str(torch.get_num_threads())
        if state["setup"] not in (None, setup):
            raise TrackError(f"{save} was measured on {state['setup']}, not on {setup}: name another file")
        state["setup"] = setup
        with progress("Measured") as update:
            for index, (name, case) in enumerate(missing):
                update(index, len(missing))
                try:
                    times = rows[name].measure(case, **options(name))
                except (UnsupportedError, TooLargeError) as error:
                    raise TrackError(f"{case.name}: {error}") from None
                except WrongResultError as error:
                    say(f"convkit: wrong result in {case.name}: {error}")
                    raise typer.Exit(1) from None
                state["rows"].setdefault(name, {})[case.name] = {"problem": asdict(case.problem), **times}
                if save:
                    files.write(save, FORMAT, state, indent=None)

    shown: dict[str, dict[str, Any]] = {}
    for name, case in wanted:
        shown.setdefault(name, {})[case.name] = state["rows"][name][case.name]
    if form is Format.JSON:
        print_json({"setup": state["setup"], "rows": shown})
        return
    for name, cases in shown.items():
        print(f"{wording.plain(name)}\n\n{_shapes(form, cases, rows[name], state['setup']['gpu'])}\n")
    hardware = state["setup"]["gpu" if device == "cuda" else "cpu"]
    print(f"torch's time ÷ ours, on {hardware}\n\n{_summary(form, shown)}")


def _sides(cases: dict[str, Any]) -> list[str]:
    """The sides that every case has, but for torch. The first is the one that the row is about."""
    shared = [side for side in next(iter(cases.values())) if all(side in times for times in cases.values())]
    return [side for side in shared if side not in ("problem", "torch", "first_call")]


def _shapes(form: Format, cases: dict[str, Any], row: measuring.Row, gpu: str) -> str:
    sides = _sides(cases)
    rated = row.device == "cuda" and row.measure not in (measuring.model_on_gpu, measuring.compiled)
    lines = []
    for name, times in cases.items():
        line = [name, wording.duration(times["torch"]), wording.duration(times[sides[0]])]
        if rated:
            problem, each = parse_problem(times["problem"]), times[sides[0]] / (3 if row.options.get("backward") else 1)
            floor = floor_seconds(problem, gpu)
            line += [f"{problem.flops / each / 1e12:.1f}", f"{each / floor:.2f}×" if floor else ""]
        lines.append(line + [f"{times['torch'] / times[side]:.2f}×" for side in sides])
    return table(form, ["case", "torch", "ours", *["TFLOP/s", "of floor"] * rated, *sides], lines)


def _summary(form: Format, shown: dict[str, dict[str, Any]]) -> str:
    lines = []
    for name, cases in shown.items():
        (_, ours), *others = ((side, [t["torch"] / t[side] for t in cases.values()]) for side in _sides(cases))
        figures = [geometric_mean(ours), min(ours)]
        rest = "; ".join(f"{side} {geometric_mean(ratios):.2f}×, {min(ratios):.2f}×" for side, ratios in others)
        lines.append([name, *(f"{figure:.2f}×" for figure in figures), rest])
    return table(form, ["row", "mean", "worst", "others: mean, worst"], lines)
