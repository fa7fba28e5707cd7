"""Comparisons of two folders with a module, in real processes, but with no repository and no environment to build."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, closing

import pytest

from convtrack.extension import Extension
from convtrack.measure import disturbance
from convtrack.measure.client import Build
from convtrack.measure.comparison import Comparison, Terms
from convtrack.measure.footprint import Package
from convtrack.measure.reach import Changes
from convtrack.measure.side import Side, Version
from convtrack.measure.suite import Suite


@pytest.fixture
def version(tmp_path):
    """Makes a version whose module `toy` is `library`. Its benchmarks find the test's folder in HERE."""

    def make(name, benchmarks, library=""):
        (suite := tmp_path / name / "suite").mkdir(parents=True)
        (suite / "__init__.py").touch()
        (suite / "speed.py").write_text(f"HERE = {str(tmp_path)!r}\n{textwrap.dedent(benchmarks)}")
        (path := tmp_path / name / "build").mkdir()
        (path / "toy.py").write_text(library)
        build = Build(sys.executable, {}, suite, path, forks_suite=True)
        return Version(build, tmp_path, Package(build, "toy"))

    return make


@pytest.fixture
def compare(version, tmp_path):
    """Gives the verdicts by the last part of their names."""

    def run(benchmarks, old="", new="", threshold=0.02, **terms):
        base, head = version("base", benchmarks, old), version("head", benchmarks, new)
        changes = Changes(base.package, head.package, rebuilt=False)
        comparison = Comparison([(base, head)], Terms(lambda series: threshold, **terms), changes)
        verdicts = comparison.run(Suite(head.build, Extension(), tmp_path).cases)
        return {verdict.series.name.rpartition(".")[2]: verdict for verdict in verdicts}

    return run


def test_changed_code_is_decided_and_explained_and_the_rest_is_screened(compare):
    library = "def spin():\n    for number in range(3000): number * number\ndef render(): {}"
    benchmarks = """
        import toy
        def time_render(): toy.render()
        def track_spin(): return toy.spin() or 1
        time_render.repeat = 3
    """
    old, new = library.format("spin()"), library.format("[spin() for _ in range(20)]")
    slower, screened = compare(benchmarks, old, new, threshold=1).values()
    assert [(v.status, v.screened) for v in (slower, screened)] == [("slower", False), ("bounded", True)]
    assert [(f.name, f.calls) for f in slower.functions] == [("toy.py: render", (1, 1)), ("toy.py: spin", (1, 20))]


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new", "ratio"), [((0, 1), (0.02, 1), 1), ((0.02, 1), (0, 2), 2)])
def test_the_time_of_a_setup_neither_makes_nor_hides_a_change(compare, old, new, ratio):
    """By this clock a turn's first call costs ten times as much, as if the caches were cold."""
    benchmarks = """
        import sys, time, toy
        class Cold:
            uses, now, turn = "core", 0, None
            def timer(self): return self.now
            def setup(self): time.sleep(toy.SETUP)
            def time_it(self):
                turn = sys._getframe(1).f_locals.get("_setup")  # which asv makes anew for each turn's timeit
                self.now += toy.CALL * (1 if turn is self.turn else 10)
                self.turn = turn
    """
    libraries = (f"SETUP, CALL = {each}" for each in (old, new))
    assert compare(benchmarks, *libraries, explain=False)["time_it"].ratio == ratio


def test_a_rate_that_halves_is_worse(compare):
    benchmarks = "import toy\ndef track_rows(): return toy.RATE\ntrack_rows.unit = 'rows/s'"
    verdict = compare(benchmarks, "RATE = 100", "RATE = 50")["track_rows"]
    assert (verdict.status, verdict.ratio) == ("slower", 2)


def test_each_process_lays_its_large_and_its_small_objects_out_anew(version, tmp_path):
    benchmarks = """
        def setup():
            small = [bytes(400) for _ in range(300)]
            with open(HERE + "/places", "a") as file:
                print(id(bytes(100_000)) % 4096, id(small[-1]) % 4096, file=file)
        def time_it(): pass
    """
    head = version("head", benchmarks + "    time_it.repeat, time_it.warmup_time = 1, 0")
    [case] = Suite(head.build, Extension(), tmp_path).cases
    with closing(Side(head, warm=[case])) as side:
        for pair in range(16):
            assert side.open(case, pair)
            side.end_process()
    large, small = zip(*map(str.split, (tmp_path / "places").read_text().splitlines()), strict=True)
    assert len(set(large)) > 4 and len(set(small)) > 4


def test_sleep_counts_as_time_and_a_hang_as_a_failure(compare):
    benchmarks = """
        import time, toy
        def track_hang(): return time.sleep(toy.HANG) or 1
        def time_nap(): time.sleep(toy.NAP)
        track_hang.timeout, time_nap.uses, time_nap.repeat = 1, "core", 2
    """
    found = compare(benchmarks, "HANG, NAP = 0, 0.001", "HANG, NAP = 999, 0.04", threshold=2, explain=False)
    assert [(v.status, v.detail) for v in found.values()] == [("failed", "no answer in 1 s"), ("slower", "")]


@pytest.mark.slow
@pytest.mark.skipif(not disturbance.SCHEDULER.exists(), reason="needs Linux's counters")
def test_a_new_interpreters_sleep_counts_and_its_wait_for_the_core_does_not(version, tmp_path):
    benchmarks = """
        def timeraw_work():
            setup = "import time; end = time.process_time() + 0.05"
            return "while time.process_time() < end: pass\\ntime.sleep(0.05)", setup
    """
    head, core = version("head", benchmarks), disturbance.cores()[:1]
    [case] = Suite(head.build, Extension(), tmp_path).cases
    with ExitStack() as stack:
        side = stack.enter_context(closing(Side(head, core)))
        side.open(case, 0)
        for _ in range(6):  # with which its work takes seven times as long
            other = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(other.kill)
            os.sched_setaffinity(other.pid, core)
        assert 0.08 < min(side.sample() for _ in range(3)) < 0.25


def test_random_data_is_no_change(compare):
    benchmarks = """
        import os, random, numpy, toy
        class Random:
            def setup_cache(self):
                return 1 + int.from_bytes(os.urandom(4), "big")
            def track_value(self, value):
                return value * random.random() * numpy.random.rand()
    """
    verdict = compare(benchmarks, seconds=60)["track_value"]
    assert (verdict.status, verdict.low, verdict.high) == ("bounded", 1, 1)


@pytest.mark.slow
def test_each_side_reads_its_own_file_at_a_fixed_path_and_leaves_none_in_its_folder(compare, tmp_path):
    benchmarks = """
        import os, pathlib, toy
        def setup():
            for path in (HERE + "/fixed", "left"):
                pathlib.Path(path).write_text(toy.TEXT)
        def track_size(): return os.path.getsize(HERE + "/fixed")
    """
    assert compare(benchmarks, "TEXT = 'a'", "TEXT = 'abc'")["track_size"].ratio == 3
    assert not list(tmp_path.glob("*/left"))


def test_a_temporary_file_is_no_fixed_path(version, tmp_path):
    head = version("head", "import tempfile\ndef time_it(): tempfile.NamedTemporaryFile(dir=HERE).close()")
    [case] = Suite(head.build, Extension(), tmp_path).cases
    with closing(Side(head)) as side:
        first, second = (side.profile(case)[1]["wrote"] for _ in range(2))
    assert first and second and set(first).isdisjoint(second)


def test_ctrl_c_does_not_wait_for_a_long_call(compare):
    benchmarks = f"""
        import os, time
        def time_long():
            os.kill({os.getpid()}, {signal.SIGUSR1})
            time.sleep(999)
        time_long.timeout = 999
    """
    before, start = signal.signal(signal.SIGUSR1, signal.default_int_handler), time.monotonic()
    try:
        assert compare(benchmarks, interruptible=True)["time_long"].status == "undecided"
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert time.monotonic() - start < 60


@pytest.mark.slow
def test_a_slower_import_is_laid_to_the_module_that_changed(compare):
    found = compare("def timeraw_import(): return 'import toy'", "import math", "import asyncio, decimal", threshold=1)
    assert found["timeraw_import"].functions[0].name == "toy.py: top level"
