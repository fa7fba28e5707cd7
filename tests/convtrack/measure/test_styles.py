"""Benchmarks of many styles, through asv without the plugin and through us. The slowdowns are gross."""

import json
import re

import pytest

from tests.fixtures.toy import Toy

# A benchmark that takes one sample works for tens of milliseconds, so that a wait for a core cannot hide a slowdown.
LIBRARY = """
import functools, itertools, os
calls = itertools.count()

@functools.cache
def table():
    work("table", 1_000_000)

def sometimes():
    work("rare" if next(calls) % 10 == 9 else "usual", 8000)

def write(path):
    with open(path, "w") as file:
        file.write("1 " * int(5000 * cost("file")))

def slow_at_first(count=itertools.count()):
    work("early" if next(count) < 3 else "usual", 20_000)

def slow_at_last(count=itertools.count()):
    work("late" if next(count) >= 20 else "usual", 40_000)
"""
ZOO = """
import fcntl, functools, json, os, random, sys, time
FIXED = os.path.join(os.environ["HOME"], "fixed")

def time_first_call():
    toy.table()
time_first_call.number, time_first_call.repeat, time_first_call.warmup_time = 1, 1, 0

def time_rare_slow_call():
    toy.sometimes()

def time_warmed_up():
    toy.slow_at_first()
time_warmed_up.warmup_time, time_warmed_up.number = 0.5, 1

def time_many_calls():
    toy.slow_at_last()
time_many_calls.number, time_many_calls.repeat, time_many_calls.warmup_time = 40, 1, 0

def time_many_samples():
    toy.slow_at_last()
time_many_samples.number, time_many_samples.repeat, time_many_samples.warmup_time = 1, 50, 0

class Consumed:
    number, repeat, warmup_time = 1, 3, 0
    left = [1, 2, 3]

    def time_pop(self):
        self.left.pop()
        toy.work("usual", 20_000)

class FixedCache:
    def setup_cache(self):
        toy.write(FIXED + ".txt")

    def time_load(self):
        with open(FIXED + ".txt") as file:
            sum(map(int, file.read().split()))

class Locked:
    def setup(self):
        self.file = open(FIXED + ".lock", "w")
        fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def teardown(self):
        self.file.close()

    def time_work(self):
        toy.work("usual")

class Removed:
    def setup(self):
        open(FIXED + ".tmp", "w").close()

    def teardown(self):
        os.remove(FIXED + ".tmp")

    def time_work(self):
        toy.work("usual")

class Forks:
    params, number, repeat, warmup_time = ["exits", "returns"], 1, 2, 0

    def time_work(self, child):
        if pid := os.fork():
            os.waitpid(pid, 0)
        elif child == "exits":
            sys.exit(0)

class Odd:
    params = [frozenset("abcdef"), json, functools.partial(lambda: 0)]

    def time_work(self, value):
        toy.work("odd")

class Unflushed:
    def setup_cache(self):
        sys.kept = open("data", "w")
        sys.kept.write("12")

    def track_size(self):
        return os.path.getsize("data")

def time_named():
    toy.work("named")
time_named.benchmark_name = "Pages (large).time_page"
"""
COSTS = {"table": 10, "rare": 41, "early": 10, "late": 10, "file": 10, "odd": 10, "named": 10}
SLOWER = {"time_first_call", "time_rare_slow_call", "time_many_calls", "time_many_samples", "FixedCache.time_load"}
SLOWER = {"Pages (large).time_page", "speed.Odd.time_work", *(f"speed.{name}" for name in SLOWER)}


def without_params(name):
    return re.sub(r"(time_work)\(.*", r"\1", name, flags=re.DOTALL)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("zoo") / "project", ZOO)
    toy.commit(LIBRARY)
    toy.commit(LIBRARY, **COSTS)
    return toy


@pytest.mark.slow
def test_check_measures_what_each_benchmark_asks_for(toy):
    verdicts = toy.json("check", "HEAD~1", "HEAD", "--threshold", "80%")["verdicts"]
    found = [(without_params(v["series"]), v["status"].replace("bounded", "same")) for v in verdicts]
    assert len(found) == 16
    assert found == [(name, "slower" if name in SLOWER else "same") for name, _ in found]


@pytest.mark.slow
def test_asv_without_the_plugin_sees_the_same_and_stores_the_same(toy):
    def ratios(*command):
        assert toy.run(*command, "run", "HEAD~2..HEAD", "--attribute", "rounds=1").returncode == 0
        paths = (next(toy.results.glob(f"*/{toy.repo.commit(c).hexsha[:8]}-*")) for c in ("HEAD~1", "HEAD"))
        old, new = (json.loads(path.read_text())["results"] for path in paths)
        assert new["speed.Unflushed.track_size"][0] == [2]
        return {name: min(b / a for a, b in zip(old[name][0], new[name][0], strict=True)) for name in new}

    toy.configure(plugins=[".offline"])
    toy.run("asv", "machine", "--yes").check_returncode()
    for found in (ratios("asv"), ratios("convtrack", "asv")):
        assert len(found) == 13 and {name for name, ratio in found.items() if ratio > 1.8} >= SLOWER
        assert found["speed.time_warmed_up"] < 5
    [row] = (
        line for line in toy.run("convtrack", "asv", "compare", "HEAD~1", "HEAD").stdout.splitlines() if "Pages" in line
    )
    assert re.search(r"\d[mμ]s", row) and "slower" in row


@pytest.mark.slow
def test_timeouts_and_a_value_of_none_are_as_in_asv(tmp_path):
    source = """
        import time
        class Cached:
            def setup_cache(self):
                time.sleep(1.5)
            def track_hasty(self):
                return 1
            track_hasty.timeout = 1
            def track_patient(self):
                time.sleep(1.5)
                return 1
            track_patient.timeout = 60
        def track_nothing():
            pass
        def track_slow():
            time.sleep(60)
    """
    toy = Toy(tmp_path / "project", source)
    done = toy.run("asv", "run", "HEAD^!", "-a", "timeout=0.5")
    assert re.findall(r"^Failed: (\S+)", done.stdout, re.M) == ["speed.track_nothing", "speed.track_slow"]
    assert toy.run("asv", "run", "HEAD^!", "--bench", "nothing").returncode == 0
