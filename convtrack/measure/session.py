"""One measuring process. It runs the benchmarks of one commit through asv_runner, as its client asks."""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import io
import itertools
import json
import math
import numbers
import os
import pickle
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name, list_benchmarks

from . import padding, profiling, turns
from .disturbance import ContentionMonitor
from .profiling import Profiler

# Optional attributes of a benchmark, each a value or a method of its parameters. `suite.Traits` says what they mean.
_TRAITS = ("skip_reason", "shared_process", "uses", "parallel_setup", "stamp")
_PROFILE_SECONDS = 0.01  # for which short calls are repeated under the profiler
_CACHE = "cache.pickle"  # asv's name for what `setup_cache` returned


class SkippedError(Exception):
    outcome = "unsupported"


class Session:
    _benchmark: Any = None  # the one that is set up

    def start(self, environ: dict[str, str], path: str | None, suite: str, cores: list[int] | None) -> None:
        """Sets the process up. `path` is a folder with the commit's package, unless that is installed."""
        os.environ.clear()
        os.environ.update(environ)
        if path:
            sys.path.insert(0, path)
            importlib.invalidate_caches()
        self._suite, self._on_one_core = suite, len(cores or ()) == 1
        self.pin(cores)
        # If memory runs out, the kernel should end this case and not the run.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")

    def pin(self, cores: list[int] | None) -> None:
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)

    def become_server(self, names: list[str], seed: int | None, profiled: bool) -> dict[str, Any]:
        """Imports these benchmarks, and with them the commit. From then on this process only forks sessions."""
        self._import_padding, profiler = padding.allocate(), Profiler()
        _seed(seed)
        with profiler if profiled else contextlib.nullcontext():
            for name in names:
                with contextlib.suppress(Exception):  # each session meets the error again, and reports it
                    get_benchmark_from_name(self._suite, name)
        _seed(seed)  # whatever that imports, the sessions then need not
        threads, children = threading.active_count() > 1, profiling.has_had_children()
        return {"imported": profiler.rows(), "threads": threads, "children": children}

    def software(self, module: str) -> Any:
        return importlib.import_module(module).software()

    def discover(self, folder: str) -> dict[str, Any]:
        """The benchmarks as asv lists them, and the traits of each of their cases."""
        os.chdir(folder)
        list_benchmarks(self._suite, listing := io.StringIO())
        listed, traits = json.loads(listing.getvalue()), {}
        for entry, benchmark in zip(listed, disc_benchmarks(self._suite)):
            if (better := _attribute(benchmark, "higher_is_better")) is not None:
                if better not in (True, False):
                    raise TypeError(f"higher_is_better of {benchmark.name} must be True or False")
                entry["higher_is_better"] = bool(better)
            given = {name: value for name in _TRAITS if (value := _attribute(benchmark, name)) is not None}
            explains = {"explains": callable(_attribute(benchmark, "explain_call"))}
            traits[benchmark.name] = [
                {**explains, **{name: _trait(value, params) for name, value in given.items()}}
                for params in itertools.product(*benchmark._params)
            ]
        return {"benchmarks": listed, "traits": traits}

    def setup_cache(self, name: str, folder: str, seed: int | None, profiled: bool) -> dict[str, Any]:
        os.chdir(folder)
        imports, profiler = Profiler(), Profiler()
        nothing: Any = contextlib.nullcontext([])
        with imports if profiled else nothing:
            benchmark = get_benchmark_from_name(self._suite, name)
        _seed(seed)
        with profiling.any_writes_elsewhere() if profiled else nothing as wrote, profiler if profiled else nothing:
            cache = benchmark.do_setup_cache()
        with open(_CACHE, "wb") as file:
            pickle.dump(cache, file)
        return {**self.loaded(), "imported": imports.rows(), "ran": profiler.rows(), "wrote": wrote}

    def run(self, case: dict[str, Any], attributes: dict[str, Any], profile: str | None) -> dict[str, Any]:
        """Measures a case as asv does."""
        self.pin(attributes.pop("cpu_affinity", None))
        try:
            self._set_up(self._find(attributes, **case))
            monitor = ContentionMonitor()
            value = self._measure()
            contention = monitor.read()
            if throttling := _attribute(self._benchmark, "throttling"):
                contention["throttling"] = throttling(*self._benchmark._current_params)
            if profile:
                self._benchmark.do_profile(profile)
        finally:
            self.close()
        return {"value": value, "contention": contention}

    def set_up_ahead(self, case: dict[str, Any], attributes: dict[str, Any]) -> None:
        """Runs a case's `setup` and `teardown`, for what they leave in this process and in caches."""
        try:
            self._set_up(self._find(attributes, **case))
        finally:
            self.close()

    def loaded(self) -> dict[str, Any]:
        return profiling.loaded()

    def profile(self, case: dict[str, Any], seed: int) -> dict[str, Any]:
        """Sets a case up and calls it under the profiler. `first` is the first call, and `ran` all else."""
        os.environ["CONVTRACK_PAIR"] = "0"
        imports, first, rest = Profiler(), Profiler(), Profiler()
        with imports:
            benchmark = self._find({}, **case)
        _seed(seed)
        wrote = profiling.watch_writes_elsewhere()
        try:
            start = time.perf_counter()
            with rest:
                self._set_up(benchmark)
            monitor = ContentionMonitor()
            self._call(first)
            seen = monitor.read()
            _, most_turns = turns.limits(benchmark)
            calls, most = 1, most_turns * (turns.fixed_calls(benchmark) or math.inf)
            while calls < most and time.perf_counter() < start + _PROFILE_SECONDS:  # a later one may take another path
                self._call(rest)
                calls += 1
            threads = threading.active_count() > 1
            told, device_code = _attribute(benchmark, "device_code"), None
            with contextlib.suppress(Exception):  # without it, more edits count as changed code
                device_code = told(*benchmark._current_params) if told else None
        finally:
            self.close()
        return {
            **self.loaded(),
            "imported": imports.rows(),
            "first": first.rows(),
            "ran": rest.rows(),
            "threads": threads,
            "parallel": seen["parallel"] and turns.is_timed(benchmark) and not turns.is_raw(benchmark),
            "seconds": seen["seconds"] - seen["waited"],
            "most_turns": most_turns,
            "wall_time": turns.in_wall_time(benchmark),
            "version": benchmark.version,
            "device_code": device_code,
            "wrote": wrote,
        }

    def open(self, case: dict[str, Any], pair: int, seed: int, settle: bool, childless: bool) -> dict[str, Any]:
        """Sets a case up for `samples`, and warms it up as it asks. Returns how many turns it needs and allows.

        `childless` says that it does all its work in this process, so that the rest of the core's time is others'.
        """
        os.environ["CONVTRACK_PAIR"] = str(pair)
        benchmark = self._find({}, **case)
        self._padding = padding.allocate() if turns.is_timed(benchmark) else []
        _seed(seed)
        start = time.perf_counter()
        self._set_up(benchmark)
        least, most = turns.limits(benchmark)
        self._calls = turns.fixed_calls(benchmark)
        self._turn = self._measure
        if turns.is_timed(benchmark):
            own_time = self._on_one_core and (childless or turns.is_raw(benchmark))
            self._turn = turns.prepare(benchmark, self._measure, settle, own_time)
        return {"least_turns": least, "most_turns": most, "seconds": time.perf_counter() - start}

    def samples(self) -> list[float]:
        """One turn of the open case. That is one sample, or several where `setup` runs before each call.

        On one core, the time for which other processes had that core does not count.
        """
        value = self._turn()
        if not isinstance(value, dict):
            return [value]
        return value["samples"] if turns.is_timed(self._benchmark) else [median(value["samples"])]

    def sample_profile(self) -> list[list[Any]]:
        """One turn under the profiler: what a call of the open case runs, on average."""
        profiler, calls = Profiler(), 0
        end = 0 if self._calls else time.perf_counter() + self._benchmark.sample_time
        while calls < max(1, self._calls) or time.perf_counter() < end:
            self._call(profiler)
            calls += 1
        return profiler.rows(calls)

    def _call(self, profiler: Profiler) -> None:
        benchmark = self._benchmark
        benchmark.redo_setup()
        with _skipping():
            if turns.is_raw(benchmark):
                return profiler.run_apart(benchmark.func(*benchmark._build_params()), benchmark._timeraw_env or {})
            function, params = benchmark.func if turns.is_timed(benchmark) else benchmark.run, benchmark._build_params()
            with profiler:
                function(*params)

    def explain(self) -> Any:
        """Facts about the open case, which may differ between two commits."""
        return _attribute(self._benchmark, "explain_call")(*self._benchmark._current_params)

    def close(self) -> None:
        benchmark, self._benchmark = self._benchmark, None
        if benchmark:
            benchmark.do_teardown()

    def _find(self, attributes: dict[str, Any], name: str, axes: list[list[Any]], folder: str) -> Any:
        os.chdir(folder)
        benchmark = get_benchmark_from_name(self._suite, name, attributes)
        if benchmark.params or axes:
            benchmark.set_param_idx(_index(benchmark.params, axes))
        return benchmark

    def _set_up(self, benchmark: Any) -> None:
        if benchmark.setup_cache_key is not None:
            with open(_CACHE, "rb") as file:
                benchmark.set_cache(pickle.load(file))
        refusals: list[Exception] = []
        benchmark._setups[:] = [_noting(setup, refusals) for setup in benchmark._setups]
        skipped = benchmark.do_setup()
        self._benchmark = benchmark
        if refusals and hasattr(refusals[0], "outcome"):
            raise refusals[0]
        if skipped:
            raise SkippedError(str(refusals[0]) or "its setup skips it" if refusals else "it is in skip_params")

    def _measure(self) -> Any:
        """A number, or a dict of samples."""
        with _skipping():
            value = self._benchmark.do_run()
        if isinstance(value, dict) and value.keys() >= {"samples", "number"}:
            return value
        if not isinstance(value, numbers.Real):
            raise TypeError(f"it returns {repr(value)[:40]}, which is not a number")
        if not math.isfinite(value):
            raise SkippedError(f"it returns {value}")
        return int(value) if isinstance(value, numbers.Integral) else float(value)


@contextlib.contextmanager
def _skipping() -> Iterator[None]:
    try:
        yield
    except SkipNotImplemented as error:
        raise SkippedError(str(error) or "it skips itself") from None


def _seed(seed: int | None) -> None:
    """Has both sides of a pair draw the same numbers, from the generators that a benchmark may leave unseeded."""
    if seed is not None:
        random.seed(seed)
        if "numpy" in sys.modules:  # which imports `random` only when that is first used
            importlib.import_module("numpy.random").seed(seed)


def import_suite(suite: str) -> None:
    update_sys_path(suite)
    with contextlib.suppress(Exception):  # each session meets the error again, and reports it
        list(disc_benchmarks(suite, ignore_import_errors=True))


def _attribute(benchmark: Any, name: str) -> Any:
    """A benchmark's attribute.

    From the function or its class. A module's names are not asked: these may well mean something else there.
    """
    sources = (source for source in benchmark._attr_sources if not isinstance(source, type(sys)))
    return next((getattr(source, name) for source in sources if hasattr(source, name)), None)


def _trait(attribute: Any, params: tuple[Any, ...]) -> Any:
    """What an attribute says of one case. A suite that never heard of ours may use the name for anything else.

    Whatever cannot be one of our values is given as a list with the name of its type.
    """
    value = attribute(*params) if _takes(attribute, params) else attribute
    return value if value is None or isinstance(value, (str, bool)) else [type(value).__name__]


def _takes(function: Any, params: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(function).bind(*params)
    except (TypeError, ValueError):
        return False
    return True


def _index(params: list[list[str]], axes: list[list[Any]]) -> int:
    """Finds a case by its parameters, since those that come from the commit under test may be others than were listed.

    Each of `axes` is a repr, its place, and the number of values. Only a literal reads the same in every process, so
    any other value keeps its place, as in asv.
    """
    index, missing = 0, SkippedError("this commit does not have these parameters")
    if len(params) != len(axes):
        raise missing
    for values, (text, place, count) in zip(params, axes):
        if text not in values and (len(values) != count or _is_literal(text)):
            raise missing
        index = index * len(values) + (values.index(text) if text in values else place)
    return index


def _is_literal(text: str) -> bool:
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        ast.literal_eval(text)
        return "{" not in text  # a set has no fixed order
    return False


def _noting(setup: Callable[..., None], refusals: list[Exception]) -> Callable[..., None]:
    """Wraps a setup to keep its refusal.

    asv_runner turns a setup's NotImplementedError into a skip, and drops the reason.
    """

    def noted(*params: object) -> None:
        try:
            setup(*params)
        except NotImplementedError as error:
            refusals.append(error)
            raise

    return noted
