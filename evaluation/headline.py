"""The compiled models' figures for the README and the measurements page, from the newest results in `results/`."""

from collections import defaultdict
from statistics import geometric_mean

import typer

from convbench.workloads.catalog import IN_LOOP, is_training
from convtrack.cli.output import Format, table
from convtrack.project import Project
from convtrack.report import wording
from convtrack.store import history

Values = dict[tuple[str, str], float]  # by line and metric
_SHOWN = {("convkit", "time"), ("convkit", "ratio"), (IN_LOOP, "ratio"), ("convkit", "memory ratio")}
_COLUMNS = ["model", "commit", "our backend", "speed-up", "in a loop", "our peak memory ÷ Inductor's"]


def _newest(project: Project, machine: str) -> dict[str, tuple[str, Values]]:
    """For each case, the newest commit that has all its values, and those values."""
    found: dict[str, dict[int, Values]] = defaultdict(lambda: defaultdict(dict))
    for key, points in history.load(project, machine=machine).tracks.items():
        if key.series.group == "compiled" and key.series.on_gpu:
            for point in points:
                if point.value:
                    found[key.series.short][point.position][key.series.line, key.metric.name] = point.value
    newest = {}
    for case, by_position in sorted(found.items()):
        if complete := [position for position, values in by_position.items() if values.keys() >= _SHOWN]:
            newest[case] = project.branches[0].commits[max(complete)][:8], by_position[max(complete)]
    return newest


def _row(case: str, commit: str, values: Values) -> list[str]:
    speed_ups = [f"{1 / values[line, 'ratio']:.2f}×" for line in ("convkit", IN_LOOP)]
    memory = f"{values['convkit', 'memory ratio']:.2f}"
    return [case, commit, wording.duration(values["convkit", "time"]), *speed_ups, memory]


def main(machine: str) -> None:
    """Prints a table for training and one for inference, each with its mean and worst speed-up."""
    cases = _newest(Project.find(), machine)
    if not cases:
        raise typer.BadParameter(f"results/{machine} has no compiled model on a GPU")
    for title, training in (("Training", True), ("Inference", False)):
        if chosen := {case: found for case, found in cases.items() if is_training(case) == training}:
            rows = [_row(case, *found) for case, found in chosen.items()]
            print(f"{title}\n\n{table(Format.MARKDOWN, _COLUMNS, rows)}\n")
            for line, clock in (("convkit", "Device time"), (IN_LOOP, "In a loop")):
                speed_ups = [1 / values[line, "ratio"] for _, values in chosen.values()]
                print(f"{clock}: mean {geometric_mean(speed_ups):.2f}×, worst {min(speed_ups):.2f}×\n")


if __name__ == "__main__":
    typer.run(main)
