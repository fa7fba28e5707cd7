"""GPU cases that spend their setup compiling. A sleep and a file stand for the compiler and its cache."""

import json

import pytest

from tests.fixtures.toy import Toy

SHARED = """
import os, pathlib, time
HOME = pathlib.Path(os.environ["HOME"])

def meet(name, count):
    (HOME / f"here-{name}").touch()
    while len(list(HOME.glob("here-*"))) < count:
        time.sleep(0.01)
"""
KERNELS = """
class Kernels:
    params, uses, shared_process, parallel_setup, timeout = list(range(4)), "gpu", True, True, 5

    def setup(self, number):
        meet(os.getpid(), 8)
        if number == 3 and not (HOME / "crowded").exists():
            (HOME / "crowded").touch()
            raise NotImplementedError("no room on the GPU")

    def track_cost(self, number):
        return toy.cost(f"case{number}")
"""
MODELS = """
class Models:
    params, uses, parallel_setup, timeout = [0, 1], "gpu", True, 20

    def setup(self, number):
        meet(os.getpid(), int(os.environ["PROCESSES"]))
        (HOME / f"resident-{number}-{os.getpid()}").touch()

    def track_alone(self, number):
        if number == 0 and os.environ["PROCESSES"] == "2":
            [other] = HOME.glob("resident-1-*")
            assert not os.path.exists(f"/proc/{other.name.split('-')[2]}/cwd"), "out of memory"
        (HOME / "timing").mkdir()
        time.sleep(0.2)
        (HOME / "timing").rmdir()
        return 1
"""


def wide(root, source):
    toy = Toy(root, SHARED + source, plugins=[".offline", ".convtrack", ".wide"])
    toy.write("perf/wide.py", "from convtrack.measure import disturbance\ndisturbance.cores = lambda: list(range(8))")
    return toy


def values(toy):
    [path] = toy.results.glob("*/*-offline*.json")
    return json.loads(path.read_text())["results"]["speed.Models.track_alone"][0]


@pytest.mark.slow
def test_a_comparison_profiles_them_side_by_side_and_one_that_fails_there_alone(tmp_path):
    toy = wide(tmp_path / "project", KERNELS)
    toy.commit(case3=2)
    verdicts = toy.json("check", "HEAD~1", "HEAD")["verdicts"]
    assert [(v["status"], v["ratio"]) for v in verdicts] == [("slower", 2), *[("same", 1)] * 3]


def test_a_run_ends_the_processes_that_wait_before_it_calls_a_case_failed(tmp_path):
    toy = wide(tmp_path / "project", MODELS)
    toy.run("asv", "run", "HEAD^!", PROCESSES="2").check_returncode()
    assert values(toy) == [1, 1]


@pytest.mark.slow
def test_two_runs_set_up_at_once_and_time_in_turn(tmp_path):
    toys = [wide(tmp_path / name, MODELS) for name in ("one", "two")]
    for run in [toy.start("asv", "run", "HEAD^!", PROCESSES="4") for toy in toys]:
        output, _ = run.communicate()
        assert run.returncode == 0, output
    assert list(map(values, toys)) == [[1, 1], [1, 1]]


@pytest.mark.slow
def test_a_limit_that_is_too_short_for_all_decides_some_and_stores_them(tmp_path):
    source = """
        import time
        class Kernels:
            params, uses, shared_process = list(range(100)), "gpu", True
            def setup(self, number):
                time.sleep(0.1)
            def track_cost(self, number):
                return toy.cost("")
    """
    toy = Toy(tmp_path / "project", source)
    toy.commit()
    done = toy.run("convtrack", "check", "HEAD~1", "HEAD", "--store", "--seconds", "15")
    [stored] = toy.results.glob("checks/*.jsonl")
    statuses = [verdict["status"] for verdict in json.loads(stored.read_text())["verdicts"]]
    assert done.returncode == 3 and statuses.count("same") >= 3 and "undecided" in statuses
