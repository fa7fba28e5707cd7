"""`convkit speedups`."""

from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer

from .. import files
from ..measure.roofline import floor_seconds
from ..measure.workloads import parse_problem
from ..track import machine, wording
from ..track import speedups as measuring
from ..track.repository import TrackError
from .output import BenchOption, Format, FormatOption, WorkloadsOption, print_json, progress, table
from .tune import matching, require_gpu

FORMAT = 1


def speedups(
    row: Annotated[list[str] | None, typer.Option(help=f"Only these rows, of {', '.join(measuring.ROWS)}.")] = None,
    bench: BenchOption = None,
    workloads: WorkloadsOption = None,
    inductor: Annotated[bool, typer.Option("--inductor", help="Time Inductor's max-autotune too.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep each result here as it comes, and resume from it.")
    ] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """How much faster than torch are the Triton kernels on this GPU?"""
    if unknown := set(row or []) - set(measuring.ROWS):
        raise TrackError(f"there is no row {min(unknown)}; the rows are {', '.join(measuring.ROWS)}")
    rows = {name: measuring.ROWS[name] for name in row or ([] if workloads else measuring.ROWS)}
    rows |= {Path(workloads).stem: measuring.Row(workloads)} if workloads else {}
    wanted = [(name, case) for name, r in rows.items() for case in matching(r.cases(), bench)]
    if not wanted:
        raise TrackError(f"no case matches {bench!r}")

    state = files.read(save, FORMAT) if save and save.exists() else {"setup": None, "rows": {}}
    if set(state) != {"setup", "rows"}:
        raise TrackError(f"{save} was not written by `convkit speedups`")

    def done(name: str, case: Any) -> bool:
        kept = state["rows"].get(name, {}).get(case.name)
        return bool(kept) and parse_problem(kept["problem"]) == case.problem and (not inductor or "inductor" in kept)

    if missing := [(name, case) for name, case in wanted if not done(name, case)]:
        require_gpu()
        setup = {"gpu": machine.hardware()["gpu"]} | machine.environment() | machine.software()
        if state["setup"] not in (None, setup):
            raise TrackError(f"{save} was measured on {state['setup']}, not on {setup}: name another file")
        state["setup"] = setup
        with progress("Measured") as update:
            for index, (name, case) in enumerate(missing):
                update(index, len(missing))
                times = measuring.measure(case.problem, rows[name].wall, inductor)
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
        print(f"{wording.plain(name)}\n\n{_shapes(form, cases, state['setup']['gpu'])}\n")
    print(f"torch's time ÷ ours, on {state['setup']['gpu']}\n\n{_summary(form, shown, rows)}")


def _shapes(form: Format, cases: dict[str, Any], gpu: str) -> str:
    sides = ["tuned", "untuned", "auto"] + ["inductor"] * all("inductor" in times for times in cases.values())
    lines = []
    for name, times in cases.items():
        problem = parse_problem(times["problem"])
        floor = floor_seconds(problem, gpu)
        line = [name, wording.duration(times["torch"]), wording.duration(times["tuned"])]
        line += [f"{problem.flops / times['tuned'] / 1e12:.1f}", f"{times['tuned'] / floor:.2f}×" if floor else ""]
        lines.append(line + [f"{times['torch'] / times[side]:.2f}×" for side in sides])
    return table(form, ["case", "torch", "ours", "TFLOP/s", "of floor", *sides], lines)


def _summary(form: Format, shown: dict[str, dict[str, Any]], rows: dict[str, measuring.Row]) -> str:
    lines = []
    for name, cases in shown.items():
        tuned, untuned, auto = ([t["torch"] / t[side] for t in cases.values()] for side in ("tuned", "untuned", "auto"))
        figures = [geometric_mean(tuned), rows[name].target, min(tuned), rows[name].worst_target]
        figures += [geometric_mean(untuned), min(auto)]
        lines.append([name, *(f"{figure:.2f}×" if figure else "" for figure in figures)])
    return table(form, ["row", "mean", "target", "worst", "target", "untuned mean", "auto's worst"], lines)
