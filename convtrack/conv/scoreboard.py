"""The data of the site's scoreboard, which `scoreboard.js` draws."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from . import catalog, naming, roofline, wording

if TYPE_CHECKING:
    from ..store.history import Key, Point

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


def latest(gpu: str, tracks: "Mapping[Key, list[Point]]") -> dict[str, Any]:
    """The newest value of each series with its commit, and each backend's mean speed-up over each reference."""
    cases: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    ratios: dict[tuple[str, str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (_, _, series, metric), points in tracks.items():
        if series.group:
            cases[series.chart][series.line] |= {metric.name: points[-1].as_json(), "at": points[-1].position}
            for point in points if metric.name == naming.RATIO.name else ():
                reference = metric.label.removeprefix(naming.RATIO_LABEL)
                ratios[series.group, reference, series.line][point.position] += [point.value] if point.value else []

    def means(by_position: dict[int, list[float]]) -> list[list[float]]:
        """Of the commits at which most cases ran: a few alone would jump."""
        least = max(1, 0.8 * max(map(len, by_position.values())))
        return [[p, round(1 / geometric_mean(v), 4)] for p, v in sorted(by_position.items()) if len(v) >= least]

    trends = [[*line, means(values)] for line, values in ratios.items()]
    return {"cases": cases, "means": trends, "peaks": roofline.peaks(gpu)} if cases else {}
