"""The data of the Compare page: what each commit measured, and the verdicts of `asv compare` on pairs of them."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from ...analysis.alerts import Alert
from ...analysis.evidence import Track
from ...analysis.overview import Analysis
from ...verdict import Basis, Verdict
from .. import alert_view, tally, wording
from . import cards, charts
from .suite import Suite

_MOST_PAIRS = 160_000  # that are judged for one machine. All pairs would grow as the square of its history
_LEAST_RUNS = 4
_OF_THE_LEVELS = "levels"  # in place of a ratio that the page gets by dividing the two levels


def scripts(
    analysis: Analysis, suite: Suite, tracks: list[Track], alerts: list[Alert], landmarks: Container[int | None]
) -> Iterator[tuple[str, Any]]:
    """Yields the scripts of one machine and environment: "series", and one for each commit, with a cell for each track.

    Each track has a square table with the number of the verdict on each pair of its runs. In a long history, the table
    holds only the newest runs and those of the `landmarks`. For any other pair, the page shows the alerts between them.
    """
    limit = _most_runs([len(track.runs()) for track in tracks])
    verdicts: dict[tuple[Any, ...], int] = {}
    listed, slots = [], []
    findings = charts.by_series(alerts)
    for track in tracks:
        chosen, key = _chosen(track.runs(), limit, landmarks), track.key
        slots.append({position: slot for slot, run in enumerate(chosen) for position in run})
        pairs = ((old[0], new[0]) for old in chosen for new in chosen)
        about = {"series": key.series.name, "chart": key.series.chart, "metric": key.metric.name}
        listed.append(
            about
            | suite.about(key.series, key.metric)
            | {
                "of": key.metric.quantity,
                "verdicts": [verdicts.setdefault(_shown(track, *pair), len(verdicts)) for pair in pairs],
                "alerts": [
                    {"base": f.base, "head": f.head, "fixed": f.fixed_at, "bad": not alert.improvement}
                    | {"text": f"{alert_view.change_of(f)}, {cards.status(alert, f)}", "anchor": alert.name}
                    for alert, f in findings[key.series]
                    if charts.is_about(f, key) and not f.refutation
                ],
            }
        )
    yield "series", {"tracks": listed, "verdicts": list(verdicts), "counted": tally.ALWAYS_COUNTED}
    for position, cells in _cells(analysis, tracks, slots):
        yield analysis.branch.commits[position][:12], cells


def _most_runs(counts: list[int]) -> int:
    """The most runs that any track may have in its table."""
    limit = max(counts, default=0)
    while limit > _LEAST_RUNS and sum(min(count, limit) ** 2 for count in counts) > _MOST_PAIRS:
        limit = int(limit * 0.95)
    return limit


def _chosen(runs: list[list[int]], limit: int, landmarks: Container[int | None]) -> list[list[int]]:
    """The runs of the newest landmarks, up to half of `limit`, and then the newest others."""
    if len(runs) <= limit:
        return runs
    marked = [run for run in runs if any(position in landmarks for position in run)][-(limit // 2) :]
    return marked + [run for run in runs[-limit:] if run not in marked][len(marked) - limit :]


def _shown(track: Track, base: int, head: int) -> tuple[Any, ...]:
    """A verdict as the page takes it: its words, status, count, ratio and interval."""
    v = track.between(base, head)
    words = "; ".join(filter(None, [wording.word(v), v.detail]))
    if v.basis is Basis.OTHER_SETUP:
        old, new = (next(point for point in track.points if point.position == at) for at in (base, head))
        words = f"{tally.NOT_COMPARED}: {v.detail or tally.what_differs(old, new)}"
    interval = wording.interval(v) if v.basis is Basis.INTERLEAVED and v.low != v.high else ""
    return words, v.status.value, *tally.of_verdict(v), _ratio(v), interval


def _ratio(v: Verdict) -> float | str | None:
    if v.basis is Basis.SAME_CODE or not v.ratio:
        return None
    if v.basis is not Basis.INTERLEAVED:
        return _OF_THE_LEVELS
    return round(1 / v.ratio if v.higher_is_better else v.ratio, 4)


def _cells(analysis: Analysis, tracks: list[Track], slots: list[dict[int, int]]) -> Iterator[tuple[int, list[Any]]]:
    """Returns for each commit a cell for each track.

    A cell is null, an outcome, or a list: the value, the level of its code, its setup, its place in the table of
    verdicts, and the time that a ratio stands for.
    """
    rows: dict[int, list[Any]] = defaultdict(lambda: [None] * len(tracks))
    for number, (track, slot_of) in enumerate(zip(tracks, slots, strict=True)):
        key, levels = track.key, track.levels
        time = next((m for m in key.series.metrics if m.name == key.metric.quantity != key.metric.name), None)
        times = (
            {p.position: p.value for p in analysis.history.tracks.get(key._replace(metric=time), ())} if time else {}
        )
        for point in track.all_points:
            if (at := point.position) not in levels:
                rows[at][number] = point.outcome
                continue
            level = levels[at]
            pooled = None if math.isclose(value := track.flipped(level.value), point.value or 0) else value
            rows[at][number] = point.value, pooled, level.setup, slot_of.get(at), times.get(at)
    return iter(rows.items())
