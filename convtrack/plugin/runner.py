"""Takes the place of asv's `run_benchmarks`: the same rounds and results, from `measure.runner`."""

import contextlib
import datetime
import math
from collections import defaultdict
from concurrent.futures import Future, wait
from typing import Any, cast

from asv import util
from asv.console import log
from asv.runner import BenchmarkResult, _combine_profile_data

from .. import locks
from ..errors import TrackError
from ..measure import builds
from ..measure.client import Launcher, NotMeasuredError
from ..measure.footprint import Loaded
from ..measure.runner import Measurement, Runner
from ..measure.suite import Case
from ..report import wording
from ..series import Outcome, Series
from . import tables
from .results import NotedResults
from .selection import Selection, counted

_QUICK = {"number": 1, "repeat": 1, "warmup_time": 0, "rounds": 1}
_software: dict[str, dict[str, str]] = {}  # by environment


def run_benchmarks(
    benchmarks: Selection,
    env: Any,
    results: Any = None,
    show_stderr: bool = False,
    quick: bool = False,
    profile: bool = False,
    extra_params: dict[str, Any] | None = None,
    record_samples: bool = True,
    append_samples: bool = False,
    run_rounds: list[int] | None = None,
    launch_method: str | None = None,
) -> NotedResults:
    """Measures the commit that `env` has. Samples are always recorded: without them no change is significant."""
    project, results = benchmarks.project, results or NotedResults.unnamed()
    method = launch_method or project.conf.launch_method
    build = builds.of_environment(project, env, method)
    attributes = dict(extra_params or {}) | (_QUICK if quick else {})
    commit = _Commit(benchmarks, results, attributes, append_samples, show_stderr)
    if not benchmarks.brief:
        log.info(f"Benchmarking {env.name}")
    with log.indent(), locks.scratch() as folder, Launcher(build) as launcher:
        results.notes.software = _software_of(launcher, project.extension.preload, env.name)
        results.notes.skipped |= counted(benchmarks.tally.skipped)
        runner = Runner(launcher, folder, profile, method != "forkserver", project.extension.threads())
        with contextlib.closing(runner):
            try:
                for number in reversed(run_rounds or range(1, max(commit.rounds.values(), default=1) + 1)):
                    commit.run_round(runner, number)
            except KeyboardInterrupt:
                raise util.UserError("Interrupted.") from None
        if benchmarks.brief:
            log.add(f" {commit.outcome} in {env.name}." if project.has_matrix else f" {commit.outcome}")
        elif commit.refused:
            log.warning(wording.not_run(counted(commit.refused)))
    package = builds.package_of(project, build)  # now, when hashing it disturbs no measurement
    for series, loaded in commit.loaded.items():
        results.note_footprint(series, package.footprint(loaded))
        results.note_dependencies(series, package.dependencies(loaded))
    for series in commit.broken:  # their processes reported nothing, and a release may have broken them
        results.note_dependencies(series, package.dependencies(Loaded(whole=True)))
    if results.commit_hash and project.conf.dvcs != "none":
        with contextlib.suppress(TrackError):  # asv takes Mercurial too
            results.notes.tree = project.repository.tree_of(results.commit_hash) or ""
    results.require_room(project.env_dir)
    return results


def skip_benchmarks(benchmarks: Selection, env: Any, results: NotedResults) -> None:
    """Stores the cases of a commit that did not build as failed."""
    commit = _Commit(benchmarks, results, {}, append=False, verbose=False)
    for cases in filter(None, map(benchmarks.cases.get, benchmarks)):
        log.step()
        commit.record(dict.fromkeys(cases, Measurement(Outcome.FAILED, "it does not build")), None)
    log.error(f"The commit does not build in {env.name}, so its cases are failed")
    results.require_room(benchmarks.project.env_dir)


def _software_of(launcher: Launcher, module: str, environment: str) -> dict[str, str]:
    if module and environment not in _software:
        try:
            with launcher.session() as session:
                _software[environment] = session.ask("software", 120, module=module)
        except NotMeasuredError as error:
            raise util.UserError(f"The versions in {environment} cannot be read: {error.detail}") from None
    return _software.get(environment, {})


class _Commit:
    """The rounds of one commit. asv counts them down, and a benchmark with n rounds takes part in the last n."""

    def __init__(
        self, selection: Selection, results: NotedResults, attributes: dict[str, Any], append: bool, verbose: bool
    ) -> None:
        self._selection, self._results, self._attributes, self._verbose = selection, results, attributes, verbose
        self.rounds = {name: int(attributes.get("rounds", b.get("rounds", 1))) for name, b in selection.items()}
        self.refused: dict[str, set[Series]] = defaultdict(set)
        self.loaded: dict[Series, Loaded] = defaultdict(Loaded)
        self.broken: set[Series] = set()
        self._stored = results.get_result_keys(selection)
        self._continued = set(self._stored) if append else set()  # the benchmarks whose samples are added to
        self._ended: dict[Case, Measurement] = {}  # the cases that an earlier round could not measure
        self._seconds: dict[str, float] = defaultdict(float)

    @property
    def outcome(self) -> str:
        """Such as "98 series, 2 failed"."""
        measured = self._selection.tally.measured.get(self._results.commit_hash, set()) - self.broken
        return f"{len(measured)} series, {len(self.broken)} failed" if self.broken else f"{len(measured)} series"

    def run_round(self, runner: Runner, number: int) -> None:
        due = {name: self._selection.cases[name] for name in sorted(self._selection) if self.rounds[name] >= number}
        for name in self._stored - due.keys() - self._continued:  # a later call may add to this one's samples
            self._results.remove_samples(name, self._selection.benchmark_selection[name], self._selection[name])
        waiting = [case for cases in due.values() for case in cases if case not in self._ended]
        futures = runner.start(waiting, self._attributes_of)
        shown = not self._selection.brief
        if shown and number > 1 and waiting:
            log.info(f"Running {wording.count(len(waiting), 'case')}, with {wording.count(number - 1, 'round')} to go")
        for name in sorted(self._selection):
            log.step()
            if cases := due.get(name):
                started = datetime.datetime.now(datetime.UTC)
                if shown and number == 1:
                    log.info(name, reserve_space=True)
                found = {case: self._ended.get(case) or _result(futures[case.series])[case] for case in cases}
                self.record(found, started)
                log.dot()
                if shown and number == 1:
                    tables.log_measurements(self._results, found, self._verbose)

    def _attributes_of(self, case: Case) -> dict[str, Any]:
        """Returns the attributes to run a case with. Samples that are added to earlier ones must time as many calls."""
        if (name := case.benchmark["name"]) in self._continued:
            stats = self._results.get_result_stats(name, case.benchmark["params"])[case.index]
            if stats and "number" in stats:
                return self._attributes | {"number": stats["number"]}
        return dict(self._attributes)

    def record(self, found: dict[Case, Measurement], started: datetime.datetime | None) -> None:
        benchmark = next(iter(found)).benchmark
        name, count = benchmark["name"], math.prod(map(len, benchmark["params"]))
        values, samples, numbers = (cast(list[Any], [blank] * count) for blank in (math.nan, None, None))
        for case, measurement in found.items():
            self._seconds[name] += 0 if case in self._ended else measurement.seconds
            self._selection.tally.add(self._results.commit_hash or "", case, measurement)
            self._results.note(case, measurement, again=name in self._continued)
            if measurement.loaded:
                self.loaded[case.series] |= measurement.loaded
            if measurement.outcome is not Outcome.OK:
                self._ended[case] = measurement
                values[case.index] = None if measurement.outcome.broken else math.nan
                if measurement.outcome.broken:
                    self.broken.add(case.series)
                else:
                    self.refused[measurement.detail].add(case.series)
            elif isinstance(value := measurement.value, dict):
                rounded = [float(f"{sample:.5g}") for sample in value["samples"]]
                values[case.index], samples[case.index], numbers[case.index] = True, rounded, value["number"]
            else:
                values[case.index] = value
        # To asv, a benchmark that returns None has no value, but has not failed the run.
        failed = any(m.outcome.broken and "it returns None," not in m.detail for m in found.values())
        profile = _combine_profile_data([measurement.profile for measurement in found.values()])
        result = BenchmarkResult(values, samples, numbers, int(failed), "", profile)
        self._results.add_measured(benchmark, result, started, self._seconds[name], name in self._continued)
        self._continued.add(name)


def _result(future: Future[dict[Case, Measurement]]) -> dict[Case, Measurement]:
    while not wait([future], 1).done:
        log.dot()
    return future.result()
