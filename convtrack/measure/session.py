"""One measuring process. It runs the benchmarks of one commit through asv_runner, as its client asks."""

from __future__ import annotations

import contextlib
import importlib
import io
import itertools
import json
import math
import numbers
import os
import pickle
import random
import resource
import sys
import time
from collections.abc import Callable
from statistics import median
from types import SimpleNamespace
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name, list_benchmarks

from .disturbance import ContentionMonitor, WatchedTimer

# Optional attributes of a benchmark, each a value or a method of its parameters. `suite.Traits` says what they mean.
_TRAITS = ("skip_reason", "shared_process", "uses", "stamp")
_TURN_SECONDS = 0.001  # a turn takes samples for this long, so that a tiny call is not timed once, from a cold cache
_SETTLE_SECONDS, _FEW_FAULTS = 0.08, 16
_CACHE = "cache.pickle"  # asv's name for what `setup_cache` returned


class SkippedError(Exception):
    outcome = "unsupported"


class Session:
    _benchmark: Any = None  # the one that is set up
    _timer: WatchedTimer | None = None  # its own, if that is a wall clock
    _on_one_core = False

    def start(self, environ: dict[str, str], path: str | None, suite: str, cores: list[int] | None) -> None:
        """Sets the process up. `path` is a folder with the commit's package, unless that is installed."""
        os.environ.clear()
        os.environ.update(environ)
        if path:
            sys.path.insert(0, path)
            importlib.invalidate_caches()
        self._suite = suite
        self.pin(cores)
        # If memory runs out, the kernel should end this case and not the run.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")

    def pin(self, cores: list[int] | None) -> None:
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)
            self._on_one_core = len(cores) == 1

    def become_server(self) -> None:
        """Imports the benchmarks, and with them the commit. From then on this process only forks sessions."""
        self._import_padding = _random_padding()
        import_suite(self._suite)

    def software(self, module: str) -> Any:
        return importlib.import_module(module).software()

    def discover(self, folder: str) -> dict[str, Any]:
        """The benchmarks as asv lists them, and the traits of each of their cases."""
        os.chdir(folder)
        list_benchmarks(self._suite, listing := io.StringIO())
        traits = {}
        for benchmark in disc_benchmarks(self._suite):
            given = {name: value for name in _TRAITS if (value := _attribute(benchmark, name)) is not None}
            explains = {"explains": callable(_attribute(benchmark, "explain_call"))}
            traits[benchmark.name] = [
                {**explains, **{name: value(*params) if callable(value) else value for name, value in given.items()}}
                for params in itertools.product(*benchmark._params)
            ]
        return {"benchmarks": json.loads(listing.getvalue()), "traits": traits}

    def setup_cache(self, name: str, folder: str) -> None:
        os.chdir(folder)
        cache = get_benchmark_from_name(self._suite, name).do_setup_cache()
        with open(_CACHE, "wb") as file:
            pickle.dump(cache, file)

    def run(self, case: dict[str, Any], attributes: dict[str, Any], profile: str | None) -> dict[str, Any]:
        """Measures a case as asv does."""
        self.pin(attributes.pop("cpu_affinity", None))
        try:
            self._set_up(attributes, **case)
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

    def loaded(self) -> dict[str, Any]:
        """The files of the modules that this process has imported, and whether it has started another process."""
        files = []
        for module in list(sys.modules.values()):
            with contextlib.suppress(AttributeError, KeyError):  # not getattr, which would make a lazy module load
                files.append(object.__getattribute__(module, "__dict__")["__file__"] or "")
        return {"files": files, "whole": _has_had_children()}

    def open(self, case: dict[str, Any], pair: int, probe: bool, timed: bool) -> dict[str, Any]:
        """Sets a case up for `sample`. With `probe`, it runs once to see whether one core is all that it uses."""
        os.environ["CONVTRACK_PAIR"] = str(pair)
        self._padding = _random_padding() if timed else []
        self._set_up({}, **case)
        benchmark, monitor, self._timer = self._benchmark, ContentionMonitor(), None
        if not hasattr(benchmark, "benchmark_timing"):
            return {}
        cold = benchmark.warmup_time != 0 or benchmark.number == 0
        turn = SimpleNamespace(repeat=(1, 1000, _TURN_SECONDS), warmup_time=0, min_run_count=1)
        turn.sample_time = 2 * _TURN_SECONDS
        waits_for_python = type(benchmark).__name__ == "TimerawBenchmark"
        timer = benchmark.timer if not waits_for_python else None
        if timer is time.perf_counter or getattr(timer, "is_wall_clock", False):
            turn.timer = self._timer = WatchedTimer(benchmark.timer)
        benchmark._attr_sources.insert(0, turn)
        benchmark._load_vars()
        if cold or probe:
            turn.number = self._measure()["number"]
            benchmark._load_vars()
        return {**monitor.read(), **({"parallel": False} if waits_for_python else {})}

    def settle(self) -> None:
        """Takes turns until the heap stops growing. Its first ten or so calls may each pay for fresh pages."""
        end, quiet = time.process_time() + _SETTLE_SECONDS, 0
        while self._timer and quiet < 2 and time.process_time() < end:
            before = _page_faults()
            self._measure()
            quiet = quiet + 1 if _page_faults() - before < _FEW_FAULTS else 0

    def sample(self) -> float:
        """One turn of the open case. On one core, the time for which other processes had that core does not count."""
        if not (self._timer and self._on_one_core) or _has_had_children():  # whose work would pass for another's
            value = self._measure()
            return median(value["samples"]) if isinstance(value, dict) else value
        self._timer.take_share()
        monitor = ContentionMonitor()
        samples, seen = self._measure()["samples"], monitor.read()
        if len(samples) > 1:  # these are so short that their median has not waited
            return median(samples)
        return samples[0] * (1 - seen["waited"] / seen["seconds"] if seen["slept"] else self._timer.take_share())

    def explain(self) -> Any:
        """Facts about the open case, which may differ between two commits."""
        return _attribute(self._benchmark, "explain_call")(*self._benchmark._current_params)

    def close(self) -> None:
        benchmark, self._benchmark = self._benchmark, None
        if benchmark:
            benchmark.do_teardown()

    def _set_up(self, attributes: dict[str, Any], name: str, params: list[str], index: int, folder: str) -> None:
        os.chdir(folder)
        benchmark = get_benchmark_from_name(self._suite, name, attributes)
        if benchmark.params:
            benchmark.set_param_idx(_index(benchmark, params, index))
        if benchmark.setup_cache_key is not None:
            with open(_CACHE, "rb") as file:
                cache = pickle.load(file)
            if cache is not None:
                benchmark.set_cache(cache)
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
        try:
            value = self._benchmark.do_run()
        except SkipNotImplemented as error:
            raise SkippedError(str(error) or "it skips itself") from None
        if isinstance(value, dict) and value.keys() >= {"samples", "number"}:
            return value
        if not isinstance(value, numbers.Real):
            raise TypeError(f"it returns {repr(value)[:40]}, which is not a number")
        if not math.isfinite(value):
            raise SkippedError(f"it returns {value}")
        return int(value) if isinstance(value, numbers.Integral) else float(value)


def import_suite(suite: str) -> None:
    update_sys_path(suite)
    with contextlib.suppress(Exception):  # each session meets the error again, and reports it
        list(disc_benchmarks(suite, ignore_import_errors=True))


def _random_padding() -> list[bytes]:
    """Moves whatever is allocated next.

    Every process of one build would otherwise lay its heap out alike, and any edit moves that layout. An unlucky
    alignment would then cost all of one side's processes 5% to 15%, and pass for a change in the code.
    """
    return [bytes(random.SystemRandom().randrange(2**17)) for _ in range(16)]


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _has_had_children() -> bool:
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss or not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _attribute(benchmark: Any, name: str) -> Any:
    """A benchmark's attribute.

    From the function or its class. A module's names are not asked: these may well mean something else there.
    """
    sources = (source for source in benchmark._attr_sources if not isinstance(source, type(sys)))
    return next((getattr(source, name) for source in sources if hasattr(source, name)), None)


def _index(benchmark: Any, params: list[str], listed: int) -> int:
    """Finds a case by its parameters, since those that come from the commit under test may be others than were listed.

    One whose repr holds an address reads differently in each process, and keeps its place.
    """
    combinations = list(map(list, itertools.product(*benchmark.params)))
    if params in combinations:
        return combinations.index(params)
    if any(" at 0x" in param for param in params) and listed < len(combinations):
        return listed
    raise SkippedError("this commit does not have these parameters")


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
