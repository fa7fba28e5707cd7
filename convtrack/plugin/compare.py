"""The table of `asv compare` and `asv continuous`: asv's columns and flags, with the evidence's verdicts."""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from tabulate import tabulate

from ..analysis.evidence import Track
from ..analysis.overview import Analysis
from ..project import Project
from ..report import tally, wording
from ..series import Outcome, Signal, benchmark_of
from ..store.history import Point
from ..verdict import Basis, Status, Verdict

_MARKS = {Status.SLOWER: "+", Status.FASTER: "-"}
_SECTIONS = {
    "Benchmarks that have improved:": "-*",
    "Benchmarks that have stayed the same:": " ",
    "Benchmarks that have got worse:": "+!",
    "Benchmarks that are not comparable:": "x",
}
_FAR = math.log(1.25)


class Row(NamedTuple):
    mark: str  # as in asv: + worse, - better, ! broken, * repaired, x not comparable
    before: str
    after: str
    ratio: float | None
    name: str
    verdict: str
    counted_as: str
    among: str  # the subgroup in the summary, such as "unconfirmed"


def print_table(asvs: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any) -> Any:
    """Prints the rows that both commits have, or that broke. Returns whether any got worse, and any better."""
    project, selection = Project(conf), getattr(conf, "selection", None)
    machine, environments = options.get("machine"), options.get("env_names")
    if selection:  # `asv continuous` has just measured these
        machine, environments = conf.measured_in
    if len(commits := list(filter(None, map(project.repository.find, (hash_1, hash_2))))) < 2:
        log.warning("This clone lacks one of the commits, so the marks are asv's own, and may be noise")
        return asvs(conf, hash_1, hash_2, **options)
    branch = project.branch_with(*commits)
    base, head = (branch.positions[commit] for commit in commits)
    known = Analysis(project, branch, machine=machine, near=(base, head))
    for warning in known.history.warnings:
        if "neither in the history" not in warning:
            log.warning(warning)
    runs = [
        run
        for run in known.history.runs
        if run.position in (base, head) and run.environment in (environments or [run.environment])
    ]
    for commit, position in zip(commits, (base, head), strict=True):
        if not any(run.position == position for run in runs):
            raise util.UserError(f"Did not find results for commit {commit}")

    wanted = selection and {case.series for cases in selection.cases.values() for case in cases}
    names = {run.environment for run in runs}
    tracks = [t for key, t in known.tracks.items() if key.environment in names and (not wanted or key.series in wanted)]
    table = _Table(known, Benchmarks.load(conf), base, head, _factor_if_given(options["factor"]), options["use_stats"])
    rows = sorted(table.rows(tracks, labelled=len(names) > 1), key=lambda row: row.name)
    log.flush()
    _print(rows, commits, options)
    print(f"\n{_summary(rows)}")
    for commit, position in zip(commits, (base, head), strict=True):
        if table.alone[position]:
            print(f"Not compared: {wording.count(table.alone[position], 'row')} that only {commit[:8]} has.")
    if not selection and (reasons := reduce(or_, (run.not_run for run in runs))):  # `continuous` has said so already
        print(wording.not_run(reasons))
    if any(row.counted_as in (Status.UNDECIDED, tally.NOT_COMPARED) or row.among == "unconfirmed" for row in rows):
        print(f"To decide the rest: {project.command} check {commits[0][:8]} {commits[1][:8]}")
    return any(row.mark in "+!" for row in rows), any(row.mark in "-*" for row in rows)


def _factor_if_given(factor: float) -> float | None:
    """Returns the factor only if the command line gives one. asv passes its default in the same way."""
    return factor if any(re.match(r"-f|--f", argument) for argument in sys.argv) else None


class _Table:
    def __init__(self, known: Analysis, listed: Any, base: int, head: int, factor: float | None, stats: bool) -> None:
        self._known, self._listed, self._places = known, listed, (base, head)
        self._factor, self._stats = factor, stats
        self.alone: Counter[int] = Counter()  # by position, the rows that the other commit lacks

    def rows(self, tracks: list[Track], labelled: bool) -> Iterator[Row]:
        for track in tracks:
            key = track.key
            # A ratio judges its series' time, and so its verdict stands on that row.
            time = next((m for m in key.series.metrics if m.name == key.metric.quantity), key.metric)
            times = self._at(self._known.history.tracks.get(key._replace(metric=time), []))
            judged = self._at(track.all_points)
            metric, shown = (time, times) if all(times) else (key.metric, judged)
            name = key.series.asv_name(metric)
            unit = self._listed.get(benchmark_of(name), {}).get("unit", metric.unit)
            if found := self._judge(track, judged[0], judged[1], shown):
                label = f"{name} [{key.machine}/{key.environment}]" if labelled else name
                before, after = (_value(point, unit) for point in shown)
                yield Row(found[0], before, after, found[1], label, *found[2:])

    def _at(self, points: list[Point]) -> list[Point | None]:
        found = {point.position: point for point in points if point.position in self._places}
        return list(map(found.get, self._places))

    def _judge(
        self, track: Track, old: Point | None, new: Point | None, shown: list[Point | None]
    ) -> tuple[str, float | None, str, str, str] | None:
        """Returns the row's mark, ratio and verdict, and its group and subgroup in the summary. None skips the row."""
        ran = [bool(point and point.value is not None) for point in (old, new)]
        if new and (new.outcome.broken or (ran[0] and not ran[1])):
            if old and old.outcome.broken:
                return " ", None, Status.ALREADY_BROKEN.value, Status.ALREADY_BROKEN.value, ""
            how = Status.UNSUPPORTED.value if new.outcome is Outcome.UNSUPPORTED else new.outcome.value
            return "!", None, f"{how}: {new.detail[:60]}".removesuffix(": "), "broken", ""
        if old and old.outcome.broken and ran[1]:
            return "*", None, "works again", "repaired", ""
        if not (old and new and all(ran)):
            self.alone.update(place for place, has in zip(self._places, ran, strict=True) if has)
            return None
        v = track.between(*self._places, self._factor, self._stats)
        mark = "x" if v.basis is Basis.OTHER_SETUP else _MARKS.get(v.status, " ")
        ratio = (v.reversed() if v.higher_is_better else v).ratio
        interleaved = v.basis is Basis.INTERLEAVED
        words = wording.word(v) + (f" ({wording.interval(v)})" if interleaved and v.low != v.high else "")
        notes = [
            v.detail
            or (tally.what_differs(old, new) if mark == "x" else _why_the_ratio_differs(v, track, ratio, shown))
        ]
        if (old.disturbed or new.disturbed) and v.basis not in (Basis.INTERLEAVED, Basis.SAME_CODE):
            notes.append("the machine was busy")
        return mark, ratio, "; ".join(filter(None, [words, *notes])), *tally.of_verdict(v)


def _why_the_ratio_differs(verdict: Verdict, track: Track, ratio: float | None, shown: list[Point | None]) -> str:
    """Explains a ratio that is far from the ratio of the two values shown beside it."""
    old, new = (point and point.value for point in shown)
    if not (ratio and old and new and new / old > 0) or abs(math.log(new / old / ratio)) < _FAR:
        return ""
    if verdict.basis is Basis.INTERLEAVED:
        return "the ratio is from runs in turn, and the two values from separate ones"
    if track.key.metric.signal is Signal.RATIO and verdict.basis is not Basis.SAME_CODE:
        return "the ratio is of the times over a reference, which cancels the machine's speed"
    return "the ratio is of all points of each code, of which these two stray"


def _value(point: Point | None, unit: str) -> str:
    if point is None or point.outcome is Outcome.UNSUPPORTED:
        return "n/a"
    error = None if point.low is None or point.high is None else (point.high - point.low) / 2
    return str(util.human_value(point.value, unit, err=error))


def _print(rows: list[Row], commits: list[str], options: dict[str, Any]) -> None:
    labels = [f" <{name}>" if (name := options["commit_names"].get(commit)) else "" for commit in commits]
    sides = (f"{side} [{c[:8]}]{label}" for side, c, label in zip(("Before", "After"), commits, labels, strict=True))
    headers = ["Change", *sides, "Ratio", "Benchmark (Parameter)", "Verdict"]
    if options["sort"] == "ratio":
        rows = sorted(rows, key=lambda row: -(row.ratio or math.inf))
    for title, marks in _SECTIONS.items() if options["split"] else [("All benchmarks:", "+-!*x ")]:
        if shown := [row for row in rows if row.mark in marks and (row.mark in "+-!" or not options["only_changed"])]:
            cells = [
                [*row[:3], f"{row.ratio:.2f}" if row.ratio else "n/a", *map(wording.plain, row[4:6])] for row in shown
            ]
            print("" if options["only_changed"] else f"\n{title}\n")
            print(tabulate(cells, headers, tablefmt="github", disable_numparse=True))


def _summary(rows: list[Row]) -> str:
    counts = Counter(dict.fromkeys(tally.ALWAYS_COUNTED, 0))
    counts.update(row.counted_as for row in rows)
    parts = []
    for word, count in counts.items():
        within = Counter(row.among for row in rows if row.counted_as == word and row.among)
        parts.append(f"{count} {word}" + "".join(f" ({number} {among})" for among, number in within.items()))
    return f"{', '.join(parts)}."
