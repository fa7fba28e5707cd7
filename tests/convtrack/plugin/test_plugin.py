"""Each of the plugin's patches to asv, through asv's own commands on a tiny project."""

import json
import os
import signal
import time

import psutil
import pytest
from filelock import FileLock

from tests.fixtures.toy import ForkedToy, Toy

GRID = """
import os

class Grid:
    params = [list(range(20)), ["a", "b"]]
    shared_process = True

    def skip_reason(self, number, letter):
        return "too large" if number >= 18 else None

    def setup(self, number, letter):
        if (number, letter) == (1, "b") and toy.cost("dropped") > 1:
            raise NotImplementedError("it is gone")

    def track_value(self, number, letter):
        if number == 3 and toy.cost("crash") > 1:
            os.abort()
        return number * toy.cost("value")

    def track_process(self, number, letter):
        return os.getpid()

def track_alone():
    return os.getpid()
"""
TIMED = """
def time_work():
    toy.work("work")
time_work.repeat, time_work.warmup_time, time_work.sample_time = 3, 0, 0.002
"""


@pytest.fixture
def toy(tmp_path):
    return ForkedToy(tmp_path / "project", GRID)


def stored(toy, commit="HEAD"):
    [path] = toy.results.glob(f"*/{toy.repo.commit(commit).hexsha[:8]}-*.json")
    content = json.loads(path.read_text())
    rows = {name: dict(zip(content["result_columns"], row, strict=False)) for name, row in content["results"].items()}
    return content | {"rows": rows}


def test_a_class_shares_one_process_which_is_restarted_after_a_crash(toy):
    toy.commit(crash=2)
    done = toy.run("asv", "run", "HEAD^!")
    rows = stored(toy)["rows"]
    assert done.returncode == 2 and "Failed: speed.Grid.track_value(3, 'a')" in done.stdout
    assert done.stdout.splitlines()[-1] == "Not run: 8 series (too large)."
    assert rows["speed.Grid.track_value"]["result"][4:10] == [2, 2, None, None, 4, 4]
    [shared] = set(rows["speed.Grid.track_process"]["result"][:36])
    assert shared != rows["speed.track_alone"]["result"][0]


def test_a_long_run_prints_a_line_for_each_commit_and_every_cause_of_a_failure(tmp_path):
    source = """
        class Many:
            params, shared_process = list(range(40)), True

            def track_it(self, number):
                assert number < 30 or toy.cost("broken") == 1, f"cause {min(number, 34)}"
                return number
    """
    toy = ForkedToy(tmp_path / "project", source)
    broken = toy.commit(broken=2)[:8]
    lines = toy.run("asv", "run", "ALL").stdout.splitlines()
    assert [line.partition(">: ")[2] for line in lines if "For toy commit" in line] == [
        "30 series, 10 failed",
        "40 series",
    ]
    assert len(lines) < 26 and f"asv show {broken}" in "".join(lines)
    assert {line[-8:] for line in lines if line.startswith("Failed: speed")} == {f"cause {n}" for n in range(30, 35)}
    assert lines[-1] == "Failed: 2 more series, with the same cause"
    assert "=====" in toy.run("asv", "run", "ALL", "--dry-run").stdout  # which stores nothing to show later


@pytest.mark.slow
def test_cases_that_were_left_out_are_no_failures_and_are_not_printed(toy):
    toy.run("asv", "run", "HEAD^!", "--bench", r"value\(1,").check_returncode()
    assert len(stored(toy)["rows"]["speed.Grid.track_value"]["result"]) == 2
    toy.run("asv", "run", "HEAD^!", "--bench", r"value\(2,").check_returncode()
    shown = toy.run("asv", "show", "HEAD").stdout
    assert "failed" not in shown and "n/a" not in shown and "track_value" in shown
    assert stored(toy)["rows"]["speed.Grid.track_value"]["result"] == [1, 1, 2, 2]

    toy.commit(value=2, dropped=2)
    table = toy.run("asv", "continuous", "HEAD~1", "HEAD", "--bench", r"value\(5, 'a'").stdout.partition("Measured")[2]
    assert table.count("track_value") == 1
    toy.run("asv", "run", "HEAD^!", "--bench", r"value\(1,").check_returncode()
    lines = toy.run("asv", "compare", "HEAD~1", "HEAD").stdout.splitlines()
    assert [line[:3] for line in lines if "track_value" in line] == ["| +", "| !", "| +"]
    assert lines[-2].startswith("Not compared: 2 rows that only") and lines[-1] == "Not run: 1 series (it is gone)."


def test_rm_takes_one_benchmark_with_its_notes_and_leaves_the_rest(toy):
    toy.commit(dropped=2)
    toy.run("asv", "run", "HEAD^!", "--bench", r"\(1,").check_returncode()
    [path] = toy.results.glob("*/*-*.json")
    path.write_text(path.read_text().replace('"software":{}', '"software":{"driver":"580"}'))
    before = stored(toy)
    toy.run("asv", "rm", "-y", "benchmark=*track_process").check_returncode()
    after = stored(toy)
    assert after["convkit"]["software"] == {"driver": "580"}
    assert after["convkit"]["series"] == {k: v for k, v in before["convkit"]["series"].items() if "track_value" in k}
    assert json.dumps(after["results"]) == json.dumps({name: before["results"][name] for name in after["results"]})
    assert list(after["results"]) == ["speed.Grid.track_value"]


@pytest.mark.slow
def test_rounds_appended_samples_find_and_profile(tmp_path):
    toy = ForkedToy(tmp_path / "project", f"{TIMED}\ndef track_cost(): return toy.cost('work')")
    commits = [toy.commit(work=30 if number else 1) for number in range(3)]

    def samples():
        return len(stored(toy)["rows"]["speed.time_work"]["samples"][0])

    for options, count in ((), 6), (("--append-samples",), 12), (("--interleave-rounds",), 6), (("--quick",), 1):
        toy.run("asv", "run", "HEAD^!", *options).check_returncode()
        assert samples() == count
    assert f"Greatest regression found: {commits[1][:8]}" in toy.run("asv", "find", "HEAD~3..HEAD", "cost").stdout
    assert "(work)" in toy.run("asv", "profile", "speed.time_work").stdout
    assert toy.run("asv", "check").returncode == 0


def test_parameters_that_come_from_the_commit_are_found_by_value(tmp_path):
    source = "class Named:\n    params = toy.NAMES\n    def track_length(self, name): return len(name)"
    toy = ForkedToy(tmp_path / "project", source)
    toy.commit("NAMES = ['three', 'a']")
    toy.commit("NAMES = ['a', 'bb', 'three']")
    assert toy.run("asv", "run", "ALL").returncode == 2  # the first commit has no NAMES
    assert json.dumps(stored(toy, "HEAD~1")["rows"]["speed.Named.track_length"]["result"]) == "[1, NaN, 5]"


def test_the_run_keeps_its_lock_with_parallel_builds_and_a_matrix(tmp_path):
    source = """
        import fcntl, os
        def track_locked():
            try:
                fcntl.flock(os.open(os.environ["ASV_CONF_DIR"] + "/env/run.lock", os.O_RDONLY), fcntl.LOCK_EX | 4)
            except BlockingIOError:
                return int(os.environ["LEVEL"])
    """
    toy = Toy(tmp_path / "project", source, matrix={"env": {"LEVEL": ["1", "2"]}})
    toy.run("asv", "run", "HEAD^!", "--parallel", "2").check_returncode()
    values = [
        json.loads(path.read_text())["results"]["speed.track_locked"][0] for path in toy.results.glob("*/*-*.json")
    ]
    assert sorted(values) == [[1], [2]]
    with FileLock(toy.folder / "env" / "run.lock"):
        assert "another asv run" in toy.run("asv", "run", "HEAD^!").stdout


def test_a_long_temporary_path(toy, tmp_path):
    (folder := tmp_path / ("long" * 40)).mkdir()
    toy.configure(launch_method="forkserver")
    for command in (("asv", "run", "HEAD^!", "-b", "alone"), ("convtrack", "check", "--bench", r"value\(2, 'a")):
        done = toy.run(*command, TMPDIR=str(folder))
        assert done.returncode == 0, done.stdout + done.stderr
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("command", [("convtrack", "nightly"), ("convtrack", "check"), ("asv", "run", "HEAD^!")])
@pytest.mark.slow
def test_a_killed_command_leaves_no_process_and_the_next_clears_its_folders(tmp_path, command):
    source = """
        import os, subprocess, time
        def time_hang():
            if os.environ.get("HANG"):
                subprocess.Popen(["sleep", "600"])
                open(os.environ["HANG"], "w").close()
                time.sleep(600)
    """
    toy, started = Toy(tmp_path / "project", source), tmp_path / "started"
    (temporary := tmp_path / "temporary").mkdir()
    with toy.start(*command, HANG=str(started), TMPDIR=str(temporary)) as process:
        while not started.exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        children += [
            p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("HANG") == str(started)
        ]
        os.kill(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert list(temporary.iterdir())
    toy.run("asv", "run", "HEAD^!", "--quick", TMPDIR=str(temporary)).check_returncode()
    assert list(temporary.iterdir()) == []


def test_a_benchmark_that_no_commit_can_import_is_named(toy):
    toy.write("perf/suite/typo.py", "import nowhere")
    done = toy.run("asv", "run", "HEAD^!")
    assert done.returncode == 1 and "No module named 'nowhere'" in done.stdout and "typo.py" in done.stdout
    done = toy.run("convtrack", "check")
    assert done.returncode == 2 and "No module named 'nowhere'" in done.stderr.splitlines()[-1]


def test_a_value_that_is_no_number_fails_and_is_not_blamed_on_a_later_commit(tmp_path):
    toy = ForkedToy(tmp_path / "project", "def track_text(): return 'fast'")
    assert "it returns 'fast', which is not a number" in toy.run("asv", "run", "HEAD^!").stdout
    done = toy.run("convtrack", "check")
    assert done.returncode == 2 and "already broken" in done.stdout


def test_a_decision_keeps_what_people_wrote_and_a_conflict_stops_the_command(toy):
    commits = [toy.commit(value=2**number) for number in range(3)]
    toy.run("asv", "run", "HEAD~3..HEAD", "--bench", r"value\(1, 'a").check_returncode()
    entry = {"base": commits[0][:7], "head": commits[1][:7], "series": ["speed.Grid.track_value(1, 'a')"]}
    path = toy.folder / "triage.json"
    path.write_text(json.dumps({"format": 1, "owner": "us", "decisions": [entry | {"decision": "noise", "by": "me"}]}))
    assert [alert["head"] for alert in toy.json("regressions")["alerts"]] == [commits[2]]
    (left := toy.folder / ".writing-killed").mkdir()
    toy.run("convtrack", "triage", commits[2][:8], "accepted").check_returncode()
    assert not left.exists()
    content = json.loads(path.read_text())
    assert (content["owner"], content["decisions"][0]["by"], len(content["decisions"])) == ("us", "me", 2)

    path.write_text(conflicted := "{\n<<<<<<< HEAD\n")
    done = toy.run("convtrack", "regressions")
    assert (done.returncode, path.read_text()) == (2, conflicted) and "line 2: resolve this merge" in done.stderr


MEETING = """
import os, pathlib, time

class Apart:
    params, uses, timeout = [0, 1], "core", 20

    def track_meets_the_other(self, number):
        pathlib.Path(os.environ["HOME"], str(number)).touch()
        while not pathlib.Path(os.environ["HOME"], str(1 - number)).exists():
            time.sleep(0.01)
        return number

class Together:
    params, uses, shared_process, calls = list(range(6)), "core", True, []

    def track_turn(self, number):
        self.calls.append(number)
        return len(self.calls)
"""


def test_a_wide_machine_runs_two_cases_at_once_unless_they_share_a_process(tmp_path):
    toy = ForkedToy(tmp_path / "project", MEETING, plugins=[".offline", ".convtrack", ".wide"])
    toy.write("perf/wide.py", "from convtrack.measure import disturbance\ndisturbance.cores = lambda: list(range(8))")
    toy.run("asv", "run", "HEAD^!").check_returncode()
    rows = stored(toy)["rows"]
    assert rows["speed.Apart.track_meets_the_other"]["result"] == [0, 1]
    assert rows["speed.Together.track_turn"]["result"] == [1, 2, 3, 4, 5, 6]
