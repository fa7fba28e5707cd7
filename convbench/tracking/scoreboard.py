"""The data of the site's scoreboard, which `scoreboard.js` draws."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from ..workloads import catalog, roofline, wording
from . import naming

if TYPE_CHECKING:
    from convtrack.store.history import Key, Point

_TITLE_ENDINGS = {"backward": ", forward and backward", "overhead": ", a tiny call", "all-cores": ", on all cores"}


def shapes(root: Path) -> dict[str, dict[str, Any]]:
    """By chart, the shape in words, with its FLOPs and bytes."""
    found: dict[str, dict[str, Any]] = {}
    for spec in catalog.tracked(root).values():
        chart, p = f"{spec.group}/{spec.case}", spec.problem
        if spec.model:
            mode = "training" if catalog.is_training(spec.case) else "inference"
            words = f"the whole model in {mode}, input {wording.sizes(p.x[2:])}, batch {p.x[0]}, {p.dtype}"
            title = f"{spec.model} at batch {p.x[0]}" + ", compiled" * (spec.group == "compiled")
            found[chart] = {"title": title, "words": words}
        else:
            passes = 3 if spec.group == "backward" else 1  # each gradient is as much work again
            title = wording.in_short(p) + _TITLE_ENDINGS.get(spec.group, "")
            words = wording.in_words(p) + f"; from {spec.origin}" * bool(spec.origin)
            found[chart] = {"title": title, "words": words, "flops": passes * p.flops, "bytes": passes * p.bytes}
    return found


def latest(machine: Mapping[str, Any], tracks: "Mapping[Key, list[Point]]") -> dict[str, Any]:
    """The newest value of each series with its commit, and each backend's mean speed-up over each reference."""
    cases: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    ratios: dict[tuple[str, str, str], dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for (_, _, series, metric), points in tracks.items():
        if series.group:
            cases[series.chart][series.line] |= {metric.name: points[-1].as_json(), "at": points[-1].position}
            for point in points if metric.name == naming.RATIO.name else ():
                reference = metric.label.removeprefix(naming.RATIO_LABEL)
                if point.value:
                    ratios[series.group, reference, series.line][point.position][series.chart] = point.value
    trends = [[*line, _speed_ups(values)] for line, values in ratios.items()]
    return {"cases": cases, "means": trends, "peaks": roofline.peaks(machine.get("gpu") or "")} if cases else {}


def _speed_ups(ratios: dict[int, dict[str, float]]) -> list[list[float]]:
    """The mean at each position. It is a chained index, so that adding a case does not look like a change."""
    least = max(map(len, ratios.values())) / 2
    newest, *older = sorted((position for position, cases in ratios.items() if len(cases) >= least), reverse=True)
    means, later = {newest: 1 / geometric_mean(ratios[newest].values())}, newest
    for position in older:
        if shared := ratios[position].keys() & ratios[later].keys():
            step = geometric_mean(ratios[later][case] / ratios[position][case] for case in shared)
            means[position], later = means[later] * step, position
    return [[position, round(mean, 4)] for position, mean in sorted(means.items())]
