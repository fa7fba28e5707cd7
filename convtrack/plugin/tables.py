"""asv's own tables, narrowed to what ran, with one line for what did not."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import Any

from asv.commands.show import Show
from asv.console import log
from asv.results import format_benchmark_result

from ..measure.runner import Measurement
from ..measure.suite import Case
from ..report import wording
from ..series import Outcome
from ..store.results import is_absent
from .results import NotedResults

Params = tuple[str, ...]


@contextlib.contextmanager
def without_build_steps(brief: Callable[[], bool]) -> Iterator[None]:
    """While `brief` holds, leaves out the lines with which asv announces each step of a build."""

    def is_shown(record: logging.LogRecord) -> bool:
        step = record.levelno == logging.INFO and str(record.msg).startswith(("Building ", "Installing ", "Uninst"))
        return not (step and brief())

    logging.getLogger().addFilter(is_shown)
    try:
        yield
    finally:
        logging.getLogger().removeFilter(is_shown)


def _narrowed(benchmark: dict[str, Any], cases: Collection[Params]) -> dict[str, Any]:
    """The benchmark with only those values of each parameter that one of `cases` has."""
    axes = enumerate(benchmark["params"])
    return benchmark | {"params": [[v for v in values if any(c[axis] == v for c in cases)] for axis, values in axes]}


def log_measurements(results: NotedResults, found: dict[Case, Measurement], verbose: bool) -> None:
    """Ends the line that names a benchmark with its results. `verbose` adds what its processes printed."""
    ran = [case for case, each in found.items() if each.outcome is Outcome.OK or each.outcome.broken]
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
        if reasons := result.notes.not_run():
            print(f"[{machine}] {wording.not_run(reasons)}\n")
