"""The data of the site's scoreboard, which `scoreboard.js` draws."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from . import catalog, naming, roofline, wording

if TYPE_CHECKING:
    from ..store.history import Key, Point


def shapes(root: Path) -> dict[str, dict[str, Any]]:
    """By chart, the shape in words, with its FLOPs and bytes."""
    found = {}
    for spec in catalog.tracked(root).values():
        if not spec.model:
            passes, p = 3 if spec.group == "backward" else 1, spec.problem  # each gradient is as much work again
            about = {"words": wording.in_words(p), "flops": passes * p.flops, "bytes": passes * p.bytes}
            found[f"{spec.group}/{spec.case}"] = about
    return found


def latest(gpu: str, tracks: "Mapping[Key, list[Point]]") -> dict[str, Any]:
    """The newest value of each series, and each backend's mean speed-up over the history."""
    cases: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    ratios: dict[str, dict[str, dict[int, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for (_, _, series, metric), points in tracks.items():
        if series.group:
            cases[series.chart][series.line][metric.name] = points[-1].as_json()
            for point in points if metric.name == naming.RATIO.name else ():
                ratios[series.group][series.line][point.position] += [point.value] if point.value else []

    def means(by_position: dict[int, list[float]]) -> list[list[float]]:
        """Of the commits at which most cases ran: a few alone would jump."""
        least = max(1, 0.8 * max(map(len, by_position.values())))
        return [[p, round(1 / geometric_mean(v), 4)] for p, v in sorted(by_position.items()) if len(v) >= least]

    trend = {group: {backend: means(values) for backend, values in each.items()} for group, each in ratios.items()}
    return {"cases": cases, "means": trend, "peaks": roofline.peaks(gpu)}
