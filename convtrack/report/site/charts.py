"""What the charts draw: a history, the step of an alert, and a sparkline. Each shows one machine's own evidence."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import Any

from ...analysis.alerts import Alert
from ...analysis.findings import Finding, State
from ...analysis.overview import Analysis
from ...series import Series, Signal
from ...store.history import Key, Point, Tracks
from .. import alert_view, wording
from . import cards
from .suite import Suite

_AROUND_A_STEP, _UP_TO_A_FIX, _BEFORE_A_STEP, _SPARK = 20, 60, 5, 48  # points


def _line(analysis: Analysis, suite: Suite, key: Key, points: list[Point]) -> dict[str, Any]:
    """Returns one line of a chart.

    Each point has its position, its value with quartiles, and the median of all points of the same code if that
    differs. `breaks` are the positions from which points were measured differently.
    """
    return suite.about(key.series, key.metric) | {
        "name": key.series.line,
        "points": [
            [point.position, point.as_json()] + ([] if pooled == point.value else [pooled])
            for point, pooled in zip(points, _pooled(analysis, key, points), strict=True)
        ],
        "breaks": [after.position for before, after in pairwise(points) if before.setup != after.setup],
    }


def _pooled(analysis: Analysis, key: Key, points: list[Point]) -> list[float | None]:
    levels = track.levels if (track := analysis.tracks.get(key)) else {}
    return [track.flipped(levels[p.position].value) if track and p.position in levels else p.value for p in points]


def _step(alert: Alert, finding: Finding) -> dict[str, Any]:
    """A mark at the commits that an alert names."""
    change = f"{finding.series.line} {alert_view.change_of(finding)}"
    if alert.upgrade:
        change += f" with {alert.upgrade}"
    stands = finding.open and finding not in alert.settled
    return {
        "kind": "step",
        "name": alert.id if alert.upgrade else None,  # in place of the commit
        "from": alert.branch.positions[alert.base],
        "x": alert.branch.positions[alert.head],
        "tone": "good" if alert.improvement else "bad" if stands else "muted",
        "text": f"{change.strip()}, {cards.status(alert, finding)}",
        "href": f"index.html#{alert.name}",
    }


def is_about(finding: Finding, key: Key) -> bool:
    here = finding.machine == key.machine and finding.environment in ("", key.environment)
    return here and finding.series == key.series and finding.metric.quantity == key.metric.quantity


def _shows(key: Key, alert: Alert, finding: Finding) -> bool:
    """Whether a track can show a finding. A ratio cannot show a release, which may have slowed its reference too."""
    return is_about(finding, key) and not (alert.upgrade and key.metric.signal is Signal.RATIO)


def by_series(alerts: list[Alert]) -> dict[Series, list[tuple[Alert, Finding]]]:
    found = defaultdict(list)
    for alert in alerts:
        for finding in alert.findings:
            found[finding.series].append((alert, finding))
    return found


def histories(analysis: Analysis, suite: Suite, tracks: Tracks, alerts: list[Alert]) -> Iterator[tuple[str, Any]]:
    """For each chart of one machine and environment, its lines by metric, each with its marks."""
    findings, charts = by_series(alerts), defaultdict(list)
    for key in sorted(tracks, key=lambda key: (list(key.series.metrics).index(key.metric), key.series.line)):
        charts[key.series.chart].append(key)
    versions = [(c.machine, analysis.branch.positions[c.commit], c.versions) for c in analysis.setup_changes]
    for chart, keys in charts.items():
        metrics = defaultdict(list)
        for key in keys:
            notes = {(at, wording.changes(changed)) for machine, at, changed in versions if machine == key.machine}
            notes |= set(_notes(tracks[key]))
            marks = [_step(alert, finding) for alert, finding in findings[key.series] if _shows(key, alert, finding)]
            marks += [{"kind": "setup", "x": position, "text": text} for position, text in sorted(notes)]
            metrics[key.metric.name].append(_line(analysis, suite, key, tracks[key]) | {"marks": marks})
        title, variant, words, _ = suite.describe(keys[0].series)
        yield chart, {"title": title, "words": words if keys[0].series.line else variant, "metrics": metrics}


def _notes(points: list[Point]) -> Iterator[tuple[int, str]]:
    for before, after in pairwise(points):
        if before.version != after.version or (before.stamp and after.stamp and before.stamp != after.stamp):
            yield after.position, "the benchmark or its timer was edited"
    yield from ((point.position, f"disturbed: {point.detail}") for point in points if point.disturbed)


def of_alert(analysis: Analysis, suite: Suite, alert: Alert, keys: list[Key]) -> dict[str, Any] | None:
    """Returns an alert's chart: the points around its first finding, and what a comparison measured.

    The points come from one of the tracks in `keys`. If the machine stored no points of the two commits, the comparison
    is drawn alone.
    """
    finding, mark = alert.findings[0], _step(alert, alert.findings[0])
    chart: dict[str, Any] = {"branch": alert.branch.name, "mark": mark}
    v = finding.verdict.reversed() if finding.higher_is_better else finding.verdict
    measured = [v.ratio, v.low, v.high] if finding.tested and v.low is not None else None
    for key in keys:
        points = analysis.history.tracks[key]
        if _shows(key, alert, finding) and points[0].position <= max(finding.base, mark["from"]):
            first, last = (bisect_right(points, at, key=lambda p: p.position) for at in (mark["from"], mark["x"] - 1))
            if first and last < len(points):
                fix = bisect_right(points, finding.fixed_at or 0, key=lambda point: point.position)
                end = max(last + _AROUND_A_STEP, min(fix + _BEFORE_A_STEP, last + _UP_TO_A_FIX))
                shown = points[max(0, first - _AROUND_A_STEP) : end]
                recent = [p for p in points[:first][-_BEFORE_A_STEP:] if p.setup == points[first - 1].setup]
                if measured and (before := [value for value in _pooled(analysis, key, recent) if value]):
                    chart["measured"] = [median(before) * (ratio or 1) for ratio in (1, *measured)]
                return chart | {"line": _line(analysis, suite, key, shown)}
    if not v.ratio or mark["from"] == mark["x"]:
        return None
    ends = [[mark["from"], [1, None, None]], [mark["x"], [v.ratio, None, None]]]
    label = f"{finding.metric.quantity.capitalize()} ÷ that before the change"
    line = {"label": label, "unit": "×", "name": "", "points": ends, "breaks": []}
    return chart | {"line": line} | ({"measured": [1, *measured]} if measured else {})


def sparklines(analysis: Analysis, suite: Suite, tracks: Tracks, alerts: list[Alert]) -> Iterator[dict[str, Any]]:
    """Yields a sparkline for each series' time, or else for each metric, and for any metric with an open alert."""
    findings = by_series([alert for alert in alerts if alert.open])
    for key, points in tracks.items():
        series, metric = key.series, key.metric
        alert = next((a for a, f in findings[series] if f.open and f not in a.settled and is_about(f, key)), None)
        own = [each for each in series.metrics if key._replace(metric=each) in tracks]
        timed = [each for each in own if each.timed]
        if metric in timed[1:] or (timed and metric not in timed and not alert):
            continue
        shown = timed[-1] if metric in timed else metric  # a ratio draws the line, and the time is what people read
        last = tracks[key._replace(metric=shown)][-1]
        metric_label = metric.name if len(own) > 1 and metric not in timed else ""
        title, variant, words, family = suite.describe(series)
        yield {
            "family": family,
            "title": title,
            "words": words,
            "variant": ", ".join(filter(None, [variant, metric_label])),
            "series": series.name,
            "device": ("GPU" if series.on_gpu else "CPU") if series.group else "",
            "disturbed": last.detail if last.disturbed else "",
            "higherIsBetter": suite.about(series, shown)["higherIsBetter"],
            "chart": series.chart,
            "metric": metric.name,
            "unit": suite.about(series, shown)["unit"],
            "value": last.outcome if last.value is None else last.value,
            "position": last.position,
            "spark": _thinned(points, _pooled(analysis, key, points)),
            "alert": alert and alert.name,
        }


def _thinned(points: list[Point], values: list[float | None]) -> list[list[float]]:
    """Medians of neighbouring points, in one list for each way of measuring."""
    size, parts = -(-len(points) // _SPARK), []
    measured = ((point.setup, value) for point, value in zip(points, values, strict=True) if value is not None)
    for _, alike in groupby(measured, lambda pair: pair[0]):
        run = [value for _, value in alike]
        parts.append([float(f"{median(run[start : start + size]):.4g}") for start in range(0, len(run), size)])
    return parts


def shown(alerts: list[Alert]) -> list[Alert]:
    """Returns the alerts that the site shows. An improvement must be confirmed, and not marked as noise."""
    return [a for a in alerts if not a.improvement or (a.state is State.CONFIRMED and a.findings[0] not in a.settled)]
