"""The data of the site's scoreboard, which `scoreboard.js` draws."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from ..workloads import catalog, roofline, wording
from . import naming

if TYPE_CHECKING:
    from convtrack.store.history import Key, Point

_HISTORY = 48  # points in a model's sparkline
_TITLE_ENDINGS = {"backward": ", forward and backward", "overhead": ", a tiny call", "all-cores": ", on all cores"}


def shapes(root: Path) -> dict[str, dict[str, Any]]:
    """By chart, the shape in words, with its FLOPs and bytes."""
    found: dict[str, dict[str, Any]] = {}
    for spec in catalog.tracked(root).values():
        chart, p = f"{spec.group}/{spec.case}", spec.problem
        if spec.model:
            mode = "training" if catalog.is_training(spec.case) else "inference"
            words = f"the whole model in {mode}, input {wording.sizes(p.x[2:])}, batch {p.x[0]}, {p.dtype}"
            package, _, model = spec.model.rpartition("/")
            title = f"{model} at batch {p.x[0]}"
            if spec.group == "compiled":
                title += f", {mode}"
            if package:
                words += f"; from {package}"
            kind = f"{mode.capitalize()} on the {'GPU' if spec.device == 'cuda' else 'CPU'}"
            found[chart] = {"title": title, "words": words, "kind": kind}
        else:
            passes = 3 if spec.group == "backward" else 1  # each gradient is as much work again
            title = wording.in_short(p) + _TITLE_ENDINGS.get(spec.group, "")
            words = wording.in_words(p)
            if spec.origin:
                words += f"; from {spec.origin}"
            found[chart] = {"title": title, "words": words, "flops": passes * p.flops, "bytes": passes * p.bytes}
    return found


def latest(machine: Mapping[str, Any], tracks: "Mapping[Key, list[Point]]") -> dict[str, Any]:
    """The newest values and the winner of each case, and each line's mean speed-up over each reference."""
    results: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    ratios: dict[tuple[str, str, str], dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for (_, _, series, metric), points in tracks.items():
        if not series.group:
            continue
        result, last = results[series.chart][series.line], points[-1]
        result |= {metric.name: last.as_json(), "at": last.position, "gpu": series.on_gpu, "disturbed": last.disturbed}
        if metric.name == naming.RATIO.name:
            result["reference"] = reference = metric.label.removeprefix(naming.RATIO_LABEL)
            measured = {point.position: point.value for point in points if point.value}
            line = series.line
            if series.group == "compiled":
                line = "training" if catalog.is_training(series.short) else "inference"
                result["history"] = [round(1 / value, 4) for value in measured.values()][-_HISTORY:]
            for position, value in measured.items():
                ratios[series.group, reference, line][position][series.chart] = value
    cases = {chart: {"results": each, "winner": _winner(chart, each)} for chart, each in results.items()}
    trends = [[*line, _speed_ups(values)] for line, values in ratios.items()]
    return {"cases": cases, "means": trends, "peaks": roofline.peaks(machine.get("gpu") or "")} if cases else {}


def _winner(chart: str, results: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns the backend with the least time, if it has an opponent on the same device.

    It is a tie if the middle halves of their samples overlap. It is also a tie if their ratios to a common reference
    disagree with their times, as when a GPU's clock dropped between the two timings.
    """
    on_gpu = any(result["gpu"] for result in results.values())
    timed = [(name, r) for name, r in results.items() if r["gpu"] == on_gpu and isinstance(r.get("time"), list)]
    if len(timed) < 2 or chart.startswith("compiled/"):  # a compiled model's two lines are two clocks, not two backends
        return ""
    (winner, best), *others = sorted(timed, key=lambda pair: pair[1]["time"][0])

    def beats(other: Mapping[str, Any], metric: str) -> bool:
        ours, theirs = best.get(metric), other.get(metric)
        if not (isinstance(ours, list) and isinstance(theirs, list)):
            return True
        (our_value, _, our_high), (their_value, their_low, _) = ours, theirs
        return bool((our_high or our_value) < (their_low or their_value))

    by_time = all(beats(other, "time") for _, other in others)
    by_ratio = all(beats(other, "ratio") for _, other in others if other.get("reference") == best.get("reference"))
    return winner if by_time and by_ratio else "tie"


def _speed_ups(ratios: dict[int, dict[str, float]]) -> list[list[float]]:
    """Returns the mean speed-up at each position.

    It is a chained index, so that adding a case does not look like a change. A commit is left out if it has under half
    as many cases as an earlier one, as after a bisect.
    """
    positions = sorted(ratios)
    most_so_far = accumulate((len(ratios[position]) for position in positions), max)
    full = [
        position for position, most in zip(positions, most_so_far, strict=True) if len(ratios[position]) >= most / 2
    ]
    newest, *older = reversed(full)
    means, later = {newest: 1 / geometric_mean(ratios[newest].values())}, newest
    for position in older:
        if shared := ratios[position].keys() & ratios[later].keys():
            step = geometric_mean(ratios[later][case] / ratios[position][case] for case in shared)
            means[position], later = means[later] * step, position
    return [[position, round(mean, 4)] for position, mean in sorted(means.items())]
