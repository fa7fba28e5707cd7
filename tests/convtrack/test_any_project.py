"""Every kind of asv benchmark, in a project that is not convkit and has its own build and folders."""

import csv
import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.fixtures.sandbox import CHECKOUT
from tests.fixtures.toy import Toy

EVERY_KIND = """
from pathlib import Path

class Sizes:
    params = [128, 224]
    rounds, warmup_time = 1, 0

    def setup_cache(self):
        Path("made").write_text("by setup_cache")
        return toy.cost("cache")

    def setup(self, cached, size):
        assert Path("made").exists() and not hasattr(self, "ready")
        self.ready = True

    def teardown(self, cached, size):
        del self.ready

    def time_work(self, cached, size):
        toy.work(f"size{size}", size * 10)

    def track_cached(self, cached, size):
        return cached

def timeraw_work():
    return "toy.work('raw', 20_000)", "import toy"
timeraw_work.rounds, timeraw_work.repeat, timeraw_work.warmup_time = 1, 2, 0

def mem_list():
    return [0] * int(1000 * toy.cost("memory"))

def peakmem_block():
    return b"x" * int(2e7 * toy.cost("peak"))

def track_spills():
    return toy.cost("spills") - 1

class Offline:
    def setup(self):
        raise NotImplementedError("it needs a network")

    def time_download(self):
        pass
"""
WORSE = {"size224": 30, "raw": 30, "memory": 10, "peak": 10, "spills": 4, "cache": 3}
CHANGED = {"Sizes.time_work(224)", "Sizes.track_cached(128)", "Sizes.track_cached(224)", "timeraw_work", "mem_list"}
CHANGED = {f"speed.{name}" for name in (*CHANGED, "peakmem_block", "track_spills")}
NOISY = {"speed.Sizes.time_work(128)"}  # unchanged, but a busy machine can make it a suspect
ONE = """
def time_work():
    toy.work("work")
time_work.rounds, time_work.warmup_time, time_work.sample_time = 1, 0, 0.002
"""
COUNT = """
def track_count():
    return 100 * toy.cost("count")
"""


def told(toy, *options):
    return [(alert["head"], alert["state"]) for alert in toy.json("regressions", *options)["alerts"]]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("toy") / "a project", EVERY_KIND, show_commit_url="https://example.com/c/")
    commits = [toy.commit(**(WORSE if number >= 1 else {})) for number in range(3)]
    done = toy.run("asv", "run", "ALL")
    assert done.returncode == 0, done.stdout + done.stderr
    return SimpleNamespace(toy=toy, commits=commits, output=done.stdout)


def test_a_run_ends_with_what_ran_and_one_line_for_what_did_not(measured):
    *_, ran, not_run = (line for line in measured.output.splitlines() if "was busy" not in line)
    assert ran.startswith("Measured 8 series at 4 commits") and not_run == "Not run: 1 series (it needs a network)."


@pytest.mark.slow
def test_each_kind_raises_an_alert_that_is_confirmed_reproduced_and_triaged(measured):
    toy, guilty = measured.toy, measured.commits[1]
    [alert] = toy.json("regressions")["alerts"]
    assert (alert["head"], alert["state"]) == (guilty, "suspected")
    assert {finding["series"] for finding in alert["findings"]} - NOISY == CHANGED

    [alert] = toy.json("regressions", "--confirm", "--bench", r"^(?!.*\(128\)$)")["alerts"]
    confirmed = {finding["series"] for finding in alert["findings"] if finding["state"] == "confirmed"}
    assert confirmed == CHANGED - {"speed.Sizes.track_cached(128)"}
    program, *arguments = shlex.split(alert["command"])
    [verdict] = toy.json(*arguments)["verdicts"]
    assert (program, verdict["series"], verdict["status"]) == ("convtrack", alert["findings"][0]["series"], "slower")

    toy.run("convtrack", "triage", guilty[:8], "accepted").check_returncode()
    assert told(toy) == []
    (toy.folder / "triage.json").unlink()


def test_the_site_has_the_projects_name_and_every_number(measured):
    toy = measured.toy
    done = toy.run("asv", "publish")
    assert done.returncode == 0 and "1 open alert;" in done.stdout
    front = (toy.folder / "site" / "index.html").read_text()
    assert "· toy</title>" in front and f'"https://example.com/c/{measured.commits[1]}"' in front
    assert "convkit" not in front and not (toy.folder / "site" / "scoreboard.html").exists()
    with (toy.folder / "site" / "results.csv").open() as file:
        assert {row["series"] for row in csv.DictReader(file) if row["value"]} == CHANGED | NOISY
    listed = json.loads((toy.folder / "site" / "regressions.json").read_text())["regressions"]
    assert {row[0] for row in listed} - NOISY == CHANGED


def test_check_builds_the_working_tree_and_leaves_it_alone(measured):
    toy = measured.toy
    toy.edit("import time; from .new import *", **WORSE | {"memory": 20, "spills": 1})
    toy.write("sources/new.py", "")
    before = toy.repo.git.status("--porcelain")
    done = toy.run("convtrack", "check", "--bench", "mem_|track_s|Offline")
    assert toy.repo.git.status("--porcelain") == before
    toy.repo.git.stash("--include-untracked")
    assert done.returncode == 1
    assert (
        done.stdout.startswith("1 series is worse: speed.mem_list (") and "1 series (it needs a network)" in done.stdout
    )
    assert "value: 3 → 0" in done.stdout


def test_results_of_plain_asv_are_read_and_continued_under_the_same_machine(tmp_path):
    toy = Toy(tmp_path / "project", COUNT, plugins=[".offline"])
    toy.run("asv", "machine", "--yes", "--machine", "their-box").check_returncode()
    toy.commit()
    toy.run("asv", "run", "ALL").check_returncode()
    toy.configure()
    guilty = toy.commit(count=2)
    toy.run("asv", "run", "HEAD^!").check_returncode()
    assert told(toy) == [(guilty, "suspected")]
    assert [path.name for path in toy.results.iterdir() if path.is_dir()] == ["their-box"]
    toy.configure(plugins=[".offline"])
    assert "speed.track_count" in toy.run("asv", "compare", "HEAD~1", "HEAD", "--only-changed").stdout


@pytest.mark.slow
def test_bisect_passes_over_a_commit_that_does_not_build(tmp_path):
    toy = Toy(tmp_path / "project", ONE)
    installer, commits = (toy.root / "install.py").read_text(), []
    for number in range(7):
        toy.write("install.py", "raise SystemExit(1)" if number == 3 else installer)
        commits.append(toy.commit(work=30 if number >= 5 else 1))
    done = toy.run("convtrack", "bisect", f"{commits[0]}..HEAD", "--format", "json")
    [alert] = json.loads(done.stdout)["alerts"]
    assert (alert["head"], alert["commits"], alert["state"]) == (commits[5], 1, "confirmed")
    assert f"{commits[3][:8]}: passed over (it does not build)" in done.stderr

    done = toy.run("asv", "run", f"{commits[3]}^!")
    assert done.returncode == 2 and f"Failed: speed.time_work at {commits[3][:8]}: it does not build" in done.stdout


@pytest.mark.slow
def test_bisect_says_when_no_single_commit_explains_a_slowdown(tmp_path):
    toy = Toy(tmp_path / "project", COUNT)
    commits = [toy.commit(count=1000 + 16 * number) for number in range(5)]
    done = toy.run("convtrack", "bisect", f"{commits[0]}..HEAD", "--format", "json")
    [alert] = json.loads(done.stdout)["alerts"]
    assert (alert["commits"], alert["state"]) == (4, "confirmed")
    assert f"ended at {commits[2][:8]}, but that commit alone does not confirm the change (+1.6%)" in done.stderr


@pytest.mark.slow
def test_the_nightly_measures_what_is_missing_and_names_the_commit(tmp_path):
    toy = Toy(tmp_path / "project", COUNT)
    assert toy.run("convtrack", "nightly").returncode == 0
    commits = [toy.commit(count=2 if number >= 1 else 1) for number in range(4)]
    [alert] = toy.json("nightly", "--cap", "1")["alerts"]
    assert (alert["head"], alert["commits"], alert["state"]) == (commits[1], 1, "confirmed")


def test_the_nightly_compares_with_the_newest_tag_once(tmp_path):
    """The slowdown came before the first night, so no two results show it."""
    toy = Toy(tmp_path / "project", COUNT)
    toy.repo.create_tag("v1")
    slow = toy.commit(count=2)
    [alert] = toy.json("nightly", "--cap", "1")["alerts"]
    assert (alert["head"], alert["state"]) == (slow, "confirmed")
    assert "Comparing" not in toy.run("convtrack", "nightly", "--cap", "0").stderr
    toy.configure(convtrack={"baseline": "v0"})
    assert "the baseline v0, which asv.conf.json names, is not" in toy.run("convtrack", "nightly", "--cap", "0").stderr


def test_a_case_that_once_lacked_memory_is_tried_again(tmp_path):
    source = """
        import os
        class NoRoom(NotImplementedError):
            outcome = "absent"
        class Large:
            def setup(self):
                if os.environ.get("FULL"):
                    raise NoRoom("too little memory")
            def track_size(self): return 1
    """
    toy = Toy(tmp_path / "project", source)
    toy.write("perf/suite/other.py", "def track_small(): return 1")
    assert "Not run: 1 series (too little memory)" in toy.run("asv", "run", "HEAD^!", FULL="1").stdout
    done = toy.run("convtrack", "nightly")
    assert "Measured 1 series at 1 commit" in done.stderr and "Large.track_size" in done.stderr


@pytest.mark.slow
def test_backfill_builds_each_commit_on_a_worker(tmp_path):
    pytest.importorskip("distributed")
    toy = Toy(tmp_path / "project", COUNT)
    commits = [toy.commit(count=1 + number) for number in range(2)]
    assert sum(toy.json("backfill", "ALL", "--workers", "1", "--no-confirm")["measured"].values()) == 3
    assert told(toy) == [(commits[1], "suspected")]


def test_thresholds_first_commits_and_branches_mean_what_they_do_in_asv(tmp_path):
    toy = Toy(tmp_path / "project", COUNT)
    shared = toy.commit(count=1.2)
    toy.repo.git.switch("--create", "stable")
    on_stable = toy.commit(count=3)
    toy.repo.git.switch("main")
    on_main = toy.commit(count=2)
    toy.configure(branches=["main", "stable"])
    toy.run("asv", "run", "ALL").check_returncode()

    def heads(**keys):
        toy.configure(branches=["main", "stable"], **keys)
        return [head for head, _ in told(toy)]

    assert heads() == [on_stable, on_main, shared]
    toy.run("asv", "publish").check_returncode()
    assert f"commit {on_stable[:8]} on stable" in (toy.folder / "site" / "index.html").read_text()
    assert len((toy.folder / "site" / "results.csv").read_text().splitlines()) == 1 + 4
    assert heads(regressions_thresholds={"speed.track": 0.3, ".*@stable": 2}) == [on_main]
    assert heads(regressions_first_commits={"speed": shared[:8], ".*@main": None}) == [on_stable]
    toy.configure(branches=["main", "gone"])
    assert "there is no branch gone" in toy.run("convtrack", "regressions").stderr


def test_a_benchmark_with_threads_keeps_its_cores_in_a_comparison(tmp_path):
    source = """
        import hashlib, os
        from concurrent.futures import ThreadPoolExecutor
        def time_hash():
            assert len(os.sched_getaffinity(0)) == int(os.environ["CORES"])
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(hashlib.sha256, [bytes(10**7)] * 2))
    """
    cores = subprocess.check_output(["nproc"], text=True)
    done = Toy(tmp_path / "project", source).run("convtrack", "check", "--threshold", "300%", CORES=cores)
    assert done.returncode == 0 and "failed" not in done.stdout, done.stdout


def test_the_tracker_runs_without_torch_and_without_the_library(measured):
    script = "import sys; sys.modules.update(torch=None, convkit=None); import convtrack.cli as c; c.main()"
    config = measured.toy.folder / "asv.conf.json"
    for arguments in (["--help"], ["regressions", "--config", config]):
        done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=CHECKOUT, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr
    assert "speed.mem_list" in done.stdout


@pytest.mark.slow
def test_bisect_with_an_id_leaves_the_other_suspects_in_its_range_alone(tmp_path):
    toy = Toy(tmp_path / "project", "def track_a(): return 9 * toy.cost('a')\ndef track_b(): return 9 * toy.cost('b')")
    commits = [toy.commit(a=1 + (number > 1), b=2 - (number > 0)) for number in range(4)]
    toy.run("asv", "run", f"--no-walk {commits[0]} {commits[3]}", CONVTRACK_CONFIRM_SECONDS="0").check_returncode()
    [alert] = toy.json("bisect", commits[3][:8])["alerts"]
    assert (alert["head"], alert["commits"], alert["state"]) == (commits[2], 1, "confirmed")
    assert not any("track_b" in path.read_text() for path in toy.results.glob("checks/*"))
