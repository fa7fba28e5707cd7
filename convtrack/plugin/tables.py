"""asv's own tables, narrowed to what ran, with one line for what did not."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from asv.commands.show import Show
from asv.console import log
from asv.results import format_benchmark_result, iter_results_for_machine_and_hash

from ..measure.runner import Measurement
from ..measure.suite import Case
from ..report import wording
from ..series import Outcome, asv_name
from ..store.results import is_absent
from .results import NotedResults

Params = tuple[str, ...]


def _narrowed(benchmark: dict[str, Any], cases: Collection[Params]) -> dict[str, Any]:
    """The benchmark with only those values of each parameter that one of `cases` has."""
    axes = enumerate(benchmark["params"])
    return benchmark | {"params": [[v for v in values if any(c[axis] == v for c in cases)] for axis, values in axes]}


def log_measurements(results: NotedResults, found: dict[Case, Measurement], verbose: bool) -> None:
    """Ends the line that names a benchmark with its results. `verbose` adds what its processes printed."""
    ran = [
        case for case, measurement in found.items() if measurement.outcome is Outcome.OK or measurement.outcome.broken
    ]
    if ran:
        summary, table = format_benchmark_result(results, _narrowed(ran[0].benchmark, [case.params for case in ran]))
    log.add_padded(summary if ran else "n/a")
    if ran and table:
        log.info(table.rstrip(), color="default")
    with log.indent():
        for case, measurement in found.items():
            if measurement.outcome.broken:
                log.error(wording.plain(f"{case.name} {measurement.outcome}: {measurement.detail}"))
            if verbose and measurement.output:
                log.error(f"{case.name} printed:\n{measurement.output}")


def _not_run(results: Iterable[NotedResults]) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for result in results:
        skipped = (n.detail for n in result.notes.series.values() if n.status in (Outcome.ABSENT, Outcome.UNSUPPORTED))
        reasons |= Counter(skipped) + Counter(result.notes.skipped)
    return reasons


def print_results(
    print_all: Callable[..., None], conf: Any, commit: str, stored: Any, benchmarks: Any, show_details: bool = False
) -> None:
    """`asv show COMMIT`."""
    print_all(conf, commit, [], benchmarks)
    for machine, result in stored:
        for name in sorted(result.get_result_keys(benchmarks)):
            params, chosen = benchmarks[name]["params"], benchmarks.benchmark_selection[name]
            every = enumerate(zip(product(*params), result.get_result_value(name, params), strict=True))
            if ran := [case for i, (case, value) in every if (chosen is None or i in chosen) and not is_absent(value)]:
                result.stderr.clear()
                Show._print_benchmark(machine, result, _narrowed(benchmarks[name], ran), show_details)
        if reasons := _not_run([result]):
            print(f"[{machine}] {wording.not_run(reasons)}\n")


def print_comparison(print_table: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any) -> Any:
    """The table of `asv compare` and `asv continuous`, with the cases that both commits ran, or that broke."""
    selection = getattr(conf, "selection", None)
    if continued := selection and list(options["resultset_2"]):  # `asv continuous` has just measured these
        options["machine"], options["env_names"] = continued[0][-2], {row[-1] for row in continued}
    wanted = selection and {case.name for cases in selection.cases.values() for case in cases}
    stored = [list(_stored(conf, commit, options["machine"], options.get("env_names"))) for commit in (hash_1, hash_2)]
    before, after = ({key: row for result in side for key, row in _rows(result, wanted)} for side in stored)
    for result in stored[1]:
        for name, note in result.skipped_cases().items():  # asv marks what is None now, and was a number
            if note.status is Outcome.UNSUPPORTED and (row := before.get((name, result.env_name))):
                after.setdefault((name, result.env_name), (*row[:2], [None], [None], [None], *row[5:]))
    failed = {key for rows in (before, after) for key, row in rows.items() if row[2] == [None]}
    shown = before.keys() & after.keys() | failed
    status = False, False
    if shown or not all(stored):
        sets = {
            f"resultset_{n}": [rows.get(key) or _blank(before.get(key) or after[key]) for key in shown]
            for n, rows in ((1, before), (2, after))
        }
        status = print_table(conf, hash_1, hash_2, **options | sets)
    reasons = _not_run(result for side in stored for result in side)
    for commit, rows in ((hash_1, before), (hash_2, after)):
        if alone := len(rows.keys() - shown):
            print(f"Not compared: {wording.count(alone, 'row')} that only {commit[:8]} has.")
    if reasons and not selection:  # whose summary has said so
        print(wording.not_run(reasons))
    return status


def _stored(conf: Any, commit: str, machine: str, environments: Collection[str] | None) -> Iterator[NotedResults]:
    if Path(conf.results_dir, machine).is_dir():
        found = iter_results_for_machine_and_hash(conf.results_dir, machine, commit)
        yield from (result for result in found if environments is None or result.env_name in environments)


def _rows(result: NotedResults, wanted: Collection[str] | None) -> Iterator[tuple[tuple[str, str], tuple[Any, ...]]]:
    """Each case that ran, as a benchmark of its own in the form that asv's table takes."""
    for key in result.get_all_result_keys():
        params = result.get_result_params(key) or []
        getters = (result.get_result_value, result.get_result_stats, result.get_result_samples)
        about = (result.benchmark_version.get(key), result.params["machine"], result.env_name)
        for case, value, stats, samples in zip(product(*params), *(get(key, params) for get in getters), strict=True):
            if not is_absent(value) and (wanted is None or asv_name(key, case) in wanted):
                yield (
                    (asv_name(key, case), result.env_name),
                    (key, [[p] for p in case], [value], [stats], [samples], *about),
                )


def _blank(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*row[:2], [math.nan], [None], [None], *row[5:])
